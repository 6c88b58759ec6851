// Package wire carries requests and replies between servers, one exchange at a
// time on each of a few pooled connections.
//
// A frame is a kind byte, a 4-byte big-endian length and a body. A reply is of
// kind 0, or of kind 1 with an error's text as its body.
package wire

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"
)

// Kind tells a server how to read a request.
type Kind byte

const (
	kindReply Kind = iota
	kindError
	// FirstKind is the lowest kind that a request may have.
	FirstKind
)

const (
	headerBytes = 5
	// maxBodyBytes is above the largest log entry together with a full batch.
	maxBodyBytes = 16 << 20
	// keptBufferBytes is the largest write buffer that a connection holds on to.
	keptBufferBytes = 128 << 10
	// slowestRate, in bytes a second, is the least expected of a working link.
	slowestRate = 256 << 10
)

// ErrRemote marks an error that the peer sent as its reply.
var ErrRemote = errors.New("peer refused")

// Conn is one end of a connection.
type Conn struct {
	conn   net.Conn
	reader *bufio.Reader
	buffer []byte
	// overdue means that time ran out before a frame began, which can still be read.
	overdue bool
}

func newConn(conn net.Conn) *Conn { return &Conn{conn: conn, reader: bufio.NewReader(conn)} }

// Send writes one frame, whose body is what encode appends. The frame and its
// reply get timeout, plus time for the size of the body; zero is no limit.
func (c *Conn) Send(kind Kind, timeout time.Duration, encode func([]byte) []byte) error {
	frame := encode(append(c.buffer[:0], byte(kind), 0, 0, 0, 0))
	binary.BigEndian.PutUint32(frame[1:], uint32(len(frame)-headerBytes))
	if cap(frame) <= keptBufferBytes {
		c.buffer = frame
	}
	if timeout > 0 {
		timeout += time.Duration(len(frame)) * time.Second / slowestRate
		if err := c.conn.SetDeadline(time.Now().Add(timeout)); err != nil {
			return err
		}
	}
	_, err := c.conn.Write(frame)
	return err
}

func (c *Conn) receive() (Kind, []byte, error) {
	header, err := c.reader.Peek(headerBytes)
	if c.overdue = errors.Is(err, os.ErrDeadlineExceeded); err != nil {
		return 0, nil, err
	}
	kind, size := Kind(header[0]), binary.BigEndian.Uint32(header[1:])
	if size > maxBodyBytes {
		return 0, nil, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, maxBodyBytes)
	}
	frame := make([]byte, headerBytes+size)
	_, err = io.ReadFull(c.reader, frame)
	return kind, frame[headerBytes:], err
}

// Reply reads the answer to what was sent.
func (c *Conn) Reply() ([]byte, error) {
	kind, body, err := c.receive()
	if err == nil && kind != kindReply {
		return nil, fmt.Errorf("%w: %s", ErrRemote, body)
	}
	return body, err
}

// Stream is the connection without framing, for bulk that follows a request.
// It fails after idle without progress.
func (c *Conn) Stream(idle time.Duration) io.ReadWriter { return stream{c, idle} }

// Extend gives the exchange timeout from now; zero is no limit.
func (c *Conn) Extend(timeout time.Duration) error {
	if timeout == 0 {
		return c.conn.SetDeadline(time.Time{})
	}
	return c.conn.SetDeadline(time.Now().Add(timeout))
}

type stream struct {
	*Conn
	idle time.Duration
}

func (s stream) Read(p []byte) (int, error) {
	if err := s.Extend(s.idle); err != nil {
		return 0, err
	}
	return s.reader.Read(p)
}

func (s stream) Write(p []byte) (int, error) {
	if err := s.Extend(s.idle); err != nil {
		return 0, err
	}
	return s.conn.Write(p)
}
