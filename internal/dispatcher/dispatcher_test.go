package dispatcher_test

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster-fleet/muster/internal/dispatcher"
)

const ok = "HTTP/1.1 200 OK\nContent-Length: 0\n\n"

func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Fprintf(w, "%s:%s%s", r.Header.Get("Muster-Worker"), body, r.Trailer.Get("Sum"))
}

func TestHeads(t *testing.T) {
	const request = `PATCH //a/../b%2Fc;x?q=%zz&&q=a+b HTTP/1.1
host: shop.example
Connection: keep-alive, X-Hop, Content-Length
x-hop: 1
Keep-Alive: 5
Proxy-Authorization: secret
TE: gzip, trailers
Upgrade: h2c
x-lower: a
Cookie: a=1
Cookie: b=2
x-lower: b
MUSTER-INHERITED: forged
Muster_Worker: 9
X_Forwarded_For: 192.0.2.8
X-Forwarded-For: 192.0.2.9
X-Forwarded-Proto: https
Forwarded: for=192.0.2.9
Content-Length: 0

`
	const opening = "PATCH //a/../b%2Fc;x?q=%zz&&q=a+b HTTP/1.1\nHost: shop.example\nx-lower: a\nCookie: a=1\nCookie: b=2\nx-lower: b\n"
	const end = "TE: trailers\nMuster-Worker: 1\nContent-Length: 0\n\n"
	for trusted, forwarding := range map[string]string{
		"192.0.2.0/24": "X-Forwarded-For: 127.0.0.1\nX-Forwarded-Host: shop.example\nX-Forwarded-Proto: http\n",
		"127.0.0.0/8":  "X-Forwarded-Proto: https\nForwarded: for=192.0.2.9\nX-Forwarded-For: 192.0.2.9, 127.0.0.1\nX-Forwarded-Host: shop.example\n",
	} {
		p := start(t, setup{Config: dispatcher.Config{Trusted: []netip.Prefix{netip.MustParsePrefix(trusted)}}}, rawWorker(t, func(w *wire, head string) {
			equal(t, head, opening+forwarding+end)
			w.send("HTTP/1.1 299 Fine\nSet-Cookie: a=1\nSet-Cookie: a=2\nConnection: x-hop\nX-Hop: 1\nKeep-Alive: 5\nMuster-Delivery: never-sent\nx-own: 1\nContent-Length: 2\n\nhi")
		}))
		p.dial().send(request).expect("HTTP/1.1 299 Fine\nSet-Cookie: a=1\nSet-Cookie: a=2\nx-own: 1\nMuster-Worker: 1\nContent-Length: 2\n\nhi")
	}
}

func TestAmbiguousRequestsReachNoWorker(t *testing.T) {
	p := start(t, setup{}, rawWorker(t, func(w *wire, head string) {
		t.Errorf("the worker got:\n%s", head)
		w.send(ok)
	}))
	const post = "POST / HTTP/1.1\nHost: a\n"
	for request, status := range map[string]int{
		post + "Content-Length: 5\nTransfer-Encoding: chunked\n\n0\n\n":          400,
		post + "Transfer-Encoding: chunked\nContent-Length: 5\n\n0\n\n":          400,
		post + "Content-Length: 1\nContent-Length: 2\n\nab":                      400,
		post + "Content-Length: +1\n\na":                                         400,
		post + "Content-Length: 1, 1\n\na":                                       400,
		post + "Transfer-Encoding: identity\n\n":                                 400,
		post + "Transfer-Encoding: gzip, chunked\n\n0\n\n":                       400,
		post + "Transfer-Encoding: chunked\nTransfer-Encoding: chunked\n\n0\n\n": 400,
		post + "Transfer-Encoding : chunked\n\n0\n\n":                            400,
		post + "X: a\n Transfer-Encoding: chunked\n\n":                           400,
		post + "X: a\vY: b\n\n":                                                  400,
		post + "X: a\rY: b\n\n":                                                  400,
		post + "Bad Name: a\n\n":                                                 400,
		post + "Host: b\n\n":                                                     400,
		"POST / HTTP/1.0\nTransfer-Encoding: chunked\n\n0\n\n":                   400,
		"GET / HTTP/1.1\n\n":                                                     400,
		"GET /a\tb HTTP/1.1\nHost: a\n\n":                                        400,
		"GET / HTTP/2.0\nHost: a\n\n":                                            505,
		"CONNECT a:1 HTTP/1.1\nHost: a\n\n":                                      405,
		post + "X: " + strings.Repeat("a", 40<<10) + "\n\n":                      431,
	} {
		w := p.dial().send(request + "GET /smuggled HTTP/1.1\nHost: a\n\n")
		if got := w.answer(); got != fmt.Sprint(status, " bad_request never-sent") {
			t.Errorf("%.100q got %s", request, got)
		}
		w.expectEnd()
	}
}

func TestBodiesOnOneConnection(t *testing.T) {
	for _, from := range []string{"query:txn", "json:txn"} {
		w := start(t, setup{from: from}, worker(t, echo), worker(t, echo)).dial()
		const head = "POST http://shop.example?txn=2 HTTP/1.1\nHost: a\n"
		w.send(head + "Content-Length: 9\n\n{\"txn\":2}" + head + "Transfer-Encoding: chunked\nTrailer: Sum\n\n4;ext\n{\"tx\n5\nn\":2}\n0\nSum: 7\nMuster-Worker: 9\n\n")
		equal(t, w.answer(), `200 2:{"txn":2}`)
		equal(t, w.answer(), `200 2:{"txn":2}7`)
		w.send(head + "Expect: 100-Continue\nContent-Length: 9\n\n").expect("HTTP/1.1 100 Continue\n\n")
		equal(t, w.send(`{"txn":2}`).answer(), `200 2:{"txn":2}`)
		if got := w.send(head + "Transfer-Encoding: chunked\n\n1\n{\nzz\n").answer(); !strings.HasPrefix(got, "400 bad_request") {
			t.Errorf("a broken chunk got %s", got)
		}
		w.expectEnd()
	}
}

func TestResponseFraming(t *testing.T) {
	for _, test := range []struct {
		request, response, want string
		closes                  bool
	}{
		{"HEAD / HTTP/1.1", "200 OK\nContent-Length: 5\n\n", "200 OK\nMuster-Worker: 1\nContent-Length: 5\n\n", false},
		{"GET / HTTP/1.1", "204 No Content\n\n", "204 No Content\nMuster-Worker: 1\n\n", false},
		{"GET / HTTP/1.1", "304 Same\nContent-Length: 5\n\n", "304 Same\nMuster-Worker: 1\nContent-Length: 5\n\n", false},
		{"GET / HTTP/1.1", "103 Early\nLink: a\n\n" + ok, "103 Early\nLink: a\n\nHTTP/1.1 200 OK\nMuster-Worker: 1\nContent-Length: 0\n\n", false},
		{"GET / HTTP/1.1", "200 OK\nTransfer-Encoding: chunked\n\n2\nhi\n0\nSum: 7\n\n", "200 OK\nMuster-Worker: 1\nTransfer-Encoding: chunked\n\n2\nhi\n0\nSum: 7\n\n", false},
		{"GET / HTTP/1.1", "200 OK\n\nhi.", "200 OK\nMuster-Worker: 1\nTransfer-Encoding: chunked\n\n2\nhi\n0\n\n", false},
		{"GET / HTTP/1.0", "200 OK\nTransfer-Encoding: chunked\n\n2\nhi\n0\n\n", "200 OK\nMuster-Worker: 1\nConnection: close\n\nhi", true},
		// A body that is cut short must look it.
		{"GET / HTTP/1.1", "200 OK\nTransfer-Encoding: chunked\n\n2\nhi\n.", "200 OK\nMuster-Worker: 1\nTransfer-Encoding: chunked\n\n2\nhi\n", true},
		{"GET / HTTP/1.1", "200 OK\nContent-Length: 5\n\nhi.", "200 OK\nMuster-Worker: 1\nContent-Length: 5\n\nhi", true},
	} {
		w := start(t, setup{}, rawWorker(t, func(w *wire, head string) {
			if response, hangUp := strings.CutSuffix(test.response, "."); strings.HasPrefix(head, "POST /next") {
				w.send(ok)
			} else if w.send("HTTP/1.1 " + response); hangUp {
				w.Close()
			}
		})).dial()
		if w.send(test.request + "\nHost: a\n\n").expect("HTTP/1.1 " + test.want); test.closes {
			w.expectEnd()
		} else {
			equal(t, w.send("POST /next HTTP/1.1\nHost: a\n\n").answer(), "200 ")
		}
	}
}

func TestBothDirectionsStream(t *testing.T) {
	w := start(t, setup{}, rawWorker(t, func(w *wire, _ string) {
		w.send("HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n")
		_, _ = io.Copy(w, w.in)
	})).dial()
	w.send("POST / HTTP/1.1\nHost: a\nTransfer-Encoding: chunked\n\n").head()
	for _, chunk := range []string{"1\na\n", "2\nbc\n", "0\n\n"} {
		w.send(chunk).expect(chunk)
	}
}

func TestWorkerRefusesBeforeTheBody(t *testing.T) {
	p := start(t, setup{}, worker(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	for _, rest := range []string{"Expect: 100-continue\n\n", "\nsome"} {
		w := p.dial().send("PUT / HTTP/1.1\nHost: a\nContent-Length: 900000000\n" + rest)
		equal(t, w.answer(), "403 ")
		w.expectEnd()
	}
}

func TestLargeBodiesTakeLittleMemory(t *testing.T) {
	const size = 64 << 20
	content := func() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }
	digest := func(r io.Reader) string {
		sum := sha256.New()
		_, err := io.Copy(sum, r)
		return fmt.Sprintf("%x %v", sum.Sum(nil), err)
	}
	want := digest(content())
	p := start(t, setup{from: "json:txn"}, worker(t, func(w http.ResponseWriter, r *http.Request) {
		equal(t, digest(r.Body), want)
		_, _ = io.Copy(w, content())
	}))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	response, err := http.Post("http://"+p.address, "", content())
	must(t, err)
	defer http.DefaultClient.CloseIdleConnections()
	defer response.Body.Close()
	equal(t, digest(response.Body), want)
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > size/8 {
		t.Errorf("allocated %d bytes", after.TotalAlloc-before.TotalAlloc)
	}
}

func TestWebSocket(t *testing.T) {
	w := start(t, setup{}, rawWorker(t, func(w *wire, head string) {
		if !strings.Contains(head, "\nUpgrade: websocket\n") || !strings.Contains(head, "\nConnection: Upgrade\n") {
			t.Errorf("the worker got:\n%s", head)
		}
		w.send("HTTP/1.1 101 Switching\nUpgrade: websocket\nConnection: upgrade\n\nfirst")
		_, _ = io.Copy(w, w.in)
		w.send("last")
	})).dial()
	w.send("GET / HTTP/1.1\nHost: a\nConnection: keep-alive, Upgrade\nUpgrade: websocket\n\n")
	w.expect("HTTP/1.1 101 Switching\nUpgrade: websocket\nMuster-Worker: 1\nConnection: Upgrade\n\nfirst")
	w.send("ping").expect("ping")
	must(t, w.Conn.(*net.TCPConn).CloseWrite())
	w.expect("last")
	w.expectEnd()
}

func TestOnlyIdempotentRequestsAreReplayed(t *testing.T) {
	for method, want := range map[string]string{"PUT": "200 ", "POST": "502 worker_failed may-have-run"} {
		var seen atomic.Int32
		w := start(t, setup{}, rawWorker(t, func(w *wire, _ string) {
			if w.expect("body"); seen.Add(1) == 1 {
				w.Close()
			}
			w.send(ok)
		})).dial()
		equal(t, w.send(method+" / HTTP/1.1\nHost: a\nContent-Length: 4\n\nbody").answer(), want)
		equal(t, seen.Load() == 2, method == "PUT")
	}
}

func TestNothingIsSentToAWorkerThatHungUp(t *testing.T) {
	idle := make(chan *wire, 1)
	w := start(t, setup{}, rawWorker(t, func(w *wire, _ string) { idle <- w.send(ok) })).dial()
	for range 20 {
		equal(t, w.send("POST / HTTP/1.1\nHost: a\n\n").answer(), "200 ")
		(<-idle).Close()
	}
}

func TestFailuresSayWhetherTheRequestWasSent(t *testing.T) {
	gone := httptest.NewServer(nil)
	gone.Close()
	silent := rawWorker(t, func(*wire, string) {})
	post := func(p *proxy, txn string) string {
		return p.dial().send("POST / HTTP/1.1\nHost: a\nX-Txn: " + txn + "\n\n").answer()
	}
	p := start(t, setup{strict: true}, gone.Listener.Addr().String(), worker(t, echo))
	equal(t, post(p, "1"), "503 worker_unreachable never-sent")
	equal(t, post(p, "9"), "503 worker_unhealthy never-sent")
	equal(t, post(p, "")+post(p, ""), "200 2:200 2:")
	equal(t, post(start(t, setup{}, silent), "9"), "503 pins_full never-sent")
	equal(t, post(start(t, setup{Config: dispatcher.Config{Timeout: time.Second}}, silent), "1"), "504 worker_timeout may-have-run")

	metrics := httptest.NewRecorder()
	p.Admin().ServeHTTP(metrics, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for _, line := range []string{`responses_total{pool="p",worker="2",status="2xx"} 2`, `errors_total{pool="p",error="worker_unhealthy"} 1`, `latency_seconds_count{pool="p"} 2`} {
		if !strings.Contains(metrics.Body.String(), "\nmuster_dispatch_"+line+"\n") {
			t.Errorf("no %s in:\n%s", line, metrics.Body)
		}
	}
}

func TestTLSOnBothSides(t *testing.T) {
	secure := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("X-Forwarded-Proto")) }))
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	defer secure.Close()
	trusting := secure.Client().Transport.(*http.Transport).TLSClientConfig
	for want, config := range map[string]*tls.Config{"200 https": trusting, "503 worker_unreachable never-sent": {}} {
		w := start(t, setup{Config: dispatcher.Config{TLS: secure.TLS}, workerTLS: config}, secure.Listener.Addr().String()).dial()
		w.Conn = tls.Client(w.Conn, &tls.Config{RootCAs: trusting.RootCAs, ServerName: "127.0.0.1"})
		w.in.Reset(w.Conn)
		for range 2 {
			equal(t, w.send("POST / HTTP/1.1\nHost: a\n\n").answer(), want)
		}
	}
}

func TestStopFinishesRequestsInProgress(t *testing.T) {
	arrived := make(chan *wire)
	p := start(t, setup{}, rawWorker(t, func(w *wire, _ string) { arrived <- w }))
	resting, waiting := p.dial(), p.dial().send("POST / HTTP/1.1\nHost: a\n\n")
	slow := <-arrived
	p.stop()
	resting.expectEnd()
	ready := httptest.NewRecorder()
	p.Admin().ServeHTTP(ready, httptest.NewRequest(http.MethodGet, "/readyz", nil))
	equal(t, ready.Code, http.StatusServiceUnavailable)
	slow.send(ok)
	waiting.expect("HTTP/1.1 200 OK\nMuster-Worker: 1\nContent-Length: 0\nConnection: close\n\n")
	waiting.expectEnd()
	<-p.stopped
}

func TestARequestDoesNotAllocate(t *testing.T) {
	request, response := []byte("POST /a?b HTTP/1.1\r\nHost: a\r\nX-Txn: 1\r\nContent-Length: 2\r\n\r\nhi"), []byte("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi")
	w := start(t, setup{}, rawWorker(t, func(w *wire, _ string) {
		for buffer, err := make([]byte, 1024), error(nil); err == nil; _, err = w.Read(buffer) {
			_, _ = w.Write(response)
		}
	})).dial()
	buffer := make([]byte, 1024)
	equal(t, testing.AllocsPerRun(2000, func() {
		_, _ = w.Write(request)
		if n, _ := w.Read(buffer); !bytes.HasSuffix(buffer[:n], []byte("\r\n\r\nhi")) {
			t.Fatalf("got %q", buffer[:n])
		}
	}), 0)
}
