package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/alecthomas/kong"

	"github.com/zeroshard/zeroshard/internal/model/hub"
	"github.com/zeroshard/zeroshard/internal/model/pretrained"
	"github.com/zeroshard/zeroshard/internal/model/vision"
)

// settleKind reports whether the model is a language model, or else a classifier, and checks that the flags suit that.
func (c *evaluateCommand) settleKind(ctx context.Context, given []*kong.Flag) (language bool, err error) {
	model := string(c.Model)
	if _, err := os.Stat(model); errors.Is(err, os.ErrNotExist) && !vision.Recognises(model) {
		if c.Data == "" && c.Prompt == "" {
			return false, fmt.Errorf("there is no folder %s; give --model a finished run's, or for a model on the hub add --data or --prompt", model)
		}
		if model, err = hub.Resolve(ctx, model, hub.ConfigOnly, nil); err != nil {
			return false, err
		}
	}
	language = !vision.Recognises(model) && (pretrained.Recognises(model) || c.suggestsLanguage(given))
	if err := c.checkKind(language, given); err != nil {
		return false, usageError{err}
	}
	return language, nil
}

// suggestsLanguage goes by the flags, so that the error for a model whose files say nothing is about the kind of model
// that the user had in mind.
func (c *evaluateCommand) suggestsLanguage(given []*kong.Flag) bool {
	gave := func(group string) bool {
		return slices.ContainsFunc(given, func(flag *kong.Flag) bool { return flag.Group.Key == group })
	}
	data, err := os.Stat(string(c.Data))
	return gave("Text") || !gave("Classifiers") && err == nil && !data.IsDir()
}

func (c *evaluateCommand) checkKind(language bool, given []*kong.Flag) error {
	var f faults
	otherGroup, otherKind := "Text", "a language model"
	if language {
		otherGroup, otherKind = "Classifiers", "an image classifier"
		f.That(c.Data != "" || c.Prompt != "", "--data", "absent", "given for a language model, or else --prompt")
	}
	for _, flag := range given {
		switch {
		case flag.Group.Key == otherGroup:
			f.That(false, "--model", c.Model, fmt.Sprintf("%s for --%s to apply", otherKind, flag.Name))
		case flag.Name == "seq", flag.Name == "text-field", flag.Name == "batch":
			f.That(c.Data != "", "--data", "absent", fmt.Sprintf("given for --%s to apply", flag.Name))
		case flag.Name == "chat", flag.Name == "max-tokens":
			f.That(c.Prompt != "", "--prompt", "absent", fmt.Sprintf("given for --%s to apply", flag.Name))
		}
	}
	return f.Err()
}

// groupedFlags returns the flags that were given, of those that are in a group.
func groupedFlags(parsed *kong.Context) (given []*kong.Flag) {
	for _, part := range parsed.Path {
		if part.Flag != nil && part.Flag.Group != nil {
			given = append(given, part.Flag)
		}
	}
	return given
}
