package main

import (
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/term"
)

// echo is how soon the same signal may come again without being a second one: timeout(1) sends it to a process and
// then to its group.
const echo = 100 * time.Millisecond

// stopOnSignal calls stop at the first SIGINT or SIGTERM, and lets the second kill the process. It also calls stop at
// any of the warnings, which never kill.
func stopOnSignal(stop func()) {
	signal.Ignore(syscall.SIGPIPE) // Printing must not kill a run whose reader, such as tee, has ended.
	warnings := warnings()
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, append(warnings, os.Interrupt, syscall.SIGTERM)...)
	go func() {
		for received := range signals {
			if stop(); slices.Contains(warnings, received) {
				continue
			}
			if received == os.Interrupt && term.IsTerminal(int(os.Stdout.Fd())) {
				fmt.Println("\nStopping. Press Ctrl-C again to quit at once, without saving.")
			}
			time.AfterFunc(echo, func() { signal.Reset(os.Interrupt, syscall.SIGTERM) })
		}
	}()
}
