// Package rpc is the gRPC and HTTP face of the services. Unary gRPC, the batched stream and HTTP
// all enter one path, which finds the leader, authenticates, and applies the method's rule.
package rpc

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/pki"
	"github.com/muster-fleet/muster/internal/wire"
	"github.com/muster-fleet/muster/server/service"
)

// drainTimeout is how long calls in progress get to finish when the server stops.
const drainTimeout = time.Second

// Server serves the services that are registered with it.
type Server struct {
	*service.Core
	tls     *pki.Credentials
	grpc    *grpc.Server
	http    *http.Server
	methods map[string]*method

	// stopping ends streams and waits, so that their clients move to another server.
	stopping context.Context
	stop     context.CancelFunc

	peersMu sync.Mutex
	peers   map[peerKey]*grpc.ClientConn
}

// method is one unary operation, on encoded messages.
type method struct {
	name   string
	rule   *api.Rule
	handle func(ctx context.Context, request []byte) ([]byte, error)
}

// New returns a server that has only the batched stream.
func New(core *service.Core, credentials *pki.Credentials) *Server {
	s := &Server{
		Core: core, tls: credentials, methods: map[string]*method{}, peers: map[peerKey]*grpc.ClientConn{},
		grpc: wire.NewServer(grpc.Creds(handshaken{insecure.NewCredentials()})),
	}
	s.stopping, s.stop = context.WithCancel(context.Background())
	api.RegisterStreamServer(s, s)
	return s
}

// RegisterService makes the server a grpc.ServiceRegistrar. It panics on a method with no rule.
func (s *Server) RegisterService(description *grpc.ServiceDesc, implementation any) {
	guarded := &grpc.ServiceDesc{ServiceName: description.ServiceName, HandlerType: description.HandlerType, Metadata: description.Metadata}
	for _, unary := range description.Methods {
		m := newMethod(description.ServiceName, unary.MethodName)
		m.handle = func(ctx context.Context, request []byte) ([]byte, error) {
			response, err := unary.Handler(implementation, ctx, func(message any) error {
				if err := message.(wire.Message).UnmarshalVT(request); err != nil {
					return api.Errorf(api.Error_invalid, "the request to %s is malformed: %v", m.name, err)
				}
				return nil
			}, nil)
			if err != nil {
				return nil, err
			}
			return response.(wire.Message).MarshalVT()
		}
		s.methods[m.name] = m
		guarded.Methods = append(guarded.Methods, grpc.MethodDesc{MethodName: unary.MethodName, Handler: s.unaryHandler(m)})
	}
	for _, stream := range description.Streams {
		stream.Handler = s.streamHandler(newMethod(description.ServiceName, stream.StreamName), stream.Handler)
		guarded.Streams = append(guarded.Streams, stream)
	}
	s.grpc.RegisterService(guarded, implementation)
}

func newMethod(serviceName, methodName string) *method {
	name := "/" + serviceName + "/" + methodName
	rule := wire.RuleOf(name)
	if rule.GetRole() == api.Rule_unset {
		panic(fmt.Sprintf("rpc: %s has no rule", name))
	}
	return &method{name: name, rule: rule}
}

// Start serves both listeners, whose connections are already secure, until Stop.
func (s *Server) Start(grpcListener, httpListener net.Listener) (err error) {
	if s.http, err = s.newHTTPServer(); err != nil {
		return err
	}
	// Each Serve returns only when Stop closes its listener.
	go func() { _ = s.grpc.Serve(grpcListener) }()
	go func() { _ = s.http.Serve(httpListener) }()
	return nil
}

// Stop ends the streams, lets other calls finish for a moment, and closes every connection.
func (s *Server) Stop() {
	s.stop()
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	context.AfterFunc(ctx, s.grpc.Stop)
	if s.http.Shutdown(ctx) != nil {
		s.http.Close()
	}
	s.grpc.GracefulStop()

	s.peersMu.Lock()
	defer s.peersMu.Unlock()
	for _, conn := range s.peers {
		conn.Close()
	}
}

// handshaken shows gRPC the TLS state of a connection that the port has already secured.
type handshaken struct {
	credentials.TransportCredentials
}

func (h handshaken) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if secure, ok := conn.(*tls.Conn); ok {
		return conn, credentials.TLSInfo{State: secure.ConnectionState()}, nil
	}
	return h.TransportCredentials.ServerHandshake(conn) // the HTTP gateway, within this process
}
