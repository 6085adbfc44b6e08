package main

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"

	"github.com/zeroshard/zeroshard/internal/train"
)

const legend = `
Medians of the rounds. A share is of the disk's speed in the same round.
checkpoint: its own bytes a second, against the plain write for a save and the plain read for a load.
all moved: with the swap file's too, against the copy, whose bytes count twice. With no budget there are none.
`

func report(w io.Writer, results []result) error {
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "A checkpoint has %s.\n\nmemory\twhat\tseconds\tcheckpoint\tshare\tall moved\tshare\n", train.Bytes(results[0].rounds[0].bytes))
	for _, r := range results {
		r.printDisk(table)
		r.printTransfer(table, "save", func(x round) (transfer, float64) { return x.save, x.disk.Write })
		r.printTransfer(table, "load", func(x round) (transfer, float64) { return x.load, x.disk.Read })
	}
	fmt.Fprintln(table)
	for _, r := range results {
		fmt.Fprintf(table, "%s\tpeak resident size\t%d MiB", r.name(), r.peak>>20)
		if r.budget != noBudget {
			fmt.Fprint(table, verdict(r.peak <= r.budget))
		}
		fmt.Fprintln(table)
	}
	fmt.Fprintf(table, "%sThe targets are shares of %.0f%%, and a peak within %s.\n", legend, 100*targetShare, train.Bytes(budget))
	return table.Flush()
}

func (r result) printDisk(w io.Writer) {
	var writes, reads, copies []float64
	for _, x := range r.rounds {
		writes, reads, copies = append(writes, x.disk.Write), append(reads, x.disk.Read), append(copies, x.disk.Copy)
	}
	bytes, write, read, both := float64(r.rounds[0].bytes), median(writes), median(reads), median(copies)
	fmt.Fprintf(w, "%s\tplain write\t%.2f\t%s\t\t\t\n", r.name(), write, speed(bytes/write))
	fmt.Fprintf(w, "\tplain read\t%.2f\t%s\t\t\t\n", read, speed(bytes/read))
	fmt.Fprintf(w, "\tcopy\t%.2f\t%s\t\t%s\t\n", both, speed(bytes/both), speed(2*bytes/both))
}

// printTransfer takes a function that picks a round's transfer, and the seconds of the plain one like it.
func (r result) printTransfer(w io.Writer, what string, pick func(round) (transfer, float64)) {
	var times, ofPlain, speeds, ofCopy []float64
	for _, x := range r.rounds {
		t, plain := pick(x)
		moved := float64(x.bytes+t.swapped) / t.seconds
		times, ofPlain = append(times, t.seconds), append(ofPlain, plain/t.seconds)
		speeds, ofCopy = append(speeds, moved), append(ofCopy, moved*x.disk.Copy/float64(2*x.bytes))
	}
	seconds := median(times)
	fmt.Fprintf(w, "\t%s\t%.2f\t%s\t%s\t", what, seconds, speed(float64(r.rounds[0].bytes)/seconds), share(median(ofPlain)))
	if r.budget == noBudget {
		fmt.Fprintln(w, "\t")
		return
	}
	fmt.Fprintf(w, "%s\t%s\n", speed(median(speeds)), share(median(ofCopy)))
}

func median(figures []float64) float64 {
	slices.Sort(figures)
	return (figures[(len(figures)-1)/2] + figures[len(figures)/2]) / 2
}

func (r result) name() string {
	if r.budget == noBudget {
		return "no budget"
	}
	return train.Bytes(r.budget)
}

func speed(bytes float64) string { return fmt.Sprintf("%.0f MB/s", bytes/1e6) }

func share(x float64) string { return fmt.Sprintf("%.0f%%%s", 100*x, verdict(x >= targetShare)) }

func verdict(met bool) string {
	if met {
		return " (met)"
	}
	return " (missed)"
}
