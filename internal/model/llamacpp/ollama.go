package llamacpp

import (
	"errors"
	"fmt"
	"strings"
)

// Modelfile returns what has Ollama prompt the model as training did, given the GGUF file's path from its own folder.
// Ollama reads no Jinja: left to itself, it takes the most similar of its own templates, or none.
func (m *Model) Modelfile(path string) (string, error) {
	if strings.ContainsAny(path, "\"\r\n") {
		return "", fmt.Errorf("a Modelfile cannot name %q; choose an --out with no quotation mark or line break", path)
	}
	from := "FROM \"" + path + "\"\n"
	if m.metadata[templateKey] == nil {
		return from, nil
	}
	if m.template == nil {
		return "", errors.New("no Modelfile can be made of a chat template that zeroshard cannot read")
	}
	o, err := m.template.Outline()
	if err != nil {
		return "", fmt.Errorf("no Modelfile can be made, since %w", err)
	}
	literal := func(text string) string { return fmt.Sprintf("{{ %q }}", text) }
	opening := literal(strings.TrimPrefix(o.Opening, m.start))
	if o.AfterSystem == "" {
		m.caveat("The chat template has no fixed place for a system message, so the Modelfile leaves any out.")
	} else {
		system := literal(strings.TrimPrefix(o.BeforeSystem, m.start)) + "{{ .System }}" + literal(o.AfterSystem)
		opening = "{{ if .System }}" + system + "\n{{- else }}" + opening + "{{ end }}"
	}
	return from + `TEMPLATE """` + opening + `
{{- range .Messages }}
{{- if eq .Role "user" }}{{ .Content }}
{{- else if eq .Role "assistant" }}` + literal(o.BeforeReply) + "{{ .Content }}" + literal(o.AfterReply) + `{{ end }}
{{- end }}` + literal(o.Prompt) + `"""` + "\n", nil
}
