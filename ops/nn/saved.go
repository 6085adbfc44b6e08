package nn

import (
	"context"
	"iter"
	"math/bits"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/offload"
)

// savedPages lays spilled values end to end over pages of one size, which it keeps from tape to tape. So small values
// share a page, a large one needs room for only one page at a time, shapes may vary without pages piling up, and a
// tape like the last pins the same pages in the same order, which the pool can learn.
type savedPages struct {
	account  *offload.Account
	on       device.Device
	pageSize int64
	arena    arena
	pages    []savedPage
}

type savedPage struct {
	*offload.Page
	values int // that have a part in it
}

// savedPageSize cuts so many bytes into 33 to 64 pages, unless those would be too small for a disk to move quickly
// or too large to pin cheaply.
func savedPageSize(total int64) int64 {
	return min(max(int64(1)<<bits.Len64(uint64(max(total, 1)-1))/64, 64<<10), 8<<20)
}

// wholeSavedPages rounds a number of bytes up to the pages that hold them.
func wholeSavedPages(total int64) int64 {
	size := savedPageSize(total)
	return (total + size - 1) / size * size
}

// pack returns the values' block as their handle.
func (s *savedPages) pack(_ context.Context, values device.Buffer) (any, error) {
	block := s.arena.take(int64(values.Size()))
	for int64(len(s.pages))*s.pageSize < block.Hi {
		s.pages = append(s.pages, savedPage{Page: s.account.NewPage(int(s.pageSize))})
	}
	for page := range s.under(block) {
		page.values++
	}
	if err := s.copy(block, values, offload.Write); err != nil {
		s.discard(block)
		return nil, err
	}
	return block, nil
}

func (s *savedPages) unpack(_ context.Context, handle any, dst device.Buffer) error {
	return s.copy(handle.(extent), dst, offload.Read)
}

func (s *savedPages) discard(handle any) {
	block := handle.(extent)
	for page := range s.under(block) {
		if page.values--; page.values == 0 {
			page.Discard()
		}
	}
	s.arena.free(block)
}

// copy writes values to their block, or reads them from it.
func (s *savedPages) copy(block extent, values device.Buffer, access offload.Access) error {
	rest := values.As(device.Byte)
	for page, offset := range s.under(block) {
		pin, err := s.account.Pin(page.Page, access)
		if err != nil {
			return err
		}
		n := min(rest.Len(), int(s.pageSize)-offset)
		dst, src := pin.Buffer().Slice(offset, offset+n), rest.Slice(0, n)
		if access == offload.Read {
			dst, src = src, dst
		}
		compute.Launch(s.on, compute.Convert{Dst: dst, Src: src})
		pin.Release()
		rest = rest.Slice(n, rest.Len())
	}
	return nil
}

// under yields the pages that a block lies in, each with the offset at which its part starts.
func (s *savedPages) under(block extent) iter.Seq2[*savedPage, int] {
	return func(yield func(*savedPage, int) bool) {
		for at := block.Lo; at < block.Hi; at += s.pageSize - at%s.pageSize {
			if !yield(&s.pages[at/s.pageSize], int(at%s.pageSize)) {
				return
			}
		}
	}
}
