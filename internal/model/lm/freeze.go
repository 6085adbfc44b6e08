package lm

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// freeze freezes the parameters that the patterns of Options.Freeze match.
func (b *builder) freeze(patterns []string) error {
	for _, pattern := range patterns {
		names, err := whole(globExpression(pattern))
		if err != nil {
			return fmt.Errorf("the freeze pattern %.200q: %w", pattern, err)
		}
		matched := false
		for i, p := range b.params {
			if names.MatchString(p.name) {
				b.params[i].frozen, matched = true, true
			}
		}
		if !matched {
			return fmt.Errorf("the freeze pattern %.200q matches no parameter; they have names such as %s and %s",
				pattern, b.params[0].name, b.params[3].name)
		}
	}
	if !slices.ContainsFunc(b.params, func(p param) bool { return !p.frozen }) {
		return errors.New("the freeze patterns leave no parameter to train")
	}
	return nil
}

func globExpression(pattern string) string {
	quoted := regexp.QuoteMeta(pattern)
	if !strings.ContainsAny(pattern, "*?") {
		return `(.*\.)?` + quoted + `(\..*)?`
	}
	return strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(quoted)
}
