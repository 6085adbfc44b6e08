package chunk

import (
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/offload"
)

// Pins hold the planes of one operation in memory, against an account's budget. After the first failure they pin
// nothing more, and their views must not be used: check Err once, after asking for them all.
type Pins struct {
	Account *offload.Account
	Err     error

	held   []heldPin
	onHost map[*Plane]View // see Near
}

type heldPin struct {
	*offload.Pin
	of *Plane
}

// Read pins a plane that will not be changed.
func (p *Pins) Read(of *Plane) View { return p.pin(of, offload.Read) }

// Write pins a plane that may be changed.
func (p *Pins) Write(of *Plane) View { return p.pin(of, offload.Write) }

// Near moves the work from an accelerator to the host, if that is where the anchors live: Read and Write then find
// them there, and the others too. Kernels must be launched on the device that the views are in.
func (p *Pins) Near(access offload.Access, anchors []*Plane, others ...*Plane) {
	planes := slices.Concat(anchors, others)
	if p.Err != nil || slices.ContainsFunc(planes, func(of *Plane) bool { return of.external }) { // Storage cannot move
		return
	}
	var pinned []*offload.Pin
	pinned, p.Err = p.Account.PinOnHost(access, Pages(anchors), Pages(others)...)
	for i, pin := range pinned {
		if p.onHost == nil {
			p.onHost = map[*Plane]View{}
		}
		p.onHost[planes[i]] = p.keep(planes[i], pin)
	}
}

// InPlace pins a plane for work that needs no other, and so need not bring it to the device.
func (p *Pins) InPlace(of *Plane, access offload.Access) View {
	p.Near(access, []*Plane{of})
	return p.pin(of, access)
}

// Scratch returns a view of undefined values that lasts until Release.
func (p *Pins) Scratch(span Range, dtype device.DType) View {
	if span.Len() == 0 {
		return View{}
	}
	temporary := NewPlane(p.Account, span, dtype)
	defer temporary.page.Free()
	return p.Write(temporary)
}

// Stage returns values in a device's memory: themselves, or a copy that lasts until Release.
func (p *Pins) Stage(on device.Device, values device.Buffer) device.Buffer {
	if values.Len() == 0 || on.Holds(values) {
		return values
	}
	staged := p.Scratch(Range{Hi: values.Len()}, values.DType()).Buffer
	if p.Err == nil {
		p.Err = device.Copy(staged, values)
	}
	return staged
}

// Release lets the planes move again.
func (p *Pins) Release() {
	for _, pin := range p.held {
		pin.Release()
	}
	p.held, p.onHost = nil, nil
}

func (p *Pins) pin(of *Plane, access offload.Access) View {
	if p.Err != nil {
		return View{}
	}
	if of.chunk != nil {
		of.chunk.must(pinPlane)
	}
	if of.external {
		return View{Span: of.Span, external: of.chunk.Fragments}
	}
	if values, ok := p.onHost[of]; ok {
		return values
	}
	var pin *offload.Pin
	if pin, p.Err = p.Account.Pin(of.page, access); p.Err != nil {
		return View{}
	}
	return p.keep(of, pin)
}

func (p *Pins) keep(of *Plane, pin *offload.Pin) View {
	p.held = append(p.held, heldPin{pin, of})
	return View{Span: of.Span, Buffer: pin.Buffer().As(of.DType).Slice(of.before(), of.before()+of.Span.Len())}
}

// changed names a range that has been written, in each of some planes that are pinned for [offload.Patch].
func (p *Pins) changed(planes []*Plane, r Range) {
	for _, of := range planes {
		pin := p.held[slices.IndexFunc(p.held, func(pin heldPin) bool { return pin.of == of })]
		pin.Changed(of.DType.Bytes(r.Lo-of.Span.Lo), of.DType.Bytes(r.Hi-of.Span.Lo))
	}
}

// with calls use on a plane that is pinned for just so long. It leaves the pins of its receiver as they are.
func (p Pins) with(of *Plane, access offload.Access, use func(View)) error {
	p.held = nil
	defer p.Release()
	if values := p.pin(of, access); p.Err == nil {
		use(values)
	}
	return p.Err
}

// discard drops the planes' values, and any pins that it has of them, before the pool can move them for nothing.
func (p *Pins) discard(planes []*Plane) {
	for _, pin := range p.held {
		if slices.Contains(planes, pin.of) {
			pin.Discard()
		}
	}
	discard(planes)
}
