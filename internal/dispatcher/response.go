package dispatcher

import (
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/routing/router"
)

var errBadResponse = errors.New("the worker closed the connection, or its answer is not valid HTTP")

// response is the worker's answer.
type response struct {
	parser fasthttp.ResponseHeader
	fields
	status int
	body   body
	// broken is set if the request could not be written in full.
	broken bool
}

// readResponse reads the final head, and passes on the interim ones before it.
func (s *session) readResponse(u *upstream) error {
	a := &s.response
	for range limits.ProxyInterim {
		if err := a.parser.Read(u.in); errors.Is(err, fasthttp.ErrTimeout) || errors.Is(err, os.ErrDeadlineExceeded) {
			return os.ErrDeadlineExceeded
		} else if err != nil {
			return errBadResponse // fasthttp's message quotes the answer, which must reach no log.
		}
		a.status = a.parser.StatusCode()
		a.reset()
		for name, value := range a.parser.All() {
			a.add(view(name), view(value))
		}
		a.dropNominated()
		switch switching := a.status == http.StatusSwitchingProtocols; {
		case a.status < http.StatusContinue || switching && !s.request.upgrading:
			return errBadResponse
		case a.status >= http.StatusOK || switching:
			return nil
		case s.request.http11 && (a.status != http.StatusContinue || s.request.expecting):
			s.out = append(a.appendHead(s.out[:0]), "\r\n"...)
			_ = s.write(s.out) // If the client has gone, the final answer finds out.
		}
	}
	return errBadResponse
}

// appendHead appends the status and the end-to-end fields.
func (a *response) appendHead(out []byte) []byte {
	out = append(strconv.AppendInt(append(out, "HTTP/1.1 "...), int64(a.status), 10), ' ')
	out = append(append(out, a.parser.StatusMessage()...), "\r\n"...)
	for i := range a.list {
		if f := &a.list[i]; f.class == endToEnd || f.class >= host || f.class == upgrade && a.status == http.StatusSwitchingProtocols {
			out = appendField(out, f.name, f.value)
		}
	}
	return out
}

// relay passes the response on, and reports whether the client's connection can take another request.
func (s *session) relay() bool {
	a, u, now := &s.response, s.worker.Load(), time.Now()
	u.backend.responses[min(a.status/100, 5)].Add(1)
	s.metrics.observe(now.Sub(s.started), s.route.Inherited != "")
	out := appendNumber(a.appendHead(s.out[:0]), router.WorkerHeader, int(s.route.Number))
	if a.status == http.StatusSwitchingProtocols {
		s.tunnel(u, append(out, "Connection: Upgrade\r\n\r\n"...))
		return false
	}

	length := a.parser.ContentLength()
	if length >= 0 && a.status != http.StatusNoContent {
		out = appendNumber(out, "Content-Length", length)
	}
	if s.request.Method == http.MethodHead || a.status == http.StatusNoContent || a.status == http.StatusNotModified {
		length = 0
	}
	asChunks := length < 0 && s.request.http11
	if asChunks {
		out = appendField(out, "Transfer-Encoding", "chunked")
	}
	keep := s.reusable() && (length >= 0 || asChunks)
	out = s.endHead(out, keep)

	a.body.start(u.in, length)
	whole, arrived := a.body.buffered()
	out = append(out, whole...)
	s.out = out
	complete := s.write(s.out) == nil
	if complete && !arrived {
		readErr, writeErr := a.body.copyTo(&s.link, asChunks)
		if complete, now = readErr == nil && writeErr == nil, time.Now(); readErr != nil {
			s.metrics.cutShort.Add(1)
		}
	}
	s.release(u, complete && length != untilClose && !a.broken && !a.parser.ConnectionClose(), now)
	return keep && complete
}

func (s *session) endHead(out []byte, keep bool) []byte {
	if !keep {
		out = appendField(out, "Connection", "close")
	} else if !s.request.http11 {
		out = appendField(out, "Connection", "keep-alive")
	}
	return append(out, "\r\n"...)
}

// release keeps the worker's connection for another request, if both directions ended cleanly.
func (s *session) release(u *upstream, clean bool, now time.Time) {
	if s.uploaded != nil && s.request.body.ended.Load() {
		// The last write is under way at most, unless the worker has stopped reading.
		stuck := time.AfterFunc(linger, func() { u.socket.Close() })
		err := <-s.uploaded
		clean, s.uploaded = stuck.Stop() && err == nil && clean, nil
	}
	if clean && s.uploaded == nil {
		s.worker.Store(nil)
		s.backends.put(u, now)
	} else {
		s.dropWorker()
	}
}

// tunnel joins the two connections for as long as both last.
func (s *session) tunnel(u *upstream, head []byte) {
	defer s.dropWorker()
	s.socket.limit(0)
	u.socket.limit(0)
	if s.write(head) != nil {
		return
	}
	pour := func(to, from *link) {
		if _, err := io.Copy(to.conn, from.in); err != nil {
			s.abort()
		}
		to.closeWrite()
	}
	ended := make(chan struct{}, 2)
	go func() { pour(&u.link, &s.link); ended <- struct{}{} }()
	go func() { pour(&s.link, &u.link); ended <- struct{}{} }()
	<-ended
	// One side has finished, so the other must not keep the worker in use for ever.
	defer time.AfterFunc(s.Timeout, s.abort).Stop()
	<-ended
}
