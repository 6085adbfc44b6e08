package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestHelp(t *testing.T) {
	t.Parallel()
	assert.Contains(t, succeed(t, with("--help")), "evaluate")
	assert.Contains(t, succeed(t, with("adversarial --help")), "Default: 50.")
	assert.Contains(t, succeed(t, with("evaluate --help")), "--restarts")
}

func TestVersionIsOneLineAndRunsNothing(t *testing.T) {
	t.Parallel()
	out := filepath.Join(t.TempDir(), "run")
	for _, args := range [][]string{with("--version"), with("finetune --version"), with("adversarial --version --out", out)} {
		assert.Regexp(t, `^zeroshard \S+, built with .*go1\..*\n$`, succeed(t, args))
	}
	assert.NoDirExists(t, out)
}

func TestBadFlagsAreNamed(t *testing.T) {
	t.Parallel()
	assert.Contains(t, fail(t, statusUsage, nil), "adversarial")
	assert.Contains(t, fail(t, statusUsage, with("evaluate")), "--model")
	root := t.TempDir()
	for command, flags := range map[string]string{
		"adversarial --out": `--epochs=0 --epochs=9999999999 --epochs=1.5 --steps=0 --batch=-1 --batch=9223372036854775807 --accumulate=0
			--seed=-1 --optimizer=lion --lr=0 --lr=NaN --lr=Inf --lr-min=1 --lr-min=NaN --warmup=2.5 --warmup=-1 --warmup=NaN
			--schedule=step --weight-decay=-1 --momentum=1 --momentum=NaN --clip=-1 --clip=NaN --precision=float64
			--loss-scale=0 --loss-scale=NaN --loss-scale=auto --ranks=0 --ranks=100000 --stage=4 --device=tpu --device-memory=1GiB --device-memory=most
			--memory=0 --memory=-1MiB --memory=lots --memory=1,5GiB --memory=99EiB --restart
			--model= --data= --out= --offload-dir= --steps=0x10 --seed=0b1 --epochs=1_0
			--norm=l1 --ramp=2 --beta=3 --awp=-1 --ema=1 --method=cw --eps=8 --eps=-0.1 --eps=NaN --eps=1/0 --eps=0/0 --eps=0,1 --alpha=2 --attack-steps=3 --delta-init=last --attack-backward=no
			--weights= --classes=1 --size=0 --augment=rotate --augment=crop,none --augment= --eval-data= --eval-samples=-1 --attack-mode=probe`,
		"evaluate --model": `--attack=fab --eps=0.1,2 --eps= --attack-steps=0 --restarts=0 --samples=0 --size=0 --model= --data= --ranks=0 --device=tpu --device-memory=min`,
	} {
		for flag := range strings.FieldsSeq(flags) {
			name, _, _ := strings.Cut(flag, "=")
			assert.Contains(t, fail(t, statusUsage, with(command, filepath.Join(root, "run"), flag)), name)
		}
	}
	for ignored, flags := range map[string]string{
		"--alpha":       "--method none --alpha 0.1",
		"--delta-init":  "--method none --delta-init random",
		"--attack-mode": "--method none --attack-mode eval",
		"--lr-min":      "--schedule constant --lr-min 1e-4",
	} {
		assert.Contains(t, fail(t, statusUsage, with("adversarial "+flags, "--out", filepath.Join(root, "run"))), ignored+" to apply")
	}
	assert.Contains(t, fail(t, statusUsage, with("adversarial --out", "")), "--out: the path is empty")
	assert.Empty(t, snapshot(t, root))
}

// edit returns a change to one file of a folder.
func edit(name string, change func(content string) string) func(*testing.T, string) {
	return func(t *testing.T, dir string) {
		t.Helper()
		writeFile(t, filepath.Join(dir, name), change(readFile(t, dir, name)))
	}
}

func replace(name, before, after string) func(*testing.T, string) {
	return edit(name, func(s string) string { return strings.Replace(s, before, after, 1) })
}

func remove(name string) func(*testing.T, string) {
	return func(t *testing.T, dir string) {
		t.Helper()
		require.NoError(t, os.Remove(filepath.Join(dir, name)))
	}
}

func damagedCopy(t *testing.T, dir string, damage func(*testing.T, string)) string {
	t.Helper()
	duplicate := t.TempDir()
	require.NoError(t, os.CopyFS(duplicate, os.DirFS(dir)))
	damage(t, duplicate)
	return duplicate
}

func TestBadInputHarmsNoOutput(t *testing.T) {
	t.Parallel()
	data := tiny.write(t)
	earlier := trainOn(t, data, "--steps 1").dir
	root := filepath.Dir(earlier)
	before := snapshot(t, root)
	file := filepath.Join(data, trainLabels)

	badData := func(damage func(*testing.T, string)) []string { return with("--data", damagedCopy(t, data, damage)) }
	badModel := func(damage func(*testing.T, string)) []string {
		return with("--model", damagedCopy(t, earlier, damage))
	}
	other := func(s stripes, name string) func(string) string {
		return func(string) string { return readFile(t, s.write(t), name) }
	}
	for want, args := range map[string][]string{
		trainImages + ": it is truncated":      badData(edit(trainImages, func(s string) string { return s[:100] })),
		testLabels + ": it is not an IDX file": badData(edit(testLabels, func(string) string { return "label\n0\n1\n" })),
		"it is a web page":                     badData(edit(trainImages, func(string) string { return "<html>403</html>" })),
		"claims 402653808 bytes":               badData(replace(trainImages, "\x00\x00\x00\x1a", "\x01\x00\x00\x1a")),
		"over the limit of 64 GiB":             badData(replace(trainImages, "\x00\x00\x00\x1a", "\xff\xff\xff\xff")),
		"trailing data":                        badData(edit(testImages, func(s string) string { return s + s })),
		"not swapped":                          badData(edit(trainImages, other(tiny, trainLabels))),
		"has 26 images but":                    badData(edit(trainLabels, other(tiny, testLabels))),
		"the images are 1x5x6":                 badData(edit(testImages, other(stripes{5, 6, 3, 26, 9}, testImages))),
		"has no test labels":                   badData(remove(testLabels)),
		"name a folder that holds IDX files":   with("--data", file),
		"4 to 256 pixels a side":               with("--data", stripes{3, 6, 3, 4, 4}.write(t)),
		"the number of classes is 1":           with("--data", stripes{4, 6, 1, 4, 4}.write(t)),

		"is longer than the 10 steps":     with("--warmup 11"),
		"the least that would do":         with("--memory 64KiB"),
		"choose a writable --offload-dir": with("--offload-dir", filepath.Join(file, "swap")),

		"--model takes small-cnn, preact": with("--model", filepath.Join(root, "nothing")),
		"not finite":                      badModel(edit("model.safetensors", endInNaN)),
	} {
		for _, out := range []string{earlier, filepath.Join(root, "new", "run")} {
			complaint := fail(t, statusFailed, append(with("adversarial --overwrite --steps 1", "--data", data, "--out", out), args...))
			assert.Contains(t, complaint, want)
		}
	}
	for want, args := range map[string][]string{
		"pass --overwrite":                 with("--out", earlier),
		"--out is the folder of --model":   with("--overwrite --model", earlier, "--out", earlier+string(filepath.Separator)),
		"choose an --out that is writable": with("--out", filepath.Join(earlier, "summary.json", "run")),
	} {
		assert.Contains(t, fail(t, statusFailed, append(with("adversarial --data", data), args...)), want)
	}
	assert.Equal(t, before, snapshot(t, root))
}

func endInNaN(weights string) string { return weights[:len(weights)-4] + "\x00\x00\xc0\x7f" }

func TestEvaluateRefusesABadModel(t *testing.T) {
	t.Parallel()
	data := tiny.write(t)
	good := trainOn(t, data, "--steps 1").dir
	const config, weights = "config.json", "model.safetensors"
	for want, damage := range map[string]func(*testing.T, string){
		config + ": ":                     remove(config),
		weights + ": ":                    remove(weights),
		"does not describe a model":       edit(config, func(s string) string { return s[:20] }),
		"over the limit of 16 MiB":        edit(config, func(s string) string { return s + strings.Repeat(" ", 16<<20) }),
		`architecture is "../small-cnn"`:  replace(config, "small-cnn", "../small-cnn"),
		"images are 1x4000000000x6":       replace(config, "4", "4000000000"),
		"number of classes is -3":         replace(config, "3", "-3"),
		"has shape [3 100], not [30 100]": replace(config, "3", "30"),
		`no tensor "fc2.bias"`:            replace(weights, "fc2.bias", "../../fc"),
		"bytes of tensors and it holds":   edit(weights, func(s string) string { return s[:len(s)/2] }),
		"not a safetensors file":          edit(weights, func(string) string { return "PK\x03\x04 a pickled state_dict" }),
		"not finite":                      edit(weights, endInNaN),
	} {
		assert.Contains(t, fail(t, statusFailed, with("evaluate --data", data, "--model", damagedCopy(t, good, damage))), want)
	}
	assert.Contains(t, fail(t, statusFailed, with("evaluate --model", damagedCopy(t, good, remove("summary.json")))), "Fashion-MNIST")
	assert.Contains(t, fail(t, statusFailed, with("evaluate --model", good, "--data", stripes{5, 6, 3, 5, 5}.write(t))), "the images are 1x5x6, and the model takes 1x4x6")
	assert.Contains(t, fail(t, statusFailed, with("evaluate --model resnet18 --data", data)), "has no weights to score")
	assert.Contains(t, fail(t, statusFailed, with("evaluate --model", good, "--data", stripes{4, 6, 5, 5, 5}.write(t))), testLabels+": image 4: the label is 3")
}
