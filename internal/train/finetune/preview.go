package finetune

import (
	"fmt"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/data/corpus"
)

// show tells the user which fields were read, and what the model will make of the first example.
func (r *reader) show(set *corpus.Set, progress Progress) error {
	if survey := set.Survey(); len(survey.Ignored) > 0 {
		progress.Note(fmt.Sprintf("Read the fields %.40q, and ignored %.40q.", survey.Used, survey.Ignored))
	} else if len(survey.Used) > 0 {
		progress.Note(fmt.Sprintf("Read the fields %.40q.", survey.Used))
	}
	if set.Stats().Kind == corpus.Documents {
		return nil
	}
	first, err := set.Batch([]int{0})
	if err != nil {
		return err
	}
	progress.Note(fmt.Sprintf("The first example, with what is learnt in «»: %q", r.marked(first)))
	return nil
}

// marked returns the text of a batch's one row, with each long part shortened.
func (r *reader) marked(b corpus.Batch) string {
	const kept = 120 // characters at each end of a part
	learnt := func(i int) bool { return i > 0 && b.Labels[i-1] != corpus.NoLabel }
	var text strings.Builder
	for lo, hi := 0, 1; hi <= b.Len; hi++ {
		if hi < b.Len && learnt(hi) == learnt(lo) {
			continue
		}
		part := []rune(r.Decode(b.Tokens[lo:hi]))
		if len(part) > 2*kept {
			part = slices.Concat(part[:kept], []rune("…"), part[len(part)-kept:])
		}
		if learnt(lo) {
			fmt.Fprintf(&text, "«%s»", string(part))
		} else {
			text.WriteString(string(part))
		}
		lo = hi
	}
	return text.String()
}
