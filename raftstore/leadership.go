package raftstore

import (
	"context"
	"time"

	"github.com/hashicorp/raft"
)

// Leadership is what this server knows of the leader.
type Leadership struct {
	Term uint64
	// LeaderID and LeaderAddress are empty while no leader is known.
	LeaderID, LeaderAddress string
	// Leading means that this server leads, and that its machine reflects all
	// earlier terms.
	Leading bool
}

type view struct {
	Leadership
	changed chan struct{}
}

// Leadership returns the current view, and a channel that closes when it changes.
func (s *Store[R]) Leadership() (Leadership, <-chan struct{}) {
	v := s.view.Load()
	return v.Leadership, v.changed
}

// trackLeadership begins and ends reigns, and publishes the view. It compares
// states rather than following events, which Raft merges or blocks on.
func (s *Store[R]) trackLeadership() {
	stallCheck := time.NewTicker(s.config.ElectionTimeout)
	defer stallCheck.Stop()
	for stopped := false; !stopped; {
		stopped = s.ctx.Err() != nil
		now, leads := s.observe()
		r := s.reign.Load()
		if r != nil && (!leads || r.term != now.Term) {
			r.end()
			r = nil
			s.reign.Store(nil)
		}
		if r == nil && leads {
			r = s.beginReign(now.Term)
		}
		now.Leading = r != nil && r.open.Load()
		if old := s.view.Load(); old.Leadership != now {
			s.view.Store(&view{now, make(chan struct{})})
			close(old.changed)
		}
		select {
		case <-s.stirred:
		case <-stallCheck.C:
		case <-s.ctx.Done():
		}
	}
}

// observe reports Raft's view, and whether this server leads and is fit to.
func (n *node) observe() (_ Leadership, leads bool) {
	for {
		term := n.raft.CurrentTerm()
		leads = n.raft.State() == raft.Leader && n.ctx.Err() == nil && !n.stalled()
		address, id := n.raft.LeaderWithID()
		switch {
		case term != n.raft.CurrentTerm():
			continue
		case leads:
			return Leadership{Term: term, LeaderID: n.config.ID, LeaderAddress: n.config.Address}, true
		case string(id) == n.config.ID || n.ctx.Err() != nil:
			return Leadership{Term: term}, false
		}
		return Leadership{Term: term, LeaderID: string(id), LeaderAddress: string(address)}, false
	}
}

// leading returns the open reign, waiting for it if this server has just won.
func (s *Store[R]) leading(ctx context.Context) (*reign[R], error) {
	for {
		changed := s.view.Load().changed
		if r := s.reign.Load(); r != nil && r.open.Load() {
			return r, nil
		}
		if _, leads := s.observe(); !leads {
			return nil, ErrNotLeader
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
