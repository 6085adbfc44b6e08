package lm

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/zero"
)

// freeze freezes the parameters that the patterns of Options.Freeze match.
func (n *Net) freeze(patterns []string) error {
	for _, pattern := range patterns {
		names, err := whole(globExpression(pattern))
		if err != nil {
			return fmt.Errorf("the freeze pattern %.200q: %w", pattern, err)
		}
		matched := false
		for i, p := range n.params {
			if names.MatchString(p.Name) {
				n.params[i].Frozen, matched = true, true
			}
		}
		if !matched {
			return fmt.Errorf("the freeze pattern %.200q matches no parameter; they have names such as %s and %s",
				pattern, n.params[0].Name, n.params[3].Name)
		}
	}
	if !slices.ContainsFunc(n.params, func(p zero.Spec) bool { return !p.Frozen }) {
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
