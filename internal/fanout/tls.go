package fanout

import (
	"context"
	"crypto/tls"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/pki"
	"github.com/muster-fleet/muster/internal/wire"
)

// dial accepts any server of the cluster, but only the relay that the controller named.
func dial(own *pki.Credentials, parent *nodepb.LinkParent) (*grpc.ClientConn, error) {
	// Only the link gives up on a handshake. If gRPC did so sooner, a server that a whole fleet
	// has just turned to would finish none.
	patient := grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: time.Hour})
	if !parent.Relay {
		return wire.Dial(parent.Address, own.DialServer(""), patient)
	}
	config := own.DialNode()
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if found := pki.IdentityOf(state.PeerCertificates[0]); found.Role != api.Rule_agent || found.Name != parent.Name {
			return fmt.Errorf("the %s %q is there, not the relay %q", found.Role, found.Name, parent.Name)
		}
		return nil
	}
	return wire.Dial(parent.Address, config, patient)
}

// Server returns a gRPC server for the relay, open to the cluster's nodes alone. More services
// may be registered on it.
func (r *Relay) Server(own *pki.Credentials) *grpc.Server {
	config := own.Listen("h2")
	config.ClientAuth = tls.RequireAndVerifyClientCert
	server := wire.NewServer(grpc.Creds(credentials.NewTLS(config)))
	nodepb.RegisterRelayServer(server, r)
	return server
}

// certified returns the node behind a call to a relay's Server.
func certified(ctx context.Context) *nodepb.LinkPeer {
	from, _ := peer.FromContext(ctx)
	node, _ := pki.PeerOf(from.AuthInfo.(credentials.TLSInfo).State)
	return &nodepb.LinkPeer{Name: node.Name, Id: node.ID}
}
