package netconf

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/muster-fleet/muster/internal/limits"
)

const (
	endOfMessage = "]]>]]>"
	endOfChunks  = "\n##\n"
	// chunkBytes is the most that goes out in one chunk, and under one deadline.
	chunkBytes = 16 << 10
)

var (
	errFraming = errors.New("the framing is not that of RFC 6242")
	errTooBig  = errors.New("the message is too big")
	errSlow    = errors.New("the client was too slow")
)

// framer cuts a stream into messages (RFC 6242, section 4). One goroutine may read while another writes.
type framer struct {
	in  *bufio.Reader
	out io.Writer
	// chunked is set, if at all, between the hellos and all else.
	chunked bool

	maxBytes int
	// patience is the time for the rest of a message once it has begun, and for each write.
	// When it runs out, abort is called, and must end the stream.
	patience time.Duration
	abort    func(error)
	// large is a semaphore for the messages that are above limits.NetconfSmallBytes.
	large chan struct{}
}

// message is one that is being read or answered.
type message struct {
	text []byte
	// large is set while the message has a place in that semaphore.
	large chan struct{}
}

func (m *message) release() {
	if m.large != nil {
		<-m.large
	}
	*m = message{}
}

// read returns the next message, which the caller must release. With errTooBig it is only the
// start of one. Some clients send even their hello in chunks, and no XML starts as those do.
func (f *framer) read(ctx context.Context) (*message, error) {
	m := &message{}
	var before byte
	next, err := f.in.ReadByte()
	for ; err == nil && (next == '\n' || next == '\r' || next == ' ' || next == '\t'); next, err = f.in.ReadByte() {
		before = next
	}
	if err != nil {
		return m, err
	}
	defer f.deadline().Stop()
	switch {
	case before == '\n' && next == '#':
		return m, f.readChunks(ctx, m)
	case f.chunked:
		return m, errFraming
	}
	m.text = append(m.text, next)
	for !bytes.HasSuffix(m.text, []byte(endOfMessage)) {
		piece, err := f.in.ReadSlice('>')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return m, err
		}
		if len(m.text)+len(piece) > f.maxBytes+len(endOfMessage) {
			return m, errTooBig
		}
		if err := f.add(ctx, m, piece); err != nil {
			return m, err
		}
	}
	m.text = m.text[:len(m.text)-len(endOfMessage)]
	return m, nil
}

// readChunks starts after the first "\n#".
func (f *framer) readChunks(ctx context.Context, m *message) error {
	for {
		size, err := f.readSize()
		switch {
		case err != nil:
			return err
		case size == 0 && len(m.text) == 0:
			return errFraming
		case size == 0:
			return nil
		case size > int64(f.maxBytes-len(m.text)):
			// What has arrived may hold the message-id to answer with.
			start, _ := f.in.Peek(f.in.Buffered())
			m.text = append(m.text, start...)
			return errTooBig
		}
		for size > 0 {
			piece, err := f.in.Peek(int(min(size, int64(f.in.Size()))))
			if err == nil {
				err = f.add(ctx, m, piece)
			}
			if err != nil {
				return err
			}
			_, _ = f.in.Discard(len(piece)) // It is in the buffer.
			size -= int64(len(piece))
		}
		if err := f.expect("\n#"); err != nil {
			return err
		}
	}
}

// readSize reads the rest of a chunk's header. It returns zero for the end of the chunks.
func (f *framer) readSize() (size int64, err error) {
	for size <= math.MaxUint32 {
		switch next, err := f.in.ReadByte(); {
		case err != nil:
			return 0, err
		case next == '#' && size == 0:
			return 0, f.expect("\n")
		case next == '\n' && size > 0:
			return size, nil
		case next < '0' || next > '9' || next == '0' && size == 0:
			return 0, errFraming
		default:
			size = 10*size + int64(next-'0')
		}
	}
	return 0, errFraming
}

func (f *framer) expect(text string) error {
	for _, want := range []byte(text) {
		if next, err := f.in.ReadByte(); err != nil {
			return err
		} else if next != want {
			return errFraming
		}
	}
	return nil
}

func (f *framer) add(ctx context.Context, m *message, piece []byte) error {
	if m.large == nil && len(m.text)+len(piece) > limits.NetconfSmallBytes {
		select {
		case f.large <- struct{}{}:
			m.large = f.large
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	m.text = append(m.text, piece...)
	return nil
}

func (f *framer) deadline() *time.Timer {
	return time.AfterFunc(f.patience, func() { f.abort(errSlow) })
}

// write sends a message that is not empty. A short one takes one packet.
func (f *framer) write(text []byte) error {
	deadline := f.deadline()
	defer deadline.Stop()
	frame, left := make([]byte, 0, min(len(text), chunkBytes)+len("\n#16384\n"+endOfMessage)), len(text)
	for piece := range slices.Chunk(text, chunkBytes) {
		end := endOfMessage
		if frame = frame[:0]; f.chunked {
			frame, end = append(strconv.AppendInt(append(frame, "\n#"...), int64(len(piece)), 10), '\n'), endOfChunks
		}
		if frame, left = append(frame, piece...), left-len(piece); left == 0 {
			frame = append(frame, end...)
		}
		if _, err := f.out.Write(frame); err != nil {
			return err
		}
		deadline.Reset(f.patience)
	}
	return nil
}
