// Command gpucounts counts what a steady step asks of a GPU, on the stand-in for one, and prints that beside its targets.
// The exit status is 1 if any is missed. bench/run gpu-counts runs it: see docs/gpu.md.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/dustin/go-humanize"
)

var full = suite{
	gpt2:   tuning{name: "GPT-2 small", config: "bench/gpucounts/testdata/gpt2-small.json", batch: 8, seq: 256},
	llama:  tuning{name: "Llama 1B's shapes", config: "bench/gpucounts/testdata/llama-1b.json", batch: 4, seq: 2048},
	resNet: classifying{architecture: "resnet50", batch: 8, side: 224},
	heads:  16 * 32,
}

func main() {
	log.SetFlags(0)
	rows, err := full.count(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("| one steady step | counted | at most |\n|---|---|---|")
	missed := false
	for _, r := range rows {
		fmt.Println(r)
		missed = missed || !r.met()
	}
	if missed {
		log.Fatal("A target was missed.")
	}
}

// A row is a count, and the most that it may be.
type row struct {
	what        string
	count, most float64
	unit        string // empty for a plain number
}

func (r row) met() bool { return r.count <= r.most }

func (r row) String() string {
	format := humanize.Commaf
	if r.unit != "" {
		format = func(n float64) string { return humanize.SIWithDigits(n, 2, r.unit) }
	}
	verdict := ""
	if !r.met() {
		verdict = ", **not met**"
	}
	return fmt.Sprintf("| %s | %s | %s%s |", r.what, format(r.count), format(r.most), verdict)
}
