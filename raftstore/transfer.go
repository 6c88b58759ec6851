package raftstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/muster-fleet/muster/raftstore/internal/wire"
)

// Transfer hands leadership to the voter id, or if id is empty to the first one
// that is up to date, and returns once a new leader is known. Writes under way
// finish first. Later ones are held, and then get ErrNotLeader.
//
// Raft's own transfer is not used: it refuses writes meanwhile, may pick a dead
// server, and if interrupted can leave this one refusing them for good.
func (s *Store[R]) Transfer(ctx context.Context, id string) error {
	r, err := s.leading(ctx)
	if err != nil || id == s.config.ID {
		return err
	}
	heirs := slices.DeleteFunc(s.voters(), func(p wire.Peer) bool { return p.ID == s.config.ID || id != "" && p.ID != id })
	if len(heirs) == 0 && id != "" {
		return fmt.Errorf("%w: %q is not a voter", ErrUnknownServer, id)
	}
	ctx, cancel := context.WithTimeout(ctx, s.config.patience())
	defer cancel()
	// Writes are held only once some heir is known to be close behind.
	if _, err := s.awaitHeir(ctx, heirs, s.raft.CommitIndex()); err != nil {
		return err
	}
	defer r.hold()()
	if !poll(ctx, s.config.ElectionTimeout/10, r.idle) {
		return fmt.Errorf("%w: writes under way did not finish", ErrNoQuorum)
	}
	heir, err := s.awaitHeir(ctx, heirs, s.raft.LastIndex())
	if err != nil {
		return err
	}
	// The reply may be lost though the heir stands, so only the outcome counts.
	refusal := call(s.transport, heir, kindStand, s.config.ElectionTimeout, r.term, &struct{}{})
	for {
		view, changed := s.Leadership()
		if view.Term > r.term && view.LeaderID != "" {
			if view.LeaderID == s.config.ID || id != "" && view.LeaderID != id {
				return fmt.Errorf("%s lost the election to %s", heir.ID, view.LeaderID)
			}
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return fmt.Errorf("%s did not take over: %w", heir.ID, cmp.Or(refusal, ctx.Err()))
		}
	}
}

// awaitHeir returns the first of heirs that is fit and has the log up to index.
func (n *node) awaitHeir(ctx context.Context, heirs []wire.Peer, index uint64) (wire.Peer, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	term := n.raft.CurrentTerm()
	outcomes := make(chan *wire.Peer, len(heirs))
	for _, heir := range heirs {
		go func() {
			var ready *wire.Peer
			poll(ctx, n.config.ElectionTimeout/10, func() bool {
				answer, err := n.transport.statusOf(heir, n.config.patience())
				if err == nil && answer.Fit && answer.LastTerm == term && answer.LastIndex >= index {
					ready = &heir
				}
				return ready != nil || err != nil || !answer.Fit
			})
			outcomes <- ready
		}()
	}
	for range heirs {
		select {
		case ready := <-outcomes:
			if ready != nil {
				return *ready, nil
			}
		case <-ctx.Done():
		}
	}
	return wire.Peer{}, fmt.Errorf("%w: no voter is ready to take over", ErrNoQuorum)
}

// hold stops proposing until release is called.
func (r *reign[R]) hold() (release func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.holds++
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.holds--
		r.wake.raise()
	}
}

func (r *reign[R]) idle() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.flights) == 0
}
