package raftstore

import (
	"context"
	"sync"

	"github.com/muster-fleet/muster/raftstore/internal/wire"
)

// reads gathers the callers of Read into rounds.
type reads struct {
	mu       sync.Mutex
	next     chan struct{} // closes when the round that has not yet begun is confirmed
	wake     signal
	advanced signal // the machine has applied another entry
}

// Read returns once the machine reflects every write that completed before the
// call. It works on the leader only, and trusts no clock.
func (s *Store[R]) Read(ctx context.Context) error {
	r, err := s.leading(ctx)
	if err != nil {
		return err
	}
	select {
	case <-r.reads.join():
		return nil
	case <-r.ctx.Done():
		return ErrNotLeader
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (q *reads) join() <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.next == nil {
		q.next = make(chan struct{})
		q.wake.raise()
	}
	return q.next
}

func (q *reads) begin() (round chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	round, q.next = q.next, nil
	return round
}

// confirmReads runs one round at a time. Raft's VerifyLeader would not do: it
// counts non-voters, and replies to requests sent before the read began.
func (r *reign[R]) confirmReads() {
	s := r.store
	witnesses := witnesses{node: s.node, ctx: r.ctx, term: r.term, busy: map[wire.Peer]bool{}, answers: make(chan testimony)}
	for {
		select {
		case <-r.reads.wake:
		case <-r.ctx.Done():
			return
		}
		round := r.reads.begin()
		commit := s.raft.CommitIndex()
		if !witnesses.confirm() {
			return
		}
		for s.applied.Load() < commit {
			select {
			case <-r.reads.advanced:
			case <-r.ctx.Done():
				return
			}
		}
		close(round)
	}
}

// witnesses asks voters for their terms, each at most once at a time, so that a
// frozen one ties up a single connection.
type witnesses struct {
	*node
	ctx     context.Context
	term    uint64
	round   uint64
	busy    map[wire.Peer]bool
	answers chan testimony
}

type testimony struct {
	peer   wire.Peer
	round  uint64
	agrees bool
}

// confirm waits until a majority, asked after the call, has seen no later term.
// It returns false once the reign is over.
func (w *witnesses) confirm() bool {
	w.round++
	agreed := map[wire.Peer]bool{}
	for {
		voters, count := w.voters(), 0
		for _, peer := range voters {
			if peer.ID == w.config.ID || agreed[peer] {
				count++
			}
		}
		if count > len(voters)/2 {
			return w.raft.CurrentTerm() == w.term
		}
		for _, peer := range voters {
			if peer.ID != w.config.ID && !agreed[peer] && !w.busy[peer] {
				w.busy[peer] = true
				go w.ask(peer, w.round)
			}
		}
		select {
		case answer := <-w.answers:
			delete(w.busy, answer.peer)
			agreed[answer.peer] = answer.agrees && answer.round == w.round
		case <-w.ctx.Done():
			return false
		}
	}
}

func (w *witnesses) ask(peer wire.Peer, round uint64) {
	term, err := w.transport.term(peer)
	agrees := err == nil && term <= w.term
	if !agrees {
		pause(w.ctx, w.config.ElectionTimeout/10)
	}
	select {
	case w.answers <- testimony{peer, round, agrees}:
	case <-w.ctx.Done():
	}
}
