package ops

import (
	"fmt"

	"github.com/zeroshard/zeroshard/device"
)

// A storage is the values behind one or more tensors. They are resident while anything holds them. With
// only savers left they are freed if there is a recipe to rebuild them, and else packed if the tape has a hook.
// With neither holders nor savers they are gone.
// A weight's storage is never resident: each reader leases it.
type storage struct {
	tape   *Tape
	dtype  device.DType
	len    int
	weight *Weight

	holders int // tensors, gradients on their way back, and kernels being launched
	savers  int // gradient rules and recipes

	resident bool
	buffer   device.Buffer
	packed   bool
	handle   any
	recipe   *recipe
	rebuilt  bool // backward has come near its readers, so packing it would not pay
}

// newStorage returns storage of undefined values, which the caller holds.
func (t *Tape) newStorage(dtype device.DType, n int) (*storage, error) {
	s := &storage{tape: t, dtype: dtype, len: n, holders: 1}
	t.storages = append(t.storages, s)
	return s, s.allocate()
}

func (s *storage) hold() *storage { s.holders++; return s }
func (s *storage) drop()          { s.holders--; s.settle() }
func (s *storage) save()          { s.savers++ }
func (s *storage) forget()        { s.savers--; s.settle() }

// shared reports whether more than one holder would see a change to the values.
func (s *storage) shared() bool { return s.holders > 1 }

// gradType is the type of the gradient of the tensors that view s.
func (s *storage) gradType() device.DType {
	if s.weight != nil {
		return device.Float32
	}
	return s.dtype
}

// open makes the values readable until done is called.
func (s *storage) open() (values device.Buffer, done func(), err error) {
	if s.weight != nil {
		return s.lease()
	}
	if err := s.restore(); err != nil {
		return device.Buffer{}, nil, err
	}
	return s.buffer, s.hold().drop, nil
}

// restore makes the values resident, unless they are a weight's. The caller must hold s, or go on to.
func (s *storage) restore() error {
	switch {
	case s.resident || s.weight != nil:
		return nil
	case s.recipe != nil:
		return s.rebuild()
	}
	return s.unpack()
}

// settle gives back whatever the holders and savers that remain do not need.
func (s *storage) settle() {
	hook := s.tape.options.SaveHook
	if s.holders > 0 {
		return
	}
	if s.resident && s.savers > 0 && !s.packed && s.recipe == nil {
		if hook.Pack == nil || s.rebuilt || s.len == 0 || s.tape.err != nil {
			return
		}
		s.pack()
	}
	if s.resident {
		s.free()
	}
	if s.savers > 0 {
		return
	}
	s.dropRecipe()
	if s.packed {
		hook.Discard(s.handle)
		s.packed, s.handle = false, nil
	}
}

func (s *storage) allocate() error {
	s.buffer = device.Buffer{}.As(s.dtype)
	if s.len > 0 {
		buffer, err := s.tape.options.Allocator.Alloc(s.dtype, s.len)
		if err != nil {
			return err
		}
		if err := s.accept(buffer); err != nil {
			s.tape.options.Allocator.Free(buffer)
			return fmt.Errorf("the allocator %w", err)
		}
		s.buffer = buffer
	}
	s.resident = true
	return nil
}

func (s *storage) free() {
	if s.len > 0 {
		s.tape.options.Allocator.Free(s.buffer)
	}
	s.resident, s.buffer = false, device.Buffer{}
}

func (s *storage) pack() {
	handle, err := s.tape.options.SaveHook.Pack(s.tape.ctx, s.buffer)
	if err != nil {
		s.tape.Fail(fmt.Errorf("packing a saved tensor: %w", err))
		return
	}
	s.packed, s.handle = true, handle
}

func (s *storage) unpack() error {
	if err := s.allocate(); err != nil {
		return err
	}
	if err := s.tape.options.SaveHook.Unpack(s.tape.ctx, s.handle, s.buffer); err != nil {
		return fmt.Errorf("unpacking a saved tensor: %w", err)
	}
	return nil
}

func (s *storage) lease() (device.Buffer, func(), error) {
	values, release, err := s.weight.Lease(s.tape.ctx)
	if err != nil {
		return device.Buffer{}, nil, fmt.Errorf("leasing weight %q: %w", s.weight.Name, err)
	}
	if release == nil {
		release = func() {}
	}
	if err := s.accept(values); err != nil {
		release()
		return device.Buffer{}, nil, fmt.Errorf("the lease of weight %q %w", s.weight.Name, err)
	}
	return values, release, nil
}

// accept checks a buffer that came from the caller's code, since kernels trust what they are given.
func (s *storage) accept(b device.Buffer) error {
	on := s.tape.options.Device
	if b.Len() != s.len || s.len > 0 && (b.DType() != s.dtype || !on.Holds(b)) {
		return fmt.Errorf("gave %d %v values on %v, not %d %v on %v", b.Len(), b.DType(), b.Device(), s.len, s.dtype, on)
	}
	return nil
}

// Recompute returns f(), trading time for memory: what operators compute within f is not saved for backward, but
// computed again from f's inputs when a gradient rule first reads it. That repeats the operators' Forward functions,
// and only those that the value depends on; f itself runs once. The graph and all bits are as they would be without it.
//
// Three things are still saved as usual: an operator's state, a result made from no input or by an [Op] marked Once,
// and whatever a tensor views when f returns. So f should free every tensor but its result. Calls may be nested, and the inner one's result
// is then saved too. A value that was computed again stays in memory until its last rule has run, so a backward
// with Retain ends with all of them there.
func (t *Tape) Recompute(f func() *Tensor) *Tensor {
	first, outer := len(t.storages), t.recomputing
	t.recomputing = !t.options.NoGrad
	defer func() {
		t.recomputing = outer
		for i := first; i < len(t.storages); i++ {
			if s := t.storages[i]; s.holders > 0 {
				s.dropRecipe()
			}
		}
	}()
	return f()
}

func (s *storage) keepRecipe(r *recipe) {
	s.recipe = r
	r.inputs.each((*storage).save)
}

// dropRecipe frees whatever was kept only to rebuild s.
func (s *storage) dropRecipe() {
	if r := s.recipe; r != nil {
		s.recipe = nil
		r.inputs.each((*storage).forget)
	}
}

// rebuild follows s's recipe, for the last time.
func (s *storage) rebuild() error {
	r := s.recipe
	return r.inputs.whileResident(func() error {
		if err := s.allocate(); err != nil {
			return fmt.Errorf("recomputing %s: %w", r.op, err)
		}
		s.rebuilt = true
		s.dropRecipe()
		state, err := r.follow(r.op+" recomputed", s)
		if err != nil {
			return fmt.Errorf("recomputing %s: %w", r.op, err)
		}
		operands{state}.each((*storage).drop)
		return nil
	})
}
