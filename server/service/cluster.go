package service

import (
	"context"
	"crypto/sha256"
	"encoding/hex"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/raftstore"
	"github.com/muster-fleet/muster/server/replica"
)

// Cluster serves api.Cluster.
type Cluster struct{ *Core }

// GetStatus asks every server how it is.
func (s Cluster) GetStatus(ctx context.Context, _ *api.GetStatusRequest) (*api.Status, error) {
	state, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	leadership, _ := s.Replica.Leadership()
	if leadership.LeaderID == "" && !CallOf(ctx).Stale {
		return nil, replica.Translate(raftstore.ErrNotLeader) // It was deposed since the read.
	}
	members, err := s.Replica.Servers(ctx)
	if err != nil {
		return nil, replica.Translate(err)
	}
	byID := map[string]raftstore.Server{}
	for _, member := range members {
		byID[member.ID] = member
	}
	status := &api.Status{Cluster: state.Access.Cluster().Id, Term: leadership.Term, Revision: state.Revision()}
	if status.NetconfHostKey, err = hostKeyLine(state.Access); err != nil {
		return nil, err
	}
	for _, node := range state.Access.Servers() {
		member, leader := byID[node.Id], byID[leadership.LeaderID]
		server := &api.Server{
			Name: node.Name, Address: node.Address, Netconf: node.NetconfAddress, Version: node.Version,
			Healthy: member.Voter && member.Reachable && member.Term == leadership.Term,
		}
		if member.Reachable {
			server.Lag = leader.Applied - min(member.Applied, leader.Applied)
		}
		if node.Id == leadership.LeaderID {
			server.Role, status.Leader = api.Server_leader, node.Name
		} else if member.Voter {
			server.Role = api.Server_follower
		}
		status.Servers = append(status.Servers, server)
	}
	return status, nil
}

// Transfer hands leadership over.
func (s Cluster) Transfer(ctx context.Context, request *api.TransferRequest) (*api.TransferResponse, error) {
	target, known := s.Replica.View().Access.Node(api.Rule_server, request.To)
	if !known && request.To != "" {
		return nil, api.Errorf(api.Error_not_found, "no server is named %q; `muster status` lists them", request.To)
	}
	leadership, _ := s.Replica.Leadership()
	if target.GetId() == s.Self.ID || (request.Term != 0 && leadership.Term > request.Term) {
		_, err := s.Replica.Latest(ctx)
		return &api.TransferResponse{}, err
	}
	err := replica.Translate(s.Replica.Transfer(ctx, target.GetId()))
	if api.HasCode(err, api.Error_internal) {
		err = api.Errorf(api.Error_conflict, "leadership was not transferred: %v", err)
	}
	return &api.TransferResponse{}, err
}

// GetDigest hashes this server's state.
func (s Cluster) GetDigest(context.Context, *api.GetDigestRequest) (*api.Digest, error) {
	state, hash := s.Replica.View(), sha256.New()
	if err := state.Save(hash); err != nil {
		return nil, err
	}
	return &api.Digest{Server: s.Self.Name, Commands: state.Commands(), Revision: state.Revision(), Sha256: hex.EncodeToString(hash.Sum(nil))}, nil
}
