package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/routing"
	"github.com/muster-fleet/muster/internal/routing/router"
)

// Transport returns a RoundTripper that does what `muster dispatch` does, with no hop: it finds the
// codes in each request, and sends it to their worker, whatever host its URL names. base is an
// *http.Transport or wraps one; nil stands for a new one.
func (r *Router) Transport(base http.RoundTripper) http.RoundTripper {
	if base == nil {
		base = &http.Transport{
			DialContext: (&net.Dialer{Timeout: limits.ProxyDial}).DialContext, TLSClientConfig: r.live.TLS(), TLSHandshakeTimeout: limits.ProxyDial,
			MaxIdleConnsPerHost: limits.ProxyIdleConnections, IdleConnTimeout: limits.ProxyWorkerIdle,
		}
	}
	return transport{r.live, base}
}

type transport struct {
	live *router.Router
	base http.RoundTripper
}

// trip is one request on its way.
type trip struct {
	transport
	flight  routing.Flight
	request *http.Request
	// held is the start of the body, and rest what has not been read; nil if that is nothing.
	held     []byte
	rest     io.Reader
	response *http.Response
}

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	p := &trip{transport: t, request: request}
	end := sync.OnceFunc(func() {
		t.live.End(&p.flight)
		if request.Body != nil {
			request.Body.Close()
		}
	})
	err := p.findCodes()
	if err == nil {
		err = t.live.Deliver(request.Context(), &p.flight, p)
	}
	if err != nil {
		end()
		return nil, err
	}
	body := endingBody{p.response.Body, end}
	if tunnel, ok := p.response.Body.(io.Writer); ok {
		p.response.Body = endingTunnel{body, tunnel}
	} else {
		p.response.Body = body
	}
	p.response.Request = request
	return p.response, nil
}

func (p *trip) findCodes() (err error) {
	layout := p.live.Layout()
	seen := routing.Request{Method: cmp.Or(p.request.Method, http.MethodGet), Path: p.request.URL.EscapedPath(), Query: p.request.URL.RawQuery, Header: fields(p.request.Header)}
	if body := p.request.Body; body != nil && body != http.NoBody {
		small := p.request.ContentLength > 0 && p.request.ContentLength <= limits.ProxyReplayBytes
		if p.held, err = layout.ReadBody(&seen, body, nil, small); err != nil {
			return fmt.Errorf("read the request's body: %w", err)
		}
		if seen.Cut {
			p.rest = body
		}
	}
	return layout.Find(&p.flight.Codes, &seen)
}

func (p *trip) Replayable() bool {
	return p.rest == nil && router.Idempotent(cmp.Or(p.request.Method, http.MethodGet))
}

func (p *trip) Send(ctx context.Context, to routing.Route) (err error) {
	for {
		// Nothing is sent, and none of the body is read, before there is a connection.
		var connecting, connected, discarded atomic.Bool
		traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
			GetConn: func(string) { connecting.Store(true) },
			GotConn: func(got httptrace.GotConnInfo) {
				if got.WasIdle && p.rest == nil && hungUp(got.Conn) {
					discarded.Store(true)
				} else {
					connected.Store(true)
				}
			},
		})
		p.response, err = p.base.RoundTrip(p.outgoing(traced, to)) //nolint:bodyclose // RoundTrip returns it.
		if err == nil || connected.Load() || !connecting.Load() {
			return err
		} else if !discarded.Load() {
			return fmt.Errorf("%w: %w", router.ErrUnreachable, err)
		}
	}
}

// hungUp closes an idle connection whose worker has gone, which net/http may not have noticed yet.
func hungUp(conn net.Conn) bool {
	if secure, ok := conn.(*tls.Conn); ok && secure.ConnectionState().NegotiatedProtocol != "h2" {
		conn = secure.NetConn()
	}
	plain, ok := conn.(*net.TCPConn)
	if !ok || router.QuietCheck(plain)() {
		return false
	}
	plain.Close()
	return true
}

func (p *trip) outgoing(ctx context.Context, to routing.Route) *http.Request {
	out := p.request.Clone(ctx)
	out.Host = cmp.Or(out.Host, out.URL.Host)
	out.URL.Scheme, out.URL.Host = p.live.Scheme(), to.Address
	if out.Header == nil {
		out.Header = http.Header{}
	}
	maps.DeleteFunc(out.Header, func(name string, _ []string) bool { return router.Reserved(name) })
	out.Header.Set(WorkerHeader, strconv.FormatUint(uint64(to.Number), 10))
	if to.Inherited != "" {
		out.Header.Set(InheritedHeader, to.Inherited)
	}
	out.Body, out.GetBody, out.Trailer = nil, nil, p.request.Trailer
	if p.rest != nil {
		out.Body = io.NopCloser(io.MultiReader(bytes.NewReader(p.held), p.rest))
	} else if len(p.held) > 0 {
		out.Body = io.NopCloser(bytes.NewReader(p.held))
	}
	return out
}

type fields http.Header

func (f fields) Field(name string, n int) (string, bool) {
	if values := f[textproto.CanonicalMIMEHeaderKey(name)]; n < len(values) {
		return values[n], true
	}
	return "", false
}

// endingBody keeps the request's codes in use until the response has been read or closed.
type endingBody struct {
	io.ReadCloser
	end func()
}

func (b endingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.end()
	}
	return n, err
}

func (b endingBody) Close() error {
	defer b.end()
	return b.ReadCloser.Close()
}

// endingTunnel is the body of a 101 response.
type endingTunnel struct {
	endingBody
	io.Writer
}
