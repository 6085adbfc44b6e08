package swap

import (
	"encoding/binary"
	"slices"

	"github.com/zeroshard/zeroshard/internal/host/hostmem"
)

// A block that has changed in a few scattered runs is not written again. The runs are added to its log, end to end, which takes
// a disk far less time than writing each in its place. A read replays the log, and the block is written whole once that is full.

// A Run is some bytes of a block.
type Run struct{ Offset, Len int }

// LogSize returns the room that the log of a block takes. A longer log would cost more to read than it saves in writing.
func LogSize(block int64) int64 { return block / 2 / hostmem.Align * hostmem.Align }

// A log is written in records, each a series of runs: an offset, a length, and that many bytes. Zeros pad it.
const recordSize, runHeader = 1 << 20, 16

// openLogs takes the memory for the records that are on their way. It is one allocation, which is large enough for huge pages:
// a transfer that is scattered over small ones can take a disk five times as long.
func (f *File) openLogs() bool {
	const records = 4
	if f.staging == nil {
		f.staging, f.records = hostmem.Allocator{}.Allocate(records*recordSize), make(chan []byte, records)
		for record := range slices.Chunk(f.staging, recordSize) {
			f.records <- record
		}
	}
	return f.staging != nil
}

// Logged returns the bytes that a read of the slot takes besides its block.
func (s *Slot) Logged() (bytes int64) {
	for _, r := range s.records {
		bytes += r.size
	}
	return bytes
}

// LogRoom returns about how many bytes it takes to log some runs of a block that has been written, and whether its log has
// room for them.
func (f *File) LogRoom(s *Slot, runs []Run) (bytes int64, ok bool) {
	for _, run := range runs {
		bytes += int64(runHeader + run.Len)
	}
	bytes += bytes/recordSize*4*runHeader + hostmem.Align // for runs that are cut between records, and padding
	if s.Logged()+bytes > LogSize(s.size) || !f.openLogs() {
		return 0, false
	}
	if s.log == nil {
		s.log, _ = f.Reserve(LogSize(s.size)) // The block has its own place, whatever room the disk lacks.
	}
	return bytes, s.log != nil
}

// Log stores the runs of a block that have changed since it was last stored, for which LogRoom has found room.
func (f *File) Log(s *Slot, block []byte, runs []Run) error {
	r := <-f.records
	defer func() { f.records <- r }()
	for done := 0; len(runs) > 0; { // bytes of the first run
		used := 0
		for len(runs) > 0 && used+runHeader < len(r) {
			at := runs[0].Offset + done
			n := copy(r[used+runHeader:], block[at:][:runs[0].Len-done])
			binary.LittleEndian.PutUint64(r[used:], uint64(at))
			binary.LittleEndian.PutUint64(r[used+8:], uint64(n))
			if used, done = used+runHeader+n, done+n; done == runs[0].Len {
				runs, done = runs[1:], 0
			}
		}
		padded := r[:(used+hostmem.Align-1)/hostmem.Align*hostmem.Align]
		clear(padded[used:])
		written := extent{offset: s.log.offset + s.Logged(), size: int64(len(padded))}
		if err := f.write(&written, padded); err != nil {
			return err
		}
		s.records = append(s.records, written)
	}
	return nil
}

func (f *File) replay(from extent, block []byte) error {
	r := <-f.records
	defer func() { f.records <- r }()
	if err := f.read(from, r[:from.size]); err != nil {
		return err
	}
	for rest := r[:from.size]; len(rest) > runHeader; {
		at, n := binary.LittleEndian.Uint64(rest), binary.LittleEndian.Uint64(rest[8:])
		copy(block[at:], rest[runHeader:][:n])
		rest = rest[runHeader+n:]
	}
	return nil
}
