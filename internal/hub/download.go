package hub

import (
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"time"
)

// download streams a file to w. Unless it returns nil, what it wrote is not the file.
func (c *client) download(ctx context.Context, r remote, w io.Writer, progress func(done int64)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(c.readTimeout, func() {
		cancel(fmt.Errorf("nothing came for the %v of HF_HUB_DOWNLOAD_TIMEOUT", c.readTimeout))
	})
	defer stall.Stop()
	response, err := c.request(ctx, http.MethodGet, r.commit, r.name)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	stall.Stop() // It runs only while we wait for the network, not for the disk or the caller.

	digest, buf, done := r.newDigest(), make([]byte, 256<<10), int64(0)
	progress(0)
	for err == nil {
		var n int
		stall.Reset(c.readTimeout)
		n, err = response.Body.Read(buf)
		stall.Stop()
		if done += int64(n); done > r.size {
			return fmt.Errorf("more came than its %d bytes; try again", r.size)
		}
		if n > 0 {
			if _, err := w.Write(buf[:n]); err != nil {
				return err
			}
			digest.Write(buf[:n])
			progress(done)
		}
	}
	if !errors.Is(err, io.EOF) || done < r.size {
		return fmt.Errorf("it broke off after %d of %d bytes (%w); try again", done, r.size, cmp.Or(context.Cause(ctx), err))
	}
	if sum := hex.EncodeToString(digest.Sum(nil)); sum != r.etag {
		return fmt.Errorf("it came damaged, with the checksum %.12s for %.12s; try again", sum, r.etag)
	}
	return nil
}

// newDigest returns the hash that gives the file's ETag.
func (r remote) newDigest() hash.Hash {
	if len(r.etag) == hex.EncodedLen(sha256.Size) {
		return sha256.New()
	}
	digest := sha1.New()
	fmt.Fprintf(digest, "blob %d\x00", r.size)
	return digest
}
