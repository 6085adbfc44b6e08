package lm

import (
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/ops"
)

// NoLabel is the label of a position that has no loss, such as a prompt's.
const NoLabel = -1

// A Batch is sequences end to end, with no padding. Each attends only to itself, and has positions of its own.
type Batch struct {
	Lengths []int
	// Labels[i] is the token that position i of Tokens should predict, or NoLabel. Only a loss needs them.
	Tokens, Labels []int32
	// Embeddings [tokens, width], unless it is nil, stands in for those of the Tokens, which may then be nil.
	Embeddings *ops.Tensor
	// Compact spares the work that changes no loss. What follows a sequence's last label is left out, and a beginning
	// that several have in common, such as a system prompt, is computed once.
	Compact bool
	// Copies makes the copies that sharing takes, though nothing is shared. It is for a dry run, to find the most memory.
	Copies bool
}

// leastSaving is the inverse of the share of its tokens that common beginnings must save a batch, to repay the copies
// that attention then needs.
const leastSaving = 32

// checked returns the batch with Tokens and Labels in any case, given how many tokens came before it.
func (b Batch) checked(config *Config, past int) (Batch, error) {
	total := 0
	for _, n := range b.Lengths {
		if total += n; past+n > config.MaxPositions {
			return b, fmt.Errorf("a sequence has %d tokens, and the model has positions for %d", past+n, config.MaxPositions)
		}
	}
	if x := b.Embeddings; x != nil {
		if !slices.Equal(x.Shape(), []int{total, config.width}) {
			return b, fmt.Errorf("the embeddings %v are not [%d %d], for sequences of the lengths %d", x, total, config.width, b.Lengths)
		}
		b.Tokens = make([]int32, total)
	}
	if b.Labels == nil {
		b.Labels = slices.Repeat([]int32{NoLabel}, len(b.Tokens))
	}
	switch {
	case total == 0 || total != len(b.Tokens) || slices.Min(b.Lengths) < 1:
		return b, fmt.Errorf("%d tokens are not sequences of the lengths %d, or are none", len(b.Tokens), b.Lengths)
	case total != len(b.Labels):
		return b, fmt.Errorf("a batch has %d tokens and %d labels", total, len(b.Labels))
	}
	return b, nil
}

// Predicted counts the positions that have a label.
func (b Batch) Predicted() (n int) {
	for _, label := range b.Labels {
		if label != NoLabel {
			n++
		}
	}
	return n
}

// rows are the tokens of a batch that are computed.
type rows struct {
	tokens, positions []int32 // of each row
	labelled, labels  []int32 // the row of each label, and the label

	// Attention sees whole sequences, of these lengths. If they share rows, rowOf has the row of each of their tokens,
	// and firstOf the first token of each row.
	lengths        []int
	rowOf, firstOf []int32
}

// rows takes the number of tokens that came before the batch's, and whether sequences may share rows.
func (b Batch) rows(past int, share bool) (r rows) {
	known := map[[2]int32]int32{} // the row of a token, by the row before it and itself
	tokens, labels := b.Tokens, b.Labels
	for _, length := range b.Lengths {
		n, row := length, int32(-1)
		for b.Compact && n > 1 && labels[n-1] == NoLabel {
			n--
		}
		for i, token := range tokens[:n] {
			key, found := [2]int32{row, token}, false
			if row, found = known[key]; !found {
				row, r.firstOf = int32(len(r.tokens)), append(r.firstOf, int32(len(r.rowOf)))
				if r.tokens, r.positions = append(r.tokens, token), append(r.positions, int32(past+i)); share {
					known[key] = row
				}
			}
			if r.rowOf = append(r.rowOf, row); labels[i] != NoLabel {
				r.labelled, r.labels = append(r.labelled, row), append(r.labels, labels[i])
			}
		}
		r.lengths, tokens, labels = append(r.lengths, n), tokens[length:], labels[length:]
	}
	switch saved := len(r.rowOf) - len(r.tokens); {
	case b.Copies:
	case saved == 0:
		r.rowOf, r.firstOf = nil, nil
	case saved*leastSaving < len(r.rowOf):
		return b.rows(past, false)
	}
	return r
}

// spread consumes x [1, rows, ...], and returns the same for each token of the sequences.
func (r rows) spread(x *ops.Tensor) *ops.Tensor {
	shape := x.Shape()
	if r.rowOf == nil || len(shape) < 2 {
		return x
	}
	shape[1] = len(r.rowOf)
	return reshaped(takeRows(reshaped(x, len(r.tokens), -1), r.rowOf), shape...)
}

// collect consumes y, which has values for each token of the sequences, and returns them as [rows, values].
func (r rows) collect(y *ops.Tensor) *ops.Tensor {
	if r.rowOf == nil {
		return reshaped(y, len(r.tokens), -1)
	}
	return takeRows(reshaped(y, len(r.rowOf), -1), r.firstOf)
}
