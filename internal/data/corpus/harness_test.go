package corpus

import (
	"bufio"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// letters is a tokenizer whose ids read as text: each character is a token, but for "ab", which is the one token "@".
// Its prefix is "^", and its end token "$".
type letters struct{}

func (letters) Prefix() []int32 { return []int32{'^'} }

func (letters) EncodeStream(r io.Reader, _ func(string, int64) error, emit func([]int32) error) error {
	for in := bufio.NewReader(r); ; {
		line, err := in.ReadString('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		ids := []rune(strings.ReplaceAll(line, "ab", "@"))
		if stop := emit(ids); stop != nil || err != nil {
			return stop
		}
	}
}

// dialogue is a chat that puts ">" before each message, and learns the assistant's.
func dialogue(c Conversation, _ func(string, int64) error) (ids []int32, learn []bool, err error) {
	for _, message := range c.Messages {
		for i, id := range ">" + message["content"].(string) {
			ids, learn = append(ids, id), append(learn, i > 0 && message["role"] == "assistant" && message["weight"] != 0.0)
		}
	}
	return ids, learn, nil
}

func options(t *testing.T, seq int) Options {
	return Options{
		Seq: seq, End: '$', Vocab: 1 << 16, Scratch: filepath.Join(t.TempDir(), "scratch"),
		Tokenizer: letters{}, Chat: func() (Chat, error) { return dialogue, nil },
	}
}

// folder writes files, given as names and contents in turn.
func folder(t *testing.T, files ...string) string {
	dir := t.TempDir()
	for ; len(files) > 0; files = files[2:] {
		path := filepath.Join(dir, files[0])
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o750))
		require.NoError(t, os.WriteFile(path, []byte(files[1]), 0o600))
	}
	return dir
}

func file(t *testing.T, name, content string) string {
	return filepath.Join(folder(t, name, content), name)
}

func build(t *testing.T, path string, o Options) *Set {
	set, err := Build(t.Context(), path, o)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, set.Close()) })
	return set
}

// spell returns the rows of a batch of all samples, with "_" for no label and to make them as long.
func spell(t *testing.T, set *Set) (tokens, labels []string) {
	all := make([]int, set.Len())
	for i := range all {
		all[i] = i
	}
	batch, err := set.Batch(all)
	require.NoError(t, err)
	labelled := slices.DeleteFunc(slices.Clone(batch.Labels), func(label int32) bool { return label == NoLabel })
	require.EqualValues(t, set.Stats().Predicted, len(labelled))
	row := func(values []int32) string {
		return strings.ReplaceAll(string(values), "\uFFFD", "_") + strings.Repeat("_", set.Stats().Longest-len(values))
	}
	for _, n := range batch.Lengths {
		tokens, labels = append(tokens, row(batch.Tokens[:n])), append(labels, row(batch.Labels[:n]))
		batch.Tokens, batch.Labels = batch.Tokens[n:], batch.Labels[n:]
	}
	return tokens, labels
}
