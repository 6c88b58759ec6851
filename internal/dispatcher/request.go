package dispatcher

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"

	"github.com/valyala/fasthttp"

	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/routing"
	"github.com/muster-fleet/muster/internal/routing/router"
)

// request is the one that a session is serving.
type request struct {
	parser fasthttp.RequestHeader
	fields
	routing.Request
	target, host string
	// length is that of the body, or chunked.
	length int
	// upgrading is set if the client asks for a tunnel, and expecting while it waits for a 100.
	http11, upgrading, expecting bool

	body body
	// held is the part of the body that has been read, in buffer or in the connection's own.
	held, buffer []byte
}

// errGone means that there is nobody to answer.
var errGone = errors.New("the client has gone")

// readHead reads and checks the head of the next request.
func (s *session) readHead() error {
	r := &s.request
	s.socket.inHead = true
	err := r.parser.Read(s.in)
	s.socket.endHead()
	if err != nil {
		return headError(err)
	}
	r.Method, r.target, r.host, r.http11 = view(r.parser.Method()), view(r.parser.RequestURI()), view(r.parser.Host()), r.parser.IsHTTP11()
	if !r.http11 && view(r.parser.Protocol()) != "HTTP/1.0" {
		return refusal(http.StatusHTTPVersionNotSupported, "only HTTP/1.1 and HTTP/1.0 are served")
	}
	if err := r.splitFields(); err != nil {
		return err
	}
	if err := r.splitTarget(); err != nil {
		return err
	}
	r.length = r.parser.ContentLength()
	switch {
	case r.has(transferEncoding) && (r.length != chunked || r.has(contentLength)):
		return refusal(http.StatusBadRequest, "the length of the body is ambiguous; send either Content-Length or Transfer-Encoding: chunked")
	case r.length == untilClose:
		r.length = 0
	}
	r.expecting = r.http11 && r.length != 0 && r.lists(expect, "100-continue")
	// HTTP/2 inside a tunnel would carry requests past routing and past the check of their headers.
	r.upgrading = r.http11 && r.length == 0 && r.has(upgrade) && r.lists(connection, "upgrade") && !r.lists(upgrade, "h2c") && !r.lists(upgrade, "h2")
	r.body.start(s.in, r.length)
	return nil
}

// headError never passes on fasthttp's message, which quotes the request.
func headError(err error) error {
	_, tooLarge := errors.AsType[*fasthttp.ErrSmallBuffer](err)
	_, network := errors.AsType[net.Error](err)
	switch {
	case tooLarge:
		return refusal(http.StatusRequestHeaderFieldsTooLarge, "the head of the request is above the limit of %d KiB", limits.ProxyHeaderBytes>>10)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return refusal(http.StatusRequestTimeout, "the head of the request took too long")
	case network || errors.Is(err, io.EOF):
		return errGone
	default:
		return refusal(http.StatusBadRequest, "the head of the request is malformed, or the length of its body is ambiguous")
	}
}

// splitFields lists the fields as they were sent. It refuses the forms that fasthttp tolerates and
// that another parser could read differently.
func (r *request) splitFields() error {
	r.reset()
	for rest := view(r.parser.RawHeaders()); rest != "" && rest != "\r\n"; {
		line, after, _ := strings.Cut(rest, "\n")
		line, proper := strings.CutSuffix(line, "\r")
		name, value, named := strings.Cut(line, ":")
		if !proper || !named || name == "" || name[0] == '\t' || strings.IndexByte(name, ' ') >= 0 {
			return refusal(http.StatusBadRequest, "each header must be one line, NAME: VALUE, that ends in CRLF")
		}
		r.add(name, strings.TrimSpace(value))
		rest = after
	}
	r.dropNominated()
	return nil
}

func (r *request) splitTarget() error {
	for i := range len(r.target) {
		if r.target[i] <= ' ' || r.target[i] == 0x7f {
			return refusal(http.StatusBadRequest, "the target of the request has a control character")
		}
	}
	if r.Method == http.MethodConnect {
		return refusal(http.StatusMethodNotAllowed, "CONNECT is not served")
	}
	if r.target[0] != '/' && r.target != "*" {
		// The absolute form, whose authority stands for Host.
		_, rest, absolute := strings.Cut(r.target, "://")
		end := strings.IndexAny(rest+"/", "/?")
		if r.host, r.target = rest[:end], "/"+strings.TrimPrefix(rest[end:], "/"); !absolute || r.host == "" || strings.Contains(r.host, "@") {
			return refusal(http.StatusBadRequest, "the target of the request is neither a path nor a URL")
		}
	}
	r.Path, r.Query, _ = strings.Cut(r.target, "?")
	return nil
}

// findCodes reads as much of the body as routing needs, or all of a small one.
func (s *session) findCodes() (err error) {
	r, layout := &s.request, s.router.Layout()
	if whole, arrived := r.body.buffered(); arrived {
		r.held, r.Body, r.Cut, r.expecting = whole, view(whole), false, false
		return layout.Find(&s.flight.Codes, &r.Request)
	}
	if r.expecting && layout.ReadsBodies() {
		// There is no worker to ask before the body has been seen.
		if r.expecting = false; s.write([]byte("HTTP/1.1 100 Continue\r\n\r\n")) != nil {
			return errGone
		}
	}
	small := !r.expecting && r.length > 0 && r.length <= limits.ProxyReplayBytes
	if r.buffer, err = layout.ReadBody(&r.Request, &r.body, r.buffer, small); err != nil {
		return errBadBody
	}
	r.held = r.buffer
	return layout.Find(&s.flight.Codes, &r.Request)
}

// appendRequest appends what the worker gets, as far as it has been read.
func (s *session) appendRequest(out []byte, to routing.Route) []byte {
	r := &s.request
	out = append(append(append(append(out, r.Method...), ' '), r.target...), " HTTP/1.1\r\n"...)
	if r.host == "" {
		out = appendField(out, "Host", to.Address)
	} else {
		out = appendField(out, "Host", r.host)
	}
	for i := range r.list {
		f := &r.list[i]
		if f.class == endToEnd || f.class > forwardedFor && s.trusted || f.class == upgrade && r.upgrading || f.class == expect && r.expecting {
			out = appendField(out, f.name, f.value)
		}
	}
	out = s.appendForwarding(out)
	if r.upgrading {
		out = appendField(out, "Connection", "Upgrade")
	}
	if r.lists(te, "trailers") {
		out = appendField(out, "TE", "trailers")
	}
	if out = appendNumber(out, router.WorkerHeader, int(to.Number)); to.Inherited != "" {
		out = appendField(out, router.InheritedHeader, to.Inherited)
	}
	if r.length == chunked {
		out = appendField(out, "Transfer-Encoding", "chunked")
	} else if r.has(contentLength) {
		out = appendNumber(out, "Content-Length", r.length)
	}
	return r.body.frame(append(out, "\r\n"...), r.held, r.length == chunked, !r.Cut)
}

func (s *session) appendForwarding(out []byte) []byte {
	r := &s.request
	out = append(out, "X-Forwarded-For: "...)
	for i := 0; s.trusted && i < len(r.list); i++ {
		if r.list[i].class == forwardedFor {
			out = append(append(out, r.list[i].value...), ", "...)
		}
	}
	out = append(append(out, s.peer...), "\r\n"...)
	if r.host != "" && (!s.trusted || !r.has(forwardedHost)) {
		out = appendField(out, "X-Forwarded-Host", r.host)
	}
	if !s.trusted || !r.has(forwardedProto) {
		out = appendField(out, "X-Forwarded-Proto", s.scheme)
	}
	return out
}
