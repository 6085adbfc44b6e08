package zero

import (
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/offload"
)

// A view is a pinned plane.
type view struct {
	span   chunk.Range
	buffer device.Buffer
	lent   []*fragment // in place of a buffer
}

// at returns the values of a range of the chunk, which is empty or within one of the plane's runs.
func (v view) at(r chunk.Range) device.Buffer {
	if r.Len() == 0 {
		return device.Buffer{}
	}
	if v.lent != nil {
		return storageAt(v.lent, r)
	}
	return v.buffer.Slice(r.Lo-v.span.Lo, r.Hi-v.span.Lo)
}

// pins holds the pages of one operation in memory. After the first failure it pins nothing more, and its views must
// not be used: check err once, after asking for them all.
type pins struct {
	account *offload.Account
	held    []heldPin
	onHost  map[*plane]view // see near
	err     error
}

type heldPin struct {
	*offload.Pin
	of *plane
}

// enter starts the engine's own work on a chunk, which first catches up with any update that is due.
func (e *Engine) enter(ctx context.Context, s *store) pins {
	return pins{account: e.work, err: e.catchUp(ctx, s)}
}

func (p *pins) read(of *plane) view  { return p.pin(of, offload.Read) }
func (p *pins) write(of *plane) view { return p.pin(of, offload.Write) }

// near moves the work to the host, if that is where the anchors live: read and write then find them there, and the others
// too. Kernels must be launched on the device that the views are in.
func (p *pins) near(access offload.Access, anchors []*plane, others ...*plane) {
	planes := slices.Concat(anchors, others)
	if p.err != nil || slices.ContainsFunc(planes, func(of *plane) bool { return of.lent != nil }) { // Storage cannot move
		return
	}
	var pinned []*offload.Pin
	pinned, p.err = p.account.PinOnHost(access, pagesOf(anchors), pagesOf(others)...)
	for i, pin := range pinned {
		if p.onHost == nil {
			p.onHost = map[*plane]view{}
		}
		p.onHost[planes[i]] = p.keep(planes[i], pin)
	}
}

// inPlace pins a plane for work that needs no other, and so need not bring it to the device.
func (p *pins) inPlace(of *plane, access offload.Access) view {
	p.near(access, []*plane{of})
	return p.pin(of, access)
}

// scratch returns a view of undefined values that lasts until release.
func (p *pins) scratch(span chunk.Range, dtype device.DType) view {
	if span.Len() == 0 {
		return view{}
	}
	temporary := newPlane(p.account, span, dtype)
	defer temporary.page.Free()
	return p.write(temporary)
}

// stage returns values in a device's memory: themselves, or a copy that lasts until release.
func (p *pins) stage(on device.Device, values device.Buffer) device.Buffer {
	if values.Len() == 0 || on.Holds(values) {
		return values
	}
	staged := p.scratch(chunk.Range{Hi: values.Len()}, values.DType()).buffer
	if p.err == nil {
		p.err = device.Copy(staged, values)
	}
	return staged
}

func (p *pins) pin(of *plane, access offload.Access) view {
	if p.err != nil {
		return view{}
	}
	if of.lent != nil {
		return view{span: of.span, lent: of.lent}
	}
	if values, ok := p.onHost[of]; ok {
		return values
	}
	pin, err := p.account.Pin(of.page, access)
	if err != nil {
		p.err = err
		return view{}
	}
	return p.keep(of, pin)
}

func (p *pins) keep(of *plane, pin *offload.Pin) view {
	p.held = append(p.held, heldPin{pin, of})
	return view{span: of.span, buffer: pin.Buffer().As(of.dtype)}
}

func (p *pins) release() {
	for _, pin := range p.held {
		pin.Release()
	}
	p.held, p.onHost = nil, nil
}

// discard drops the planes' values, and any pins that it has of them, before the pool can move them for nothing.
func (p *pins) discard(planes []*plane) {
	for _, pin := range p.held {
		if slices.Contains(planes, pin.of) {
			pin.Discard()
		}
	}
	for _, of := range planes {
		of.page.Discard()
	}
}

func pagesOf(planes []*plane) []*offload.Page {
	pages := make([]*offload.Page, len(planes))
	for i, p := range planes {
		pages[i] = p.page
	}
	return pages
}

func newPlane(owner *offload.Account, span chunk.Range, dtype device.DType) *plane {
	p := &plane{span: span, dtype: dtype}
	p.page = owner.NewPage(p.bytes())
	return p
}
