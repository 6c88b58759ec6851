package raftstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/muster-fleet/muster/raftstore/internal/wire"
)

// promoteInterval is how often the leader looks for a non-voter whose AddServer was cut short.
const promoteInterval = time.Second

// Server is one member of the cluster. Term and Applied are zero unless Reachable.
type Server struct {
	ID, Address              string
	Voter, Leader, Reachable bool
	Term, Applied            uint64
}

func (n *node) members() []raft.Server { return n.raft.GetConfiguration().Configuration().Servers }

func (n *node) member(id string) (raft.Server, bool) {
	for _, m := range n.members() {
		if string(m.ID) == id {
			return m, true
		}
	}
	return raft.Server{}, false
}

func (n *node) voters() []wire.Peer {
	members := n.members()
	voters := make([]wire.Peer, 0, len(members))
	for _, m := range members {
		if m.Suffrage == raft.Voter {
			voters = append(voters, peerOf(m.ID, m.Address))
		}
	}
	return voters
}

// Voters returns the ids of the voters as this server knows them, without asking anyone.
func (s *Store[R]) Voters() []string {
	var ids []string
	for _, voter := range s.voters() {
		ids = append(ids, voter.ID)
	}
	return ids
}

// Servers lists the members as this server knows them, in the order they
// joined, and asks each how it is. One that takes two election timeouts to
// answer is not Reachable.
func (s *Store[R]) Servers(ctx context.Context) ([]Server, error) {
	members := s.members()
	peers := make([]wire.Peer, len(members))
	for i, m := range members {
		peers[i] = peerOf(m.ID, m.Address)
	}
	surveyed := make(chan []report, 1)
	go func() { surveyed <- s.survey(peers, 2*s.config.ElectionTimeout) }()
	var reports []report
	select {
	case reports = <-surveyed:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	view, _ := s.Leadership()
	servers := make([]Server, len(members))
	for i, peer := range peers {
		servers[i] = Server{ID: peer.ID, Address: peer.Address, Voter: members[i].Suffrage == raft.Voter, Leader: peer.ID == view.LeaderID}
		if at := slices.IndexFunc(reports, func(r report) bool { return r.Peer == peer }); at >= 0 {
			servers[i].Reachable, servers[i].Term, servers[i].Applied = true, reports[at].Term, reports[at].Applied
		}
	}
	return servers, nil
}

// AddServer adds a server, or changes its address, and returns once it is a
// voter. It gets its vote only when it has caught up, so a slow or absent
// newcomer never weakens the quorum. If ctx ends first, the leader still
// promotes it later.
func (s *Store[R]) AddServer(ctx context.Context, id, address string) error {
	r, err := s.leading(ctx)
	if err != nil {
		return err
	}
	err = s.changeMembers(ctx, func() (raft.Future, error) {
		for _, m := range s.members() {
			switch {
			case string(m.Address) != address:
			case string(m.ID) == id:
				return nil, nil
			default:
				return nil, fmt.Errorf("%w: %s belongs to server %s; remove that one first", ErrAddressInUse, address, m.ID)
			}
		}
		// A voter stays one, at its new address.
		return s.raft.AddNonvoter(raft.ServerID(id), raft.ServerAddress(address), 0, s.config.patience()), nil
	})
	if err != nil {
		return err
	}
	promoted := poll(ctx, s.config.ElectionTimeout/5, func() (voter bool) {
		if r.ctx.Err() != nil {
			err = ErrNotLeader
		} else {
			voter, err = s.promote(ctx, id)
		}
		return voter || err != nil
	})
	if !promoted {
		return fmt.Errorf("server %s at %s has not caught up: %w", id, address, ctx.Err())
	}
	return err
}

// promote gives a member its vote if it has caught up, and reports whether it has one.
func (s *Store[R]) promote(ctx context.Context, id string) (voter bool, err error) {
	m, found := s.member(id)
	if !found {
		return false, fmt.Errorf("%w: %s", ErrUnknownServer, id)
	}
	if m.Suffrage == raft.Voter {
		return true, nil
	}
	// Under load a follower always trails a little, so it may be one request behind.
	target := s.applied.Load()
	reports := s.survey([]wire.Peer{peerOf(m.ID, m.Address)}, s.config.patience())
	if len(reports) == 0 || reports[0].Applied == 0 || reports[0].Applied+appendEntries < target {
		return false, nil
	}
	err = s.changeMembers(ctx, func() (raft.Future, error) {
		if now, _ := s.member(id); now != m {
			return nil, nil // AddVoter would undo a removal or a move
		}
		return s.raft.AddVoter(m.ID, m.Address, 0, s.config.patience()), nil
	})
	m, found = s.member(id)
	return found && m.Suffrage == raft.Voter, err
}

func (r *reign[R]) promoteLeftovers() {
	for pause(r.ctx, promoteInterval) {
		for _, m := range r.store.members() {
			if _, err := r.store.promote(r.ctx, string(m.ID)); err != nil {
				r.store.config.Logger.Debug("could not promote a server", "id", m.ID, "error", err)
			}
		}
	}
}

// RemoveServer removes a member, unless that would leave no reachable majority.
// Asked to remove itself, the leader hands over and returns ErrNotLeader, so
// that the request goes to its successor.
func (s *Store[R]) RemoveServer(ctx context.Context, id string) error {
	if _, err := s.leading(ctx); err != nil {
		return err
	}
	return s.changeMembers(ctx, func() (raft.Future, error) {
		if _, found := s.member(id); !found {
			return nil, fmt.Errorf("%w: %s", ErrUnknownServer, id)
		}
		rest := slices.DeleteFunc(s.voters(), func(p wire.Peer) bool { return p.ID == id })
		if alive := len(s.survey(rest, s.config.patience())); alive <= len(rest)/2 {
			return nil, fmt.Errorf("%w: removing %s would leave %d voters, %d of them reachable", ErrNoQuorum, id, len(rest), alive)
		}
		if id == s.config.ID {
			return nil, cmp.Or(s.Transfer(ctx, ""), ErrNotLeader)
		}
		return s.raft.RemoveServer(raft.ServerID(id), 0, s.config.patience()), nil
	})
}

// changeMembers runs one change at a time, so that decide sees the members that
// its change will apply to. Raft's own check for that is unusable: it never
// reveals the index to compare with. A nil future means no change.
func (s *Store[R]) changeMembers(ctx context.Context, decide func() (raft.Future, error)) error {
	s.changingMembers.Lock()
	defer s.changingMembers.Unlock()
	future, err := decide()
	if future == nil {
		return err
	}
	switch err := s.await(ctx, future); {
	case err == nil:
		return nil
	case errors.Is(err, raft.ErrNotLeader):
		return ErrNotLeader
	case errors.Is(err, raft.ErrEnqueueTimeout):
		return fmt.Errorf("%w: an earlier change of servers is unfinished", ErrBusy)
	default:
		return fmt.Errorf("%w: %w", ErrUnknownOutcome, err)
	}
}
