package lmsizing

import (
	"slices"

	"github.com/zeroshard/zeroshard/internal/data/corpus"
	"github.com/zeroshard/zeroshard/internal/model/language"
	"github.com/zeroshard/zeroshard/internal/model/lm"
)

// tokensPerSample is the room that a pass of examples has for each one in a batch. Matrix products are no faster
// with more, at the default batch, and the activations grow.
const tokensPerSample = 128

// Passes says how batches of a set are cut into passes. No budget enters, since the cut changes the order of sums.
// The zero Passes is that of no set.
type Passes struct {
	Batch    int  // the most samples in a batch
	Tokens   int  // the most in a pass of several samples
	Longest  int  // a sample with more than Tokens has a pass to itself
	PerBatch int  // about how many passes a batch takes; 1 only if none takes more
	Examples bool // the samples are not windows on documents, and so may have beginnings in common
}

// Windows returns the passes of batches whose samples have one length. Each batch is one pass.
func Windows(batch, length int) Passes { return Passes{batch, batch * length, length, 1, false} }

// PassesFor returns the passes for batches of a set of so many samples.
func PassesFor(set corpus.Stats, samples, batch int) Passes {
	p := Windows(min(batch, samples), set.Longest)
	if set.Kind == corpus.Documents {
		return p
	}
	p.Examples = true
	most := int(min(int64(p.Tokens), set.Tokens))
	if p.Tokens = min(most, batch*tokensPerSample); most > p.Tokens && p.Batch > 1 {
		mean := int(set.Tokens * int64(p.Batch) / int64(samples))
		p.PerBatch = min(max((mean+p.Tokens-1)/p.Tokens, 2), p.Batch)
	}
	return p
}

// Cut shares samples of the given lengths out among few passes of about equal size, each with its longest sample first.
func (p Passes) Cut(samples, lengths []int) [][]int {
	order, shared, alone := make([]int, len(samples)), 0, 0
	for i, n := range lengths {
		if order[i] = i; n > p.Tokens {
			alone++
		} else {
			shared += n
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return lengths[b] - lengths[a] })
	// Each sample goes to the emptiest pass, or if it does not fit there, to a new one.
	passes := make([][]int, alone+(shared+p.Tokens-1)/p.Tokens)
	tokens := make([]int, len(passes))
	for _, i := range order {
		pass := slices.Index(tokens, slices.Min(tokens))
		if tokens[pass] > 0 && tokens[pass]+lengths[i] > p.Tokens {
			pass, passes, tokens = len(passes), append(passes, nil), append(tokens, 0)
		}
		passes[pass], tokens[pass] = append(passes[pass], samples[i]), tokens[pass]+lengths[i]
	}
	return passes
}

// levels lists the ways to trade time for memory, each as the recompute level of a pass of at most Tokens and that of a
// longer one. The long ones give way first, so that they do not slow down the rest.
func (p Passes) levels() (all [][2]int) {
	const highest = language.RecomputeLevels - 1
	for level := range highest + 1 {
		if p.Longest <= p.Tokens {
			all = append(all, [2]int{level, level})
		} else {
			all = append(all, [2]int{0, level})
		}
	}
	for level := 1; level <= highest && p.Longest > p.Tokens; level++ {
		all = append(all, [2]int{level, highest})
	}
	return all
}

// Recompute returns the level at which a model makes a pass of so many tokens, given the level that sizing chose.
func (p Passes) Recompute(chosen, tokens int) int {
	if tokens > p.Tokens {
		return p.levels()[chosen][1]
	}
	return p.levels()[chosen][0]
}

// Read returns the batch of one pass.
func (p Passes) Read(set *corpus.Set, samples []int) (lm.Batch, error) {
	b, err := set.Batch(samples)
	return lm.Batch{Lengths: b.Lengths, Tokens: b.Tokens, Labels: b.Labels, Compact: p.Examples}, err
}

// Largest returns the passes that take most memory: a full one, and one of the longest sample if that is more.
func (p Passes) Largest() (batches []lm.Batch) {
	if p.Tokens > 0 {
		batches = append(batches, p.full(p.Tokens))
		batches[0].Copies = p.Examples && p.Batch > 1
	}
	if p.Longest > p.Tokens {
		batches = append(batches, p.full(p.Longest))
	}
	return batches
}

// full returns a batch of the longest samples that fill so many tokens, with a label for every token but a sample's last.
func (p Passes) full(tokens int) lm.Batch {
	batch := lm.Batch{Tokens: make([]int32, tokens), Labels: make([]int32, tokens)}
	for lo := 0; lo < tokens; lo += p.Longest {
		hi := min(lo+p.Longest, tokens)
		batch.Lengths, batch.Labels[hi-1] = append(batch.Lengths, hi-lo), lm.NoLabel
	}
	return batch
}
