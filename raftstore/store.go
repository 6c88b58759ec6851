package raftstore

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/muster-fleet/muster/raftstore/internal/wire"
)

// node is the part of a server that does not depend on the machine's type.
type node struct {
	config    Config
	raft      *raft.Raft
	started   chan struct{} // closed once raft is set; Raft's own goroutines start earlier
	storage   *storage
	transport *transport

	ctx     context.Context // ends on Close or failure
	stop    context.CancelCauseFunc
	workers sync.WaitGroup
	failed  chan error
	failure sync.Once

	applied   atomic.Uint64 // index of the last entry that the machine reflects
	suspected atomic.Uint64 // the term whose leader this server has found gone
	closing   atomic.Bool
}

// Store is one server's replica of a Machine whose commands yield R.
type Store[R any] struct {
	*node
	replica *replica[R]
	view    atomic.Pointer[view]
	reign   atomic.Pointer[reign[R]]
	stirred signal // Raft's state may have changed

	changingMembers sync.Mutex
	close           func() error
}

var errClosed = errors.New("the store is closed")

// Open starts a server on the data in config.Dir. The machine then holds the
// latest snapshot; later entries follow once there is a leader. A new server
// waits for Bootstrap, or to be added by a leader.
func Open[R any](config Config, machine Machine[R]) (*Store[R], error) {
	n := &node{config: config.withDefaults(), started: make(chan struct{}), failed: make(chan error, 1)}
	n.ctx, n.stop = context.WithCancelCause(context.Background())
	s := &Store[R]{node: n, stirred: newSignal()}
	s.replica = &replica[R]{store: s, machine: machine, snapshotDue: newSignal()}
	s.replica.deadline.Store(int64(never))
	s.view.Store(&view{changed: make(chan struct{})})
	s.close = sync.OnceValue(s.shutDown)
	n.transport = newTransport(n)
	if err := s.start(); err != nil {
		n.stop(err)
		return nil, fmt.Errorf("open %s: %w", config.Dir, err)
	}
	s.workers.Go(func() { wire.Serve(n.ctx, config.Network, n.transport.handle, n.transport.hungUp.raise) })
	s.workers.Go(s.trackLeadership)
	s.workers.Go(s.watchLeader)
	s.workers.Go(s.keepWarm)
	s.workers.Go(s.replica.takeSnapshots)
	s.standIfAlone()
	return s, nil
}

func (s *Store[R]) start() (err error) {
	if s.storage, err = openStorage(s.node); err != nil {
		return err
	}
	s.raft, err = raft.NewRaft(s.config.raft(), s.replica, s.storage, s.storage, s.storage, s.transport)
	if err != nil {
		// Raft does not say why a snapshot would not load.
		if cause := context.Cause(s.ctx); cause != nil {
			err = cause
		}
		return errors.Join(err, s.storage.log.Close())
	}
	s.raft.RegisterObserver(raft.NewObserver(nil, false, func(*raft.Observation) bool {
		s.stirred.raise()
		return false
	}))
	close(s.started)
	return nil
}

// HasState reports whether this server has ever been part of a cluster.
func (s *Store[R]) HasState() bool { return s.raft.LastIndex() > 0 }

// Bootstrap makes a new cluster of this one server. It refuses if HasState.
func (s *Store[R]) Bootstrap() error {
	self := raft.Server{ID: raft.ServerID(s.config.ID), Address: raft.ServerAddress(s.config.Address)}
	if err := s.await(s.ctx, s.raft.BootstrapCluster(raft.Configuration{Servers: []raft.Server{self}})); err != nil {
		return fmt.Errorf("start a new cluster: %w", err)
	}
	s.standIfAlone()
	return nil
}

// Now returns cluster time: running on the leader, the last stamp elsewhere.
func (s *Store[R]) Now() time.Duration {
	if r := s.reign.Load(); r != nil && r.open.Load() {
		return r.now()
	}
	return time.Duration(s.replica.time.Load())
}

// Failed delivers the error that stopped the store: a failed write, damaged
// data or a newer format. The process should then exit.
func (s *Store[R]) Failed() <-chan error { return s.failed }

func (n *node) fail(err error) {
	n.failure.Do(func() {
		if n.ctx.Err() == nil {
			n.failed <- err
			n.stop(err)
		}
	})
}

// Close stops the server. A leader first hands over, if any voter can take over.
func (s *Store[R]) Close() error { return s.close() }

func (s *Store[R]) shutDown() error {
	s.closing.Store(true)
	if s.raft.State() == raft.Leader && len(s.voters()) > 1 {
		ctx, cancel := context.WithTimeout(s.ctx, s.config.patience())
		defer cancel()
		if err := s.Transfer(ctx, ""); err != nil {
			s.config.Logger.Warn("stopping without handing over leadership", "reason", err)
		}
	}
	s.stop(errClosed)
	err := s.raft.Shutdown().Error()
	s.workers.Wait()
	return errors.Join(err, s.storage.log.Close())
}

// await waits for a future, which by itself may never end after a shutdown.
func (n *node) await(ctx context.Context, future raft.Future) error {
	done := make(chan error, 1)
	go func() { done <- future.Error() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-n.ctx.Done():
		return context.Cause(n.ctx)
	}
}

// signal wakes one goroutine. Raising it twice before that wakes it once.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// pause waits for d, and reports false if ctx ended first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// poll calls done, at first often and then every limit, until it reports true.
// It returns false if ctx ended first.
func poll(ctx context.Context, limit time.Duration, done func() bool) bool {
	for wait := 200 * time.Microsecond; !done(); wait = min(wait*3/2, limit) {
		if !pause(ctx, wait) {
			return false
		}
	}
	return true
}
