package dispatcher_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/dispatcher"
	"github.com/muster-fleet/muster/internal/routing"
	"github.com/muster-fleet/muster/internal/routing/router"
)

const patience = time.Minute

// still is a cluster whose one pool never changes, and has no room for a pin.
type still struct {
	api.RoutersClient
	layout *api.PoolLayout
}

func (s still) FollowPool(ctx context.Context, request *api.FollowPoolRequest, _ ...grpc.CallOption) (*api.PoolUpdate, error) {
	if request.After > 0 {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return &api.PoolUpdate{Revision: 1, Settled: 1, Complete: true, Layout: s.layout}, nil
}

func (still) ReportUse(context.Context, *api.RouterReport, ...grpc.CallOption) (*api.RouterLease, error) {
	return &api.RouterLease{Time: 1, Revision: 1}, nil
}

func (still) PinCode(context.Context, *api.PinClaim, ...grpc.CallOption) (*api.PoolRevision, error) {
	return nil, api.Errorf(api.Error_too_large, "full")
}

type setup struct {
	dispatcher.Config
	// from is where the pool's code is; its last digit is the worker, from 1.
	from      string
	strict    bool
	workerTLS *tls.Config
}

type proxy struct {
	*dispatcher.Proxy
	t       testing.TB
	address string
	// stop begins the drain, and stopped is closed at its end.
	stop    func()
	stopped chan struct{}
}

func start(t testing.TB, s setup, workers ...string) *proxy {
	if s.from == "" {
		s.from = "header:X-Txn"
	}
	layout := &api.PoolLayout{Salts: []uint64{0}, Spec: &api.PoolSpec{Name: "p", Codes: []*api.PoolCode{
		{Name: "txn", From: []string{s.from}, Issuer: api.PoolCode_worker, Number: &api.CodeNumber{LastDigits: 1}},
	}}}
	if routing.Prepare(layout.Spec); s.strict {
		layout.Spec.OnFailure = api.PoolSpec_strict
	}
	for i, address := range workers {
		layout.Workers = append(layout.Workers, &api.LayoutWorker{Number: uint32(i + 1), Address: address})
	}
	live, err := router.Start(t.Context(), still{layout: layout}, router.Config{Pool: "p", TLS: s.workerTLS})
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	if s.Log, s.DrainTimeout = hclog.NewNullLogger(), patience; s.Timeout == 0 {
		s.Timeout = patience
	}
	ctx, stop := context.WithCancel(t.Context())
	p := &proxy{Proxy: dispatcher.New(live, s.Config), t: t, address: listener.Addr().String(), stop: stop, stopped: make(chan struct{})}
	go func() {
		defer close(p.stopped)
		p.Serve(ctx, listener)
	}()
	t.Cleanup(func() {
		<-p.stopped
		must(t, live.Close())
	})
	return p
}

func worker(t testing.TB, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// rawWorker calls serve with the head of each request, as it was sent.
func rawWorker(t testing.TB, serve func(w *wire, head string)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				w := &wire{Conn: conn, t: t, in: bufio.NewReader(conn)}
				for head := w.head(); head != ""; head = w.head() {
					serve(w, head)
				}
			}()
		}
	}()
	return listener.Addr().String()
}

// wire is a connection on which \n is written and read as CRLF, and \v as a bare LF.
type wire struct {
	net.Conn
	t  testing.TB
	in *bufio.Reader
}

func (p *proxy) dial() *wire {
	conn, err := net.Dial("tcp", p.address)
	must(p.t, err)
	must(p.t, conn.SetDeadline(time.Now().Add(patience)))
	p.t.Cleanup(func() { conn.Close() })
	return &wire{Conn: conn, t: p.t, in: bufio.NewReader(conn)}
}

func (w *wire) send(text string) *wire {
	_, _ = io.WriteString(w, strings.NewReplacer("\n", "\r\n", "\v", "\n").Replace(text))
	return w
}

// head reads up to an empty line; nothing at the end of the connection.
func (w *wire) head() (head string) {
	for !strings.HasSuffix(head, "\n\n") {
		line, err := w.in.ReadString('\n')
		if err != nil {
			return ""
		}
		head += strings.TrimSuffix(line, "\r\n") + "\n"
	}
	return head
}

func (w *wire) expect(want string) {
	w.t.Helper()
	got := make([]byte, len(want)+strings.Count(want, "\n"))
	n, _ := io.ReadFull(w.in, got)
	equal(w.t, strings.ReplaceAll(string(got[:n]), "\r\n", "\n"), want)
}

func (w *wire) expectEnd() {
	w.t.Helper()
	rest, err := io.ReadAll(w.in)
	if len(rest) > 0 || err != nil {
		w.t.Errorf("the connection went on with %q, %v", rest, err)
	}
}

// answer is a response's status, Muster's verdict on it if any, and otherwise its body.
func (w *wire) answer() string {
	w.t.Helper()
	response, err := http.ReadResponse(w.in, nil)
	must(w.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(w.t, err)
	if code := response.Header.Get("Muster-Error"); code != "" {
		return response.Status[:4] + code + " " + response.Header.Get("Muster-Delivery")
	}
	return response.Status[:4] + string(body)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got:\n%.2000v\nwant:\n%.2000v", got, want)
	}
}
