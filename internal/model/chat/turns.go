package chat

import (
	"regexp"
	"strings"
)

const thoughtStart, thoughtEnd = "<think>", "</think>"

var (
	// A piece is what two renderings share whole or not at all: a tag, a word or a character.
	piece = regexp.MustCompile(`(?s)^(?:<[^<>\s]*>|\[[^\[\]\s]*\]|\w+|.)`)
	// As <think>, </think>, [THINK] and <|channel>thought.
	thoughtTag = regexp.MustCompile(`(?i)^\s*[<\[][^<>\[\]\s]*[>\]]?(?:think|thought|reason)`)
	// As <|im_start|> and <|start_header_id|>.
	turnStart = regexp.MustCompile(`(?i)<[^<>\s]*start[^<>\s]*>$`)
	// As <|im_end|>, <|eot_id|> and </s>.
	turnEnd = regexp.MustCompile(`(?i)^<(?:/|[^<>\s]*(?:end|eo[mst]))[^<>\s]*>\s*`)
)

// shared returns the pieces at the start of a with which b starts too.
func shared(a, b string) string {
	n := 0
	for n < len(a) {
		next := piece.FindString(a[n:])
		if !strings.HasPrefix(b[n:], next) {
			break
		}
		n += len(next)
	}
	return a[:n]
}

// promptIn returns the start of written that stands for a prompt. The prompt may go on
// to open a thought, or to close an empty one, which is not written before a given reply.
func promptIn(written, prompt string) (_ string, ok bool) {
	both := shared(prompt, written)
	unwritten := prompt[len(both):]
	return both, blank(unwritten) || thoughtTag.MatchString(unwritten)
}

// closingIn returns the start of written that ends a turn, given the closing that the turn has when it is the last.
// That may go on to an end token, as Phi-3's does, or to a prompt, or have a token of its own, as gpt-oss's does.
func closingIn(written, closing string) string {
	both := shared(closing, written)
	if blank(both) {
		return both + turnEnd.FindString(written[len(both):])
	}
	return turnStart.ReplaceAllString(both, "")
}

func blank(text string) bool { return strings.TrimSpace(text) == "" }
