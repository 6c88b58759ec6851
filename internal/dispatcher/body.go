package dispatcher

import (
	"bufio"
	"errors"
	"io"
	"net/http/httputil"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/net/http/httpguts"

	"github.com/muster-fleet/muster/internal/limits"
)

// The lengths that are not counts of bytes, as fasthttp gives them.
const (
	chunked    = -1
	untilClose = -2
)

const copyBytes = 32 << 10

var errTrailer = errors.New("a trailer is malformed or too long")

// body reads one message's content off a connection, and no further.
type body struct {
	in *bufio.Reader
	// left is how many bytes, or chunked, or untilClose.
	left   int
	chunks io.Reader
	// trailer holds the fields to pass on, as lines.
	trailer []byte
	ended   atomic.Bool
}

func (b *body) start(in *bufio.Reader, length int) {
	b.in, b.left, b.chunks, b.trailer = in, length, nil, b.trailer[:0]
	if b.ended.Store(length == 0); length == chunked {
		b.chunks = httputil.NewChunkedReader(in)
	}
}

// Read returns io.EOF with the last bytes, if it can tell that they are.
func (b *body) Read(p []byte) (n int, err error) {
	switch {
	case b.ended.Load():
		return 0, io.EOF
	case b.left == chunked:
		if n, err = b.chunks.Read(p); errors.Is(err, io.EOF) {
			err = b.readTrailer()
		}
	case b.left == untilClose:
		n, err = b.in.Read(p)
	default:
		n, err = b.in.Read(p[:min(len(p), b.left)])
		if b.left -= n; b.left == 0 {
			err = io.EOF
		} else if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
	}
	b.ended.Store(errors.Is(err, io.EOF))
	return n, err
}

// readTrailer returns io.EOF if all is well.
func (b *body) readTrailer() error {
	for size := 0; size < limits.ProxyHeaderBytes; {
		raw, err := b.in.ReadSlice('\n')
		if errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
		line, proper := strings.CutSuffix(view(raw), "\r\n")
		if proper && line == "" {
			return io.EOF
		}
		name, value, named := strings.Cut(line, ":")
		if !proper || !named || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			break
		}
		if size += len(raw); classify(name) == endToEnd && httpguts.ValidTrailerHeader(name) {
			b.trailer = append(b.trailer, raw...)
		}
	}
	return errTrailer
}

// buffered returns the whole body if it has already arrived, which spares a copy. The bytes last
// until the next read.
func (b *body) buffered() ([]byte, bool) {
	if b.left < 0 || b.left > b.in.Buffered() {
		return nil, false
	}
	whole, _ := b.in.Peek(b.left)
	_, _ = b.in.Discard(b.left)
	b.left = 0
	b.ended.Store(true)
	return whole, true
}

// frame appends part of the content to out, and if it is the last, whatever ends the body.
func (b *body) frame(out, part []byte, asChunks, last bool) []byte {
	if !asChunks {
		return append(out, part...)
	}
	if len(part) > 0 {
		out = append(strconv.AppendInt(out, int64(len(part)), 16), "\r\n"...)
		out = append(append(out, part...), "\r\n"...)
	}
	if last {
		out = append(append(append(out, "0\r\n"...), b.trailer...), "\r\n"...)
	}
	return out
}

var copyBuffers = sync.Pool{New: func() any { return new([2*copyBytes + 64]byte) }}

// copyTo passes the rest on as it comes. A body that is cut short is never given a proper end.
func (b *body) copyTo(to *link, asChunks bool) (readErr, writeErr error) {
	buffer := copyBuffers.Get().(*[2*copyBytes + 64]byte)
	defer copyBuffers.Put(buffer)
	for {
		n, err := b.Read(buffer[:copyBytes])
		part, last := buffer[:n], errors.Is(err, io.EOF)
		if asChunks {
			part = b.frame(buffer[copyBytes:copyBytes], part, true, last)
		}
		if len(part) > 0 {
			writeErr = to.write(part)
		}
		if last || writeErr != nil {
			return nil, writeErr
		} else if err != nil {
			return err, nil
		}
	}
}
