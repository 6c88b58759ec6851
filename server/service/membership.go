package service

import (
	"cmp"
	"context"
	"net"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm/access"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/pki"
	"github.com/muster-fleet/muster/server/replica"
)

// publicKeyBytes is above any key that a node makes.
const publicKeyBytes = 1024

// Membership serves nodepb.Membership.
type Membership struct{ *Core }

// Enrol certifies a new node.
func (s Membership) Enrol(ctx context.Context, request *nodepb.EnrolRequest) (*nodepb.Credentials, error) {
	state, err := s.Replica.Latest(ctx)
	if err != nil {
		return nil, err
	}
	hash := pki.HashToken(request.Token)
	// Anyone can call, so a stranger is turned away before the log is touched.
	if _, known := state.Access.TokenByHash(hash); !known {
		return nil, access.ErrUnknownJoinToken
	}
	if !request.Role.IsNode() || len(request.PublicKey) > publicKeyBytes {
		return nil, api.Errorf(api.Error_invalid, "a node enrols as a server or an agent, with a key of at most %d bytes", publicKeyBytes)
	}
	if err := cmp.Or(limits.CheckName("the node's name", request.Name), limits.CheckName("the node's id", request.Id)); err != nil {
		return nil, err
	}
	node := &statepb.Node{Role: request.Role, Name: request.Name, Id: request.Id, PublicKey: request.PublicKey}
	if request.Role == api.Rule_server {
		node.Address = request.Address
		if err := checkAddress(node.Address); err != nil {
			return nil, err
		}
	}
	credentials, err := Certify(state.Access, node)
	if err != nil {
		return nil, api.Errorf(api.Error_invalid, "cannot certify that node: %v", err)
	}
	enrolment := &statepb.Enrolment{TokenHash: hash, Node: node}
	if _, err := s.write(ctx, accessCommand(&statepb.AccessCommand{Op: &statepb.AccessCommand_Enrol{Enrol: enrolment}})); err != nil {
		return nil, err
	}
	return credentials, nil
}

// Join records where the calling server is, and makes it a voter.
func (s Membership) Join(ctx context.Context, request *nodepb.JoinRequest) (*nodepb.JoinResponse, error) {
	if err := cmp.Or(checkAddress(request.Address), limits.CheckText("the version", request.Version, limits.NameBytes)); err != nil {
		return nil, err
	}
	caller := CallOf(ctx).Caller
	server := &statepb.Node{
		Name: caller.Name, Id: caller.Id, Version: request.Version,
		Address: request.Address, GossipAddress: request.GossipAddress, NetconfAddress: request.NetconfAddress,
	}
	if _, err := s.write(ctx, accessCommand(&statepb.AccessCommand{Op: &statepb.AccessCommand_UpdateServer{UpdateServer: server}})); err != nil {
		return nil, err
	}
	return &nodepb.JoinResponse{}, replica.Translate(s.Replica.AddServer(ctx, caller.Id, request.Address))
}

// Certify returns all that a node needs to take part in the cluster.
func Certify(state *access.State, node *statepb.Node) (*nodepb.Credentials, error) {
	cluster := state.Cluster()
	ca := pki.CA{Certificate: cluster.CaCertificate, Key: cluster.CaKey}
	certificate, err := ca.Issue(pki.Identity{Role: node.Role, Name: node.Name, ID: node.Id}, node.PublicKey, node.Address)
	if err != nil {
		return nil, err
	}
	credentials := &nodepb.Credentials{
		Cluster: cluster.Id, CaCertificate: ca.Certificate, Certificate: certificate,
		GossipKey: cluster.GossipKey, Secret: state.NodeSecret(node.Id),
	}
	for _, server := range state.Servers() {
		credentials.Servers = append(credentials.Servers, server.Address)
	}
	return credentials, nil
}

func checkAddress(address string) error {
	if _, _, err := net.SplitHostPort(address); err != nil {
		return api.Errorf(api.Error_invalid, "a server's address is HOST:PORT: %v", err)
	}
	return limits.CheckText("the server's address", address, 2*limits.NameBytes)
}
