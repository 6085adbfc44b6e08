package libmpi

import (
	"runtime"
	"slices"
	"unsafe"
)

const (
	// MaxTag is the largest tag that every library allows.
	MaxTag = 32767
	// Anyone is the rank to receive from, when any will do.
	Anyone = -1
	// Cancelled is the length of a message whose request was cancelled.
	Cancelled = -1
)

// A Request is one message on its way, of less than 2 GiB. MPI has the message's memory until the request has ended.
// Messages with the same sender, receiver and tag are matched in the order of their requests.
type Request struct {
	handle   [2]int32 // one or both are used
	pin      runtime.Pinner
	receives bool
	ended    bool
	done     func(received int, err error)
}

// Send starts sending data. Poll calls done when it has gone, which need not wait for the receiver.
func (l *Library) Send(data []byte, to, tag int, done func(err error)) {
	l.start("Isend", &Request{done: func(_ int, err error) { done(err) }}, data, to, tag)
}

// Receive starts receiving a message no longer than data. Poll calls done with its length.
func (l *Library) Receive(data []byte, from, tag int, done func(received int, err error)) *Request {
	if from == Anyone {
		from = l.anySource
	}
	r := &Request{done: done, receives: true}
	l.start("Irecv", r, data, from, tag)
	return r
}

// start ends the request at once, if it fails.
func (l *Library) start(function string, r *Request, data []byte, peer, tag int) {
	address := unsafe.Pointer(unsafe.SliceData(data))
	r.pin.Pin(address)
	err := l.call(function, uintptr(address), uintptr(len(data)), l.byteType, uintptr(peer), uintptr(tag), l.world, uintptr(unsafe.Pointer(&r.handle)))
	if err != nil {
		r.end(0, err)
		return
	}
	l.pending = append(l.pending, r)
}

// Ended reports whether the request's done function has been called.
func (r *Request) Ended() bool { return r.ended }

func (r *Request) end(received int, err error) {
	r.ended = true
	r.pin.Unpin()
	r.done(received, err)
}

// Cancel gives up a receive, unless its message has begun to arrive. Either way it ends in Poll.
// Sends cannot be given up: the standard has deprecated that, and libraries ignore it.
func (l *Library) Cancel(r *Request) error {
	if r.ended {
		return nil
	}
	return l.call("Cancel", uintptr(unsafe.Pointer(&r.handle)))
}

// Unclaimed reports whether a message with this tag has come, which no request is there to receive.
func (l *Library) Unclaimed(tag int) (bool, error) {
	var found int32
	var status [4]int64
	err := l.call("Iprobe", uintptr(l.anySource), uintptr(tag), l.world, uintptr(unsafe.Pointer(&found)), uintptr(unsafe.Pointer(&status)))
	return found != 0, err
}

// Poll lets the library work, which most do at no other time, and ends the requests that are complete. It returns how
// many those were. Their done functions may start requests, but not cancel any.
func (l *Library) Poll() (int, error) {
	n := len(l.pending)
	if n == 0 {
		return 0, nil
	}
	l.handles = l.handles[:0]
	for _, r := range l.pending {
		l.handles = append(l.handles, r.handle[:l.handleWords]...)
	}
	if len(l.indices) <= n {
		l.indices, l.statuses = make([]int32, 2*n), make([]int32, 2*n*l.statusWords)
	}
	count, indices := &l.indices[0], l.indices[1:]
	*count = 0
	err := l.call("Testsome", uintptr(n), uintptr(unsafe.Pointer(&l.handles[0])), uintptr(unsafe.Pointer(count)),
		uintptr(unsafe.Pointer(&indices[0])), uintptr(unsafe.Pointer(&l.statuses[0])))
	if *count <= 0 {
		return 0, err
	}
	for i, index := range indices[:*count] {
		l.finish(l.pending[index], l.statuses[i*l.statusWords:], err != nil)
	}
	l.pending = slices.DeleteFunc(l.pending, (*Request).Ended)
	return int(*count), nil
}

// finish ends a request as its status says, whose error is set only if some request has failed.
func (l *Library) finish(r *Request, status []int32, someFailed bool) {
	var cancelled, length int32
	var err error
	if someFailed {
		err = l.explain("Testsome", status[l.errorWord])
	}
	if r.receives && err == nil {
		err = l.call("Test_cancelled", uintptr(unsafe.Pointer(&status[0])), uintptr(unsafe.Pointer(&cancelled)))
		if length = Cancelled; err == nil && cancelled == 0 {
			err = l.call("Get_count", uintptr(unsafe.Pointer(&status[0])), l.byteType, uintptr(unsafe.Pointer(&length)))
		}
	}
	r.end(int(length), err)
}
