package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// download completes a file, and checks it. It calls progress at the start and as bytes arrive.
func (c *client) download(ctx context.Context, p *partial, progress func()) error {
	inherited := p.done > 0
	progress()
	return retry(ctx, func() error {
		if p.done < p.size {
			if err := c.extend(ctx, p, progress); err != nil {
				return err
			}
		}
		sum := p.checksum()
		if sum == p.etag {
			return nil
		}
		damaged := fmt.Errorf("it came damaged, with the checksum %.12s for %.12s; try again", sum, p.etag)
		if inherited { // A power cut may have left holes in those bytes.
			damaged, inherited = transient{error: damaged, advanced: true}, false
		}
		return cmp.Or(p.clear(), damaged)
	})
}

// extend makes one request for the rest of a file.
func (c *client) extend(ctx context.Context, p *partial, progress func()) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(c.readTimeout, func() {
		cancel(fmt.Errorf("nothing came for the %v of HF_HUB_DOWNLOAD_TIMEOUT", c.readTimeout))
	})
	defer stall.Stop()
	from := p.done
	response, err := c.request(ctx, http.MethodGet, p.commit, p.name, from)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	stall.Stop() // It runs only while we wait for the network, not for the disk or the caller.

	repeated := from // by a server that ignores Range
	if response.StatusCode == http.StatusPartialContent {
		if span := response.Header.Get("Content-Range"); !strings.HasPrefix(span, fmt.Sprintf("bytes %d-", from)) {
			return c.strange("range", span)
		}
		repeated = 0
	}
	for buf := make([]byte, 256<<10); err == nil; {
		var n int
		stall.Reset(c.readTimeout)
		n, err = response.Body.Read(buf)
		stall.Stop()
		fresh := buf[min(repeated, int64(n)):n]
		repeated -= int64(n - len(fresh))
		if p.done+int64(len(fresh)) > p.size {
			return cmp.Or(p.clear(), fmt.Errorf("more came than its %d bytes; try again", p.size))
		}
		if len(fresh) > 0 {
			if err := p.append(fresh); err != nil {
				return err
			}
			progress()
		}
	}
	if p.done == p.size {
		return nil
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	err = fmt.Errorf("it broke off after %d of %d bytes (%w); try again, to go on from there", p.done, p.size, cmp.Or(context.Cause(ctx), err))
	return transient{error: err, advanced: p.done > from}
}
