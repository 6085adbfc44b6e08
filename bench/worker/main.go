// Command worker is our side of the benchmarks that the command line cannot do. Its arguments are a kind of job, and the
// job in JSON. It answers each line of its input with the figures of one turn, in a line of JSON.
//
// ZEROSHARD_PROFILE names a file for the processor's profile of the turns.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"log"
	"os"
	"runtime"
	"runtime/pprof"

	"github.com/zeroshard/zeroshard/bench/internal/disk"
)

// A job prepares its work, and then calls serve. The process ends with it, so it need free nothing.
type job interface {
	run(ctx context.Context)
}

var jobs = map[string]job{
	"adam": new(adamJob), "disk": new(diskJob), "gemm": new(gemmJob), "norm": new(normJob),
	"overhead": new(overheadJob), "resnet": new(resNetJob), "step": new(stepJob),
}

func main() {
	if len(os.Args) != 3 || jobs[os.Args[1]] == nil {
		log.Fatal("usage: worker KIND JOB")
	}
	j := jobs[os.Args[1]]
	check(json.Unmarshal([]byte(os.Args[2]), j))
	j.run(context.Background())
}

// check ends the process at the first error, since a benchmark has no use for the figures after one.
func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// must is check for a call that also returns a value.
func must[T any](value T, err error) T {
	check(err)
	return value
}

type figures map[string]float64

// serve takes turns until its input ends. To each one's figures it adds the bytes that it took of the heap.
func serve(turn func() figures) {
	if path := os.Getenv("ZEROSHARD_PROFILE"); path != "" {
		file := must(os.Create(path))
		defer file.Close()
		check(pprof.StartCPUProfile(file))
		defer pprof.StopCPUProfile()
	}
	requests, answers := bufio.NewScanner(os.Stdin), json.NewEncoder(os.Stdout)
	for requests.Scan() {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		f := turn()
		runtime.ReadMemStats(&after)
		f["heap"] = float64(after.TotalAlloc - before.TotalAlloc)
		check(answers.Encode(f))
	}
	check(requests.Err())
}

// A diskJob times direct I/O.
type diskJob struct {
	Dir   string
	Bytes int64
}

func (j *diskJob) run(context.Context) {
	serve(func() figures {
		t := must(disk.Time(j.Dir, j.Bytes))
		return figures{"write": t.Write, "read": t.Read, "copy": t.Copy}
	})
}
