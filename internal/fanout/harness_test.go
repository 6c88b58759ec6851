package fanout

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/pki"
	"github.com/muster-fleet/muster/internal/wire"
)

// tree is two servers and any agents, in this process, on real connections. It is its own Directory.
type tree struct {
	t       *testing.T
	ca      pki.CA
	hubs    []*Hub
	servers []*nodepb.LinkParent
	root    *Root
	depose  context.CancelFunc
}

func (*tree) Caller(ctx context.Context) *nodepb.LinkPeer { return certified(ctx) }
func (*tree) Secret(agent *nodepb.LinkPeer) []byte        { return []byte("secret of " + agent.Id) }
func (tr *tree) Servers() []*nodepb.LinkParent            { return tr.servers }
func (*tree) Agents() int                                 { return 0 }
func (*tree) Epoch() uint64                               { return 7 }

func (*tree) Admit(agent *nodepb.LinkPeer) error {
	if agent.Name == "removed" {
		return errors.New("it was removed")
	}
	return nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func newTree(t *testing.T) *tree {
	t.Parallel()
	tr := &tree{t: t, ca: must(pki.NewCA("test")), depose: func() {}}
	for _, name := range []string{"s0", "s1"} {
		hub, listener := NewHub(tr, limits.Heartbeat), must(net.Listen("tcp", "127.0.0.1:0"))
		config := tr.certify(api.Rule_server, name).Listen("h2")
		config.ClientAuth = tls.RequireAndVerifyClientCert
		server := wire.NewServer(grpc.Creds(credentials.NewTLS(config)))
		nodepb.RegisterTreeServer(server, hub)
		tr.serve(server, listener)
		tr.hubs, tr.servers = append(tr.hubs, hub), append(tr.servers, &nodepb.LinkParent{Name: name, Address: listener.Addr().String()})
	}
	for _, hub := range tr.hubs {
		go hub.Run(t.Context())
	}
	tr.elect(0, 1)
	return tr
}

func (tr *tree) serve(server *grpc.Server, listener net.Listener) {
	go func() { _ = server.Serve(listener) }()
	tr.t.Cleanup(server.Stop)
}

func (tr *tree) certify(role api.Rule_Role, name string) *pki.Credentials {
	key := must(pki.NewKey())
	certificate := must(tr.ca.Issue(pki.Identity{Role: role, Name: name, ID: name}, key.Public, "127.0.0.1:0"))
	return must(pki.NewCredentials(tr.ca.Certificate, certificate, key.Private))
}

// elect makes a server the controller, and has both follow it.
func (tr *tree) elect(leader int, term uint64) {
	tr.depose()
	var ctx context.Context
	ctx, tr.depose = context.WithCancel(tr.t.Context())
	tr.root = tr.hubs[leader].Lead(ctx, term)
	for i, hub := range tr.hubs {
		conn := must(dial(tr.certify(api.Rule_server, tr.servers[i].Name), tr.servers[leader]))
		go func() {
			defer conn.Close()
			for ctx.Err() == nil {
				_ = hub.Follow(ctx, conn)
				time.Sleep(time.Millisecond)
			}
		}()
	}
}

// agent records its orders, reports the private part of each, and answers questions in capitals.
type agent struct {
	*Link
	name   string
	relay  *nodepb.LinkParent
	server *grpc.Server
	stop   context.CancelFunc
	ended  chan error

	mu     sync.Mutex
	orders []Order
}

func (a *agent) Attached() { a.Report([]byte("journal")) }

func (a *agent) Order(order Order) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.orders = append(a.orders, order)
	a.Report(order.Private)
}

func (a *agent) Answer(ctx context.Context, question []byte) []byte {
	if string(question) == "stop" {
		a.stop()
		<-ctx.Done()
	}
	return []byte(strings.ToUpper(string(question)))
}

func (a *agent) received() []Order {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.orders)
}

// start runs an agent that knows of one server. It is a relay if its name says so.
func (tr *tree) start(name string, server int) *agent {
	config := LinkConfig{
		Name: name, Facts: &statepb.HostFacts{}, Secret: tr.Secret(&nodepb.LinkPeer{Id: name}),
		Servers: []string{tr.servers[server].Address}, TLS: tr.certify(api.Rule_agent, name), Logger: hclog.NewNullLogger(),
	}
	a := &agent{name: name, ended: make(chan error, 1)}
	if strings.HasPrefix(name, "relay") {
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		config.Relay, config.Facts.RelayAddress = new(Relay), listener.Addr().String()
		a.server, a.relay = config.Relay.Server(config.TLS), &nodepb.LinkParent{Name: name, Address: config.Facts.RelayAddress, Relay: true}
		tr.serve(a.server, listener)
	}
	var ctx context.Context
	ctx, a.stop = context.WithCancel(tr.t.Context())
	a.Link = NewLink(config)
	go func() { a.ended <- a.Run(ctx, a) }()
	return a
}

// await waits until a host's evidence satisfies want, and returns it.
func (tr *tree) await(host, what string, want func(Evidence) bool) (e Evidence) {
	tr.t.Helper()
	eventually(tr.t, host+" "+what, func() bool {
		e = tr.root.Evidence(host)
		return e.LinkState != nil && want(e)
	})
	return e
}

func (tr *tree) awaitReady(a *agent) Evidence {
	tr.t.Helper()
	return tr.await(a.name, "is ready", func(e Evidence) bool { return e.Heard() && e.Ready })
}

func (tr *tree) moveUnder(relay, a *agent) {
	tr.t.Helper()
	tr.awaitReady(relay)
	tr.await(a.name, "is under "+relay.name, func(e Evidence) bool {
		if e.Relay != relay.name {
			tr.root.Move(e.Stream, relay.relay)
		}
		return e.Relay == relay.name && e.Heard() && e.Ready
	})
}

// attachByHand opens a stream that sends a hello, and then only what the test sends.
func (tr *tree) attachByHand(name string, hello *nodepb.LinkHello) nodepb.Tree_AttachClient {
	conn := must(dial(tr.certify(api.Rule_agent, name), tr.servers[1]))
	tr.t.Cleanup(func() { conn.Close() })
	stream := must(nodepb.NewTreeClient(conn).Attach(tr.t.Context()))
	_ = stream.Send(&nodepb.FromAgent{Hello: hello, Beat: 1, Ready: true})
	return stream
}
