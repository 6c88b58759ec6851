package raftstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/muster-fleet/muster/raftstore/internal/disk"
)

// Keys of stored values. Raft chooses the first three.
const (
	termKey     = "CurrentTerm"
	voteTermKey = "LastVoteTerm"
	voteKey     = "LastVoteCand" // holds the vote's term, then the candidate
	idKey       = "ServerID"
)

// storage is the data folder as Raft's log, stable and snapshot stores. Any
// error from the log stops the server.
type storage struct {
	node      *node
	log       *disk.Log
	snapshots *raft.FileSnapshotStore
	base      atomic.Pointer[snapshotInfo] // of the latest snapshot; zero if none
	finishing sync.Mutex                   // keeps a snapshot from the leader apart from a local one and its compaction

	// Used by Raft's main goroutine only.
	term, voteTerm uint64
	candidate      []byte
}

func openStorage(n *node) (*storage, error) {
	log, err := disk.Open(n.config.Dir, n.config.faults)
	if err != nil {
		return nil, err
	}
	s := &storage{node: n, log: log}
	s.base.Store(&snapshotInfo{})
	for _, step := range []func() error{s.claim, s.loadVote, s.openSnapshots} {
		if err := step(); err != nil {
			return nil, errors.Join(err, log.Close())
		}
	}
	return s, nil
}

// claim ties the folder to one server id for good.
func (s *storage) claim() error {
	id := s.node.config.ID
	owner, err := s.log.Value(idKey)
	switch {
	case err != nil:
		return err
	case owner == nil:
		return s.log.SetValue(idKey, []byte(id))
	case string(owner) != id:
		return fmt.Errorf("the folder belongs to server %q, not %q", owner, id)
	}
	return nil
}

func (s *storage) loadVote() error {
	term, termErr := s.log.Value(termKey)
	if term != nil {
		s.term = binary.BigEndian.Uint64(term)
	}
	vote, voteErr := s.log.Value(voteKey)
	if vote != nil {
		s.voteTerm, s.candidate = binary.BigEndian.Uint64(vote), vote[8:]
	}
	return errors.Join(termErr, voteErr)
}

// check stops the server if err is set.
func (s *storage) check(err error) error {
	if err != nil {
		err = fmt.Errorf("storage in %s: %w", s.node.config.Dir, err)
		s.node.fail(err)
	}
	return err
}

// checkOrExit is check for the calls on whose error Raft would panic. It ends
// Raft's goroutine instead, which leaves the owner to report the failure.
func (s *storage) checkOrExit(err error) error {
	if err = s.check(err); err != nil {
		select {
		case <-s.node.started:
			runtime.Goexit()
		default:
		}
	}
	return err
}

func (s *storage) FirstIndex() (uint64, error) {
	first, _ := s.log.Bounds()
	return first, nil
}

func (s *storage) LastIndex() (uint64, error) {
	_, last := s.log.Bounds()
	return last, nil
}

func (s *storage) GetLog(index uint64, entry *raft.Log) error {
	err := s.log.Get(index, entry)
	if !errors.Is(err, raft.ErrLogNotFound) {
		return s.checkOrExit(err)
	}
	// Raft looks in the log for the term of a snapshot's last entry, and would
	// ask for the same snapshot for ever if it found none.
	if base := s.base.Load(); index == base.index && index > 0 {
		*entry = raft.Log{Index: index, Term: base.term, Type: raft.LogNoop}
		return nil
	}
	return err
}

func (s *storage) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

// StoreLogs usually leaves the sync to the transport, so that the leader's
// overlaps its followers'. No entry can commit unsynced: a follower syncs
// before it acknowledges, and the leader before it counts an acknowledgement.
// A sole voter needs no acknowledgement, so it syncs here, as does any change
// that might make one.
func (s *storage) StoreLogs(entries []*raft.Log) error {
	if err := s.check(s.log.Append(entries)); err != nil {
		return err
	}
	<-s.node.started
	changesMembers := slices.ContainsFunc(entries, func(e *raft.Log) bool { return e.Type == raft.LogConfiguration })
	if changesMembers || len(s.node.voters()) < 2 {
		return s.sync(entries[len(entries)-1].Index)
	}
	return nil
}

func (s *storage) sync(index uint64) error { return s.check(s.log.Sync(index)) }

// DeleteRange removes a conflicting suffix. Raft is set never to compact.
func (s *storage) DeleteRange(from, _ uint64) error { return s.check(s.log.DropFrom(from)) }

func (s *storage) GetUint64(key []byte) (uint64, error) {
	if string(key) == voteTermKey {
		return s.voteTerm, nil
	}
	return s.term, nil
}

// SetUint64 holds a vote's term back until Set brings its candidate. Written
// apart, a crash between them would credit the new term to the old candidate.
func (s *storage) SetUint64(key []byte, term uint64) error {
	if string(key) == voteTermKey {
		s.voteTerm = term
		return nil
	}
	if term == s.term {
		return nil
	}
	s.term = term
	return s.checkOrExit(s.log.SetValue(termKey, binary.BigEndian.AppendUint64(nil, term)))
}

func (s *storage) Get([]byte) ([]byte, error) { return s.candidate, nil }

func (s *storage) Set(_, candidate []byte) error {
	s.candidate = candidate
	return s.checkOrExit(s.log.SetValue(voteKey, append(binary.BigEndian.AppendUint64(nil, s.voteTerm), candidate...)))
}

// stalled reports whether a write has waited so long that this server should not lead.
func (n *node) stalled() bool {
	return n.storage.log.Waiting() > n.config.patience() && len(n.voters()) > 1
}
