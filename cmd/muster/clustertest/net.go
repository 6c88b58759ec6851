package clustertest

import (
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/muster-fleet/muster/cmd/muster/devcluster"
	"github.com/muster-fleet/muster/internal/pki"
)

// FreeAddress returns a loopback address that is the test's own until it ends.
func FreeAddress(t testing.TB) string {
	t.Helper()
	port, reservation, err := devcluster.ReservePort()
	Check(t, err)
	t.Cleanup(func() { reservation.Close() })
	return "127.0.0.1:" + port
}

// HTTP makes a request to one server as the admin, as curl --cacert would, and returns the status
// and the body. Headers are "Name: value", and may replace the Authorization.
func (c *Cluster) HTTP(server *devcluster.Node, method, path, body string, headers ...string) (int, string) {
	c.t.Helper()
	config, err := pki.DialWithCA(c.Context.CA)
	Check(c.t, err)
	config.ServerName = ""
	transport := &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: true}
	defer transport.CloseIdleConnections()
	request, err := http.NewRequestWithContext(Context(c.t), method, "https://"+server.Address+path, strings.NewReader(body))
	Check(c.t, err)
	for _, header := range append([]string{"Authorization: Bearer " + c.Context.Token}, headers...) {
		name, value, _ := strings.Cut(header, ":")
		request.Header.Set(name, strings.TrimSpace(value))
	}
	response, err := transport.RoundTrip(request)
	Check(c.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	Check(c.t, err)
	return response.StatusCode, string(answer)
}

// Proxy passes TCP connections on to one address, and can lose their bytes without a word.
type Proxy struct {
	Address string
	// DropRequests and DropReplies discard what flows in one direction while they are set.
	DropRequests, DropReplies atomic.Bool
}

// NewProxy returns a proxy that lasts as long as the test.
func NewProxy(t testing.TB, target string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Check(t, err)
	t.Cleanup(func() { listener.Close() })
	p := &Proxy{Address: listener.Addr().String()}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", target)
			if err != nil {
				near.Close()
				continue
			}
			go pass(far, near, &p.DropRequests)
			go pass(near, far, &p.DropReplies)
		}
	}()
	return p
}

func pass(to, from net.Conn, drop *atomic.Bool) {
	defer to.Close()
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if err == nil && !drop.Load() {
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			return
		}
	}
}
