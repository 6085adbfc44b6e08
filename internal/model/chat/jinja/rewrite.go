package jinja

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// rewrite returns the source that the engine runs, with each tag on its own line number.
func rewrite(tags []tag, exact bool) (string, error) {
	var out strings.Builder
	line := 1
	for i, t := range tags {
		out.WriteString("{#" + strings.Repeat("\n", t.line-line) + "#}")
		line = t.line
		words, err := redirect(t.words)
		if err := cmp.Or(err, checkSlices(words)); err != nil {
			return "", fmt.Errorf("line %d: %w", line, err)
		}
		if exact {
			words = exactly(words)
		}
		all, keyword := strings.Join(words, " "), words[0]
		switch equals := slices.Index(words, "="); {
		case !t.statement:
			fmt.Fprintf(&out, "{{ __write((%s)) }}", all)
		case keyword == "set" && equals > 0:
			if target := words[1:equals]; len(target) != 1 && (len(target) != 3 || target[1] != ".") {
				return "", fmt.Errorf("line %d: set is supported for one name at a time", line)
			}
			owner := "none"
			if words[2] == "." {
				owner = words[1]
			}
			fmt.Fprintf(&out, "{%% set %s = __keep((%s), %s) %%}", strings.Join(words[1:equals], ""), strings.Join(words[equals+1:], " "), owner)
		case keyword == "for":
			// Each pass must start from the values outside the loop, not from those that the last pass set.
			var restore strings.Builder
			for _, name := range setInLoop(tags[i:]) {
				fmt.Fprintf(&out, "{%% set __%d_%s = %[2]s %%}", i, name)
				fmt.Fprintf(&restore, "{%% set %s = __%d_%[1]s %%}", name, i)
			}
			fmt.Fprintf(&out, "{%% %s %%}{{ __step(%d) }}%s", all, len(tags), &restore)
		case keyword == "macro":
			fmt.Fprintf(&out, "{%% %s %%}{{ __step(%d) }}{{ __enter([%s]) }}", all, len(tags), strings.Join(parameters(words), ","))
		case keyword == "endmacro":
			out.WriteString("{{ __leave() }}{% endmacro %}")
		case t.marksReply():
			fmt.Fprintf(&out, "{{ __%s }}", keyword)
		case keyword == "set" && len(words) == 2, slices.Contains(strings.Fields("if elif else endif endfor endset break continue"), keyword):
			fmt.Fprintf(&out, "{%% %s %%}", all)
		default:
			return "", fmt.Errorf("line %d: {%% %.40s %%} is not supported", line, all)
		}
		if !exact && out.Len() > 16*maxSourceBytes {
			return "", fmt.Errorf("line %d: too many loops are nested", line)
		}
	}
	return out.String(), nil
}

// setInLoop lists the variables that the loop at the start of tags sets, but for its own.
func setInLoop(tags []tag) (names []string) {
	own, depth := tags[0].words[:max(0, slices.Index(tags[0].words, "in"))], 0
	for _, t := range tags {
		switch {
		case !t.statement:
		case t.words[0] == "for":
			depth++
		case t.words[0] == "endfor":
			depth--
		case depth == 1 && t.words[0] == "set" && len(t.words) > 1 && !slices.Contains(own, t.words[1]):
			names = append(names, t.words[1])
		}
		if depth == 0 {
			break
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// parameters lists the names in a macro's heading.
func parameters(words []string) (names []string) {
	for i, w := range words[1:] {
		if (words[i] == "(" || words[i] == ",") && w != ")" {
			names = append(names, w)
		}
	}
	return names
}
