package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// scores returns the clean accuracy and then that under PGD at each eps, in percent.
func scores(t *testing.T, flags string, args ...string) (percents []float64) {
	t.Helper()
	for _, match := range regexp.MustCompile(`accuracy +([\d.]+)%`).FindAllStringSubmatch(succeed(t, with("evaluate --attack pgd "+flags, args...)), -1) {
		value, err := strconv.ParseFloat(match[1], 64)
		require.NoError(t, err)
		percents = append(percents, value)
	}
	return percents
}

func TestEvaluate(t *testing.T) {
	t.Parallel()
	data := stripes{4, 6, 3, 26, 125}.write(t)
	r := trainOn(t, data, "--eps 0.2 --epochs 4")
	score := func(flags string) []float64 { return scores(t, flags, "--model", r.dir, "--data", data) }

	t.Run("repeats the run's own score", func(t *testing.T) {
		require.Less(t, r.summary["pgd_accuracy"], r.summary["clean_accuracy"])
		assert.InDeltaSlice(t, []float64{100 * r.summary["clean_accuracy"].(float64), 100 * r.summary["pgd_accuracy"].(float64)}, score("--eps 0.2"), 0.005)
	})
	t.Run("names the attacks of its robust accuracy, which is the run's", func(t *testing.T) {
		robust := r.number("robust_accuracy")
		require.Less(t, robust, r.summary["pgd_accuracy"])
		assert.Subset(t, r.summary, map[string]any{"robust_images": 125.0, "robust_attacks": []any{"PGD-20", "APGD-CE", "APGD-T"}})
		assert.Regexp(t, "robust accuracy  "+percent(robust)+` at eps 0.2 \(95% interval .*\n +under PGD-20, APGD-CE and APGD-T, on 125 images\n$`,
			succeed(t, with("evaluate --ranks 3 --model", r.dir)))
		assert.Regexp(t, `at L2 eps 0.5 .*\n +under PGD-20, APGD-CE, APGD-T and Square, on 5 images\n$`,
			succeed(t, with("evaluate --attack auto --norm l2 --samples 5 --model", r.dir)))
	})
	t.Run("falls as eps grows", func(t *testing.T) {
		got := score("--eps 0,51/255,1 --attack-steps 5 --samples 20")
		require.Len(t, got, 4)
		assert.InDelta(t, got[0], got[1], 0)
		assert.IsDecreasing(t, got[1:])
		assert.Zero(t, got[3])
	})
	t.Run("does not depend on the ranks", func(t *testing.T) {
		const flags = "--eps 0.3 --attack-steps 1 --restarts 2 --ranks "
		want := score(flags + "1")
		for _, ranks := range []string{"2", "3", "64"} {
			assert.Equal(t, want, score(flags+ranks))
		}
	})
	t.Run("counts the worst of all restarts", func(t *testing.T) {
		var robust []float64
		for _, restarts := range []int{1, 3, 9} {
			robust = append(robust, score(fmt.Sprint("--eps 0.4 --attack-steps 1 --restarts ", restarts))[1])
		}
		assert.IsDecreasing(t, robust)
	})
}

func TestAModelOnTheHubIsKnownByItsConfig(t *testing.T) {
	cache, commit := t.TempDir(), strings.Repeat("a", 40)
	t.Setenv("HF_HUB_OFFLINE", "1")
	t.Setenv("HF_HUB_CACHE", cache)
	cached := func(name, dir string) string {
		require.NoError(t, os.CopyFS(filepath.Join(cache, "models--owner--"+name, "snapshots", commit), os.DirFS(dir)))
		return "owner/" + name + "@" + commit
	}
	images := tiny.write(t)
	assert.Contains(t, succeed(t, with("evaluate --model", cached("gpt", trainUnscored(t, images, "--steps 1").dir), "--data", images)), "clean accuracy")
	assert.Contains(t, succeed(t, with("evaluate --model", cached("resnet", tinyModel(t, "gpt2")), "--data", saved(t, "a.txt", prose(1, 20)))), "perplexity")
}
