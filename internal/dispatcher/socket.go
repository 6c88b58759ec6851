package dispatcher

import (
	"bufio"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/muster-fleet/muster/internal/limits"
)

// socket is a connection whose reads and writes fail after a silence. Setting a deadline for each
// would cost a tenth of a request. So one that is soon due is left standing, and only a call that
// runs into it sets the real one.
type socket struct {
	net.Conn
	// silence is zero for no limit.
	silence time.Duration
	// sending suspends the limit on reads: a worker need not answer before it has the request.
	sending atomic.Bool
	// inHead puts all reads under one deadline, so that a head cannot be dripped in for ever.
	inHead, headDue bool
}

func (s *socket) soon() time.Time { return time.Now().Add(min(s.silence/4, time.Second)) }

func (s *socket) limit(silence time.Duration) {
	var deadline time.Time
	if s.silence = silence; silence > 0 {
		deadline = s.soon()
	}
	_ = s.SetDeadline(deadline) // If it is closed, the next call says so.
}

func (s *socket) Read(p []byte) (int, error) {
	if s.inHead && !s.headDue {
		s.headDue = true
		_ = s.SetReadDeadline(time.Now().Add(min(limits.Handshake, s.silence)))
	}
	n, err := s.Conn.Read(p)
	if err == nil || s.inHead {
		return n, err
	}
	for again := true; again && errors.Is(err, os.ErrDeadlineExceeded); {
		again = s.sending.Load()
		_ = s.SetReadDeadline(time.Now().Add(s.silence))
		n, err = s.Conn.Read(p)
		_ = s.SetReadDeadline(s.soon())
	}
	return n, err
}

func (s *socket) endHead() {
	if s.headDue {
		_ = s.SetReadDeadline(s.soon())
	}
	s.inHead, s.headDue = false, false
}

func (s *socket) Write(p []byte) (int, error) {
	n, err := s.Conn.Write(p)
	for more := 1; more > 0 && err != nil && errors.Is(err, os.ErrDeadlineExceeded); n += more {
		_ = s.SetWriteDeadline(time.Now().Add(s.silence))
		more, err = s.Conn.Write(p[n:])
		_ = s.SetWriteDeadline(s.soon())
	}
	return n, err
}

// link is one side of an exchange.
type link struct {
	socket socket
	// conn is the socket, or TLS over it.
	conn net.Conn
	in   *bufio.Reader
}

func (l *link) open(conn net.Conn, silence time.Duration, secure func(net.Conn) *tls.Conn) {
	l.socket.Conn, l.conn = conn, &l.socket
	l.socket.limit(silence)
	if secure != nil {
		l.conn = secure(l.conn)
	}
	l.in = bufio.NewReaderSize(l.conn, limits.ProxyHeaderBytes)
}

func (l *link) write(data []byte) error {
	_, err := l.conn.Write(data)
	return err
}

// closeWrite tells the other end that nothing more is coming.
func (l *link) closeWrite() {
	for _, layer := range []net.Conn{l.conn, l.socket.Conn} {
		if half, ok := layer.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
		}
	}
}
