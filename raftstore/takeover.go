package raftstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/raft"

	"github.com/muster-fleet/muster/raftstore/internal/wire"
)

// warmInterval is how often spare connections to the other voters are checked.
const warmInterval = 2 * time.Second

// watchLeader replaces a leader sooner than Raft's random timers would. When a
// connection ends or the leader falls silent, this follower asks after it. If a
// majority finds it gone, the one with the best log stands for election.
//
// Safety rests on Raft alone: a false alarm costs one election.
func (n *node) watchLeader() {
	t, half := n.transport, n.config.ElectionTimeout/2
	silence := func() time.Duration { return time.Since(t.epoch) - time.Duration(t.heard.Load()) }
	timer := time.NewTimer(half)
	defer timer.Stop()
	for {
		hungUp := false
		select {
		case <-t.hungUp:
			hungUp = true
		case <-timer.C:
		case <-n.ctx.Done():
			return
		}
		view, leads := n.observe()
		if !leads && view.LeaderID != "" && (hungUp || silence() >= half) {
			heard := t.heard.Load()
			unchanged := func() bool { return t.heard.Load() == heard && n.canStand(view.Term) }
			if n.leaderGone(view, unchanged) {
				n.replaceLeader(view, unchanged)
			}
		}
		if wait := half - silence(); wait > 0 {
			timer.Reset(wait)
		} else {
			timer.Reset(half)
		}
	}
}

// leaderGone reports whether the leader refuses connections, says it does not
// lead, or stays silent for the second half of the timeout. That half starts
// now, so a pause of this process is not held against the leader.
func (n *node) leaderGone(view Leadership, unchanged func() bool) (gone bool) {
	half := n.config.ElectionTimeout / 2
	ctx, cancel := context.WithTimeout(n.ctx, half)
	defer cancel()
	answered := poll(ctx, half/4, func() bool {
		if !unchanged() {
			return true
		}
		leader, err := n.transport.statusOf(wire.Peer{ID: view.LeaderID, Address: view.LeaderAddress}, half)
		gone = errors.Is(err, syscall.ECONNREFUSED) || err == nil && !leader.Leads
		return gone || err == nil
	})
	return gone || !answered
}

// replaceLeader returns when the leader is heard again or an election has begun.
func (n *node) replaceLeader(view Leadership, unchanged func() bool) {
	defer n.suspected.Store(0)
	grace := n.config.ElectionTimeout / 10
	began := time.Now()
	poll(n.ctx, grace, func() bool {
		if !unchanged() {
			return true
		}
		// The others compare logs, so this one's must be final.
		if n.transport.appending.Load() > 0 {
			return false
		}
		n.suspected.Store(view.Term)
		voters := n.voters()
		survivors := n.survey(slices.DeleteFunc(slices.Clone(voters), func(p wire.Peer) bool { return p.ID == view.LeaderID }), 4*grace)
		suspecting := 0
		for _, survivor := range survivors {
			if survivor.Term > view.Term {
				return false
			}
			if survivor.Suspects && survivor.Term == view.Term {
				suspecting++
			}
		}
		// Wait a little for all to agree, lest two with different majorities split the vote.
		settled := suspecting == len(survivors) || time.Since(began) > grace
		if best, found := successor(survivors); !found || best.ID != n.config.ID || !settled || suspecting <= len(voters)/2 {
			return false
		}
		n.config.Logger.Info("the leader is gone; standing for election", "leader", view.LeaderID, "term", view.Term)
		return n.stand(view.Term) == nil
	})
}

// report is the status of a peer that answered.
type report struct {
	wire.Peer
	status
}

// survey asks peers for their status, all at once.
func (n *node) survey(peers []wire.Peer, timeout time.Duration) []report {
	var (
		asking  sync.WaitGroup
		mu      sync.Mutex
		reports []report
	)
	for _, peer := range peers {
		asking.Go(func() {
			if answer, err := n.transport.statusOf(peer, timeout); err == nil {
				mu.Lock()
				defer mu.Unlock()
				reports = append(reports, report{peer, answer})
			}
		})
	}
	asking.Wait()
	return reports
}

// successor picks the fit server with the most complete log, and of equals the lowest id.
func successor(reports []report) (best report, found bool) {
	for _, r := range reports {
		order := cmp.Or(cmp.Compare(r.LastTerm, best.LastTerm), cmp.Compare(r.LastIndex, best.LastIndex), cmp.Compare(best.ID, r.ID))
		if r.Fit && (!found || order > 0) {
			best, found = r, true
		}
	}
	return best, found
}

func (n *node) status() status {
	view, leads := n.observe()
	last := raft.Log{Index: n.raft.LastIndex()}
	if err := n.storage.log.Get(last.Index, &last); err != nil {
		last.Index, last.Term = n.raft.LastIndex(), n.storage.base.Load().term
	}
	return status{
		Term: view.Term, LastTerm: last.Term, LastIndex: last.Index, Applied: n.applied.Load(),
		Leads: leads, Fit: !n.stalled() && !n.closing.Load(), Suspects: n.suspected.Load() == view.Term,
	}
}

func (n *node) canStand(term uint64) bool {
	self, found := n.member(n.config.ID)
	return found && self.Suffrage == raft.Voter && !n.closing.Load() &&
		n.raft.State() == raft.Follower && n.raft.CurrentTerm() == term
}

// stand starts an election at once. Raft would obey at any time, so the checks are here.
func (n *node) stand(term uint64) error {
	if !n.canStand(term) {
		return fmt.Errorf("not a voting follower in term %d", term)
	}
	order := &raft.TimeoutNowRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}}
	_, err := deliver[raft.TimeoutNowResponse](n.transport, raft.RPC{Command: order})
	return err
}

// standIfAlone spares a sole voter the wait for a leader that cannot exist.
func (n *node) standIfAlone() {
	if len(n.voters()) == 1 {
		_ = n.stand(n.raft.CurrentTerm()) // if refused, it is not that voter or has already stood
	}
}

// keepWarm holds two connections to each other voter, for entries and for
// heartbeats, so that a takeover waits for no handshake.
func (s *Store[R]) keepWarm() {
	for {
		view, changed := s.Leadership()
		// Straight after an election, handshakes would compete with the first writes.
		if !pause(s.ctx, s.config.ElectionTimeout/2) {
			return
		}
		for _, peer := range s.voters() {
			if peer.ID == s.config.ID || view.LeaderID == s.config.ID {
				continue
			}
			if term, err := s.transport.term(peer); err == nil && s.transport.pool.Idle(peer) < 2 {
				_ = s.transport.pool.ExchangeOnce(peer, s.config.patience(), s.transport.askTerm(&term)) // the next round tries again
			}
		}
		select {
		case <-changed:
		case <-time.After(warmInterval):
		case <-s.ctx.Done():
		}
	}
}
