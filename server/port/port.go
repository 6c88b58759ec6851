// Package port splits one TLS port between Raft, HTTP and gRPC by the protocol that each client
// offers.
package port

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/pki"
)

// Protocols, in the server's order of preference. Browsers and curl offer both of the last two,
// and gRPC clients only h2, which so needs no HTTP server in front of it.
const (
	protocolRaft = "muster-raft/1"
	protocolHTTP = "http/1.1"
	protocolGRPC = "h2"
)

// acceptPause keeps a server that is out of descriptors from spinning.
const acceptPause = 50 * time.Millisecond

// Port hands out connections whose handshake is complete. Each is a *tls.Conn.
type Port struct {
	HTTP, GRPC net.Listener
	Raft       *RaftNetwork
}

// Split serves listener until it is closed.
func Split(listener net.Listener, credentials *pki.Credentials, log hclog.Logger) *Port {
	raft, http, grpc := newBranch(listener), newBranch(listener), newBranch(listener)
	config := credentials.Listen(protocolRaft, protocolHTTP, protocolGRPC)
	route := func(conn *tls.Conn) error {
		ctx, cancel := context.WithTimeout(context.Background(), limits.Handshake)
		defer cancel()
		if err := conn.HandshakeContext(ctx); err != nil {
			return err
		}
		switch state := conn.ConnectionState(); state.NegotiatedProtocol {
		case protocolRaft:
			if peer, _ := pki.PeerOf(state); peer.Role != api.Rule_server {
				return errors.New("only a server's certificate may speak Raft")
			}
			return raft.offer(conn)
		case protocolGRPC:
			return grpc.offer(conn)
		default:
			return http.offer(conn)
		}
	}
	go func() {
		for {
			raw, err := listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				log.Error("cannot accept a connection", "error", err)
				time.Sleep(acceptPause)
				continue
			}
			go func() {
				if err := route(tls.Server(raw, config)); err != nil {
					log.Debug("connection refused", "from", raw.RemoteAddr(), "error", err)
					raw.Close()
				}
			}()
		}
	}()
	return &Port{HTTP: http, GRPC: grpc, Raft: &RaftNetwork{raft, credentials}}
}

// RaftNetwork connects servers to each other, and to nobody else.
type RaftNetwork struct {
	net.Listener
	credentials *pki.Credentials
}

// Dial connects to the server with the given id.
func (n *RaftNetwork) Dial(ctx context.Context, id, address string) (net.Conn, error) {
	config := n.credentials.DialServer(id)
	config.NextProtos = []string{protocolRaft}
	return (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", address)
}

// branch is the listener of one protocol. Closing it leaves the others open.
type branch struct {
	address net.Addr
	conns   chan net.Conn
	closed  chan struct{}
	once    sync.Once
}

func newBranch(trunk net.Listener) *branch {
	return &branch{address: trunk.Addr(), conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (b *branch) offer(conn net.Conn) error {
	select {
	case b.conns <- conn:
		return nil
	case <-b.closed:
		return net.ErrClosed
	}
}

func (b *branch) Accept() (net.Conn, error) {
	select {
	case conn := <-b.conns:
		return conn, nil
	case <-b.closed:
		return nil, net.ErrClosed
	}
}

func (b *branch) Close() error {
	b.once.Do(func() { close(b.closed) })
	return nil
}

func (b *branch) Addr() net.Addr { return b.address }
