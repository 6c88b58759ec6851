package raftstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hashicorp/raft"
)

const (
	// snapshotFormat is the version of snapshotHeader.
	snapshotFormat = 1
	// snapshotBytes of log call for a snapshot, unless the last one was larger:
	// so snapshots never cost more to write than the log did.
	snapshotBytes = 16 << 20
	// snapshotRetry spaces out attempts after one has failed.
	snapshotRetry = 5 * time.Second
)

// snapshotHeader precedes what the machine writes.
type snapshotHeader struct {
	Format uint8
	Index  uint64
	Time   time.Duration
}

type snapshotInfo struct {
	index, term uint64
	size        int64
}

func (s *storage) openSnapshots() (err error) {
	dir := s.node.config.Dir
	// One is kept: falling back to an older one would hide damage.
	if s.snapshots, err = raft.NewFileSnapshotStoreWithLogger(dir, 1, s.node.config.Logger.Named("raft")); err != nil {
		return err
	}
	folders, err := os.ReadDir(filepath.Join(dir, "snapshots"))
	if err != nil {
		return err
	}
	finished := 0
	for _, folder := range folders {
		if strings.HasSuffix(folder.Name(), ".tmp") {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, "snapshots", folder.Name())))
		} else if folder.IsDir() {
			finished++
		}
	}
	latest, listErr := s.snapshots.List()
	if err := errors.Join(err, listErr); err != nil {
		return err
	}
	var base snapshotInfo
	if len(latest) > 0 {
		base = snapshotInfo{latest[0].Index, latest[0].Term, latest[0].Size}
	}
	if first, _ := s.log.Bounds(); first > base.index+1 || finished > 0 && len(latest) == 0 {
		return fmt.Errorf("%w: the latest snapshot is missing or unreadable", ErrCorrupt)
	}
	return s.rebase(base)
}

// rebase records a new snapshot. If the log does not lead up to it, the log's
// entries up to there were never committed or are followed by a gap. Raft would
// keep them, and as leader could send them to others.
func (s *storage) rebase(base snapshotInfo) error {
	s.base.Store(&base)
	var entry raft.Log
	err := s.log.Get(base.index, &entry)
	if errors.Is(err, raft.ErrLogNotFound) || err == nil && entry.Term != base.term {
		return s.log.DropThrough(base.index)
	}
	return err
}

func (s *storage) compact(through uint64) error {
	s.finishing.Lock()
	defer s.finishing.Unlock()
	return s.check(s.log.DropThrough(through))
}

func (s *storage) List() ([]*raft.SnapshotMeta, error) { return s.snapshots.List() }

func (s *storage) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	meta, content, err := s.snapshots.Open(id)
	// A newer snapshot may just have replaced this one, and a lack of descriptors passes.
	if _, passing := errors.AsType[*os.PathError](err); err != nil && !passing {
		err = s.check(fmt.Errorf("%w: snapshot %s: %w", ErrCorrupt, id, err))
	}
	return meta, content, err
}

func (s *storage) Create(version raft.SnapshotVersion, index, term uint64, members raft.Configuration,
	membersIndex uint64, transport raft.Transport,
) (raft.SnapshotSink, error) {
	sink, err := s.snapshots.Create(version, index, term, members, membersIndex, transport)
	if err != nil {
		return nil, err
	}
	return &snapshotSink{SnapshotSink: sink, storage: s, info: snapshotInfo{index: index, term: term}}, nil
}

type snapshotSink struct {
	raft.SnapshotSink
	storage *storage
	info    snapshotInfo
}

func (s *snapshotSink) Write(p []byte) (int, error) {
	if err := s.storage.node.ctx.Err(); err != nil {
		return 0, err
	}
	s.info.size += int64(len(p))
	return s.SnapshotSink.Write(p)
}

func (s *snapshotSink) Close() error {
	s.storage.finishing.Lock()
	defer s.storage.finishing.Unlock()
	if s.info.index < s.storage.base.Load().index {
		return errors.Join(errors.New("a later snapshot has arrived meanwhile"), s.Cancel())
	}
	if err := s.SnapshotSink.Close(); err != nil {
		return err
	}
	return s.storage.check(s.storage.rebase(s.info))
}

// Snapshot implements raft.FSM.
func (r *replica[R]) Snapshot() (raft.FSMSnapshot, error) {
	if err := r.store.ctx.Err(); err != nil {
		return nil, err // the machine may have skipped entries
	}
	r.loggedBytes.Store(0)
	header := snapshotHeader{snapshotFormat, r.store.applied.Load(), time.Duration(r.time.Load())}
	return frozenState{header, r.machine.Snapshot()}, nil
}

type frozenState struct {
	header snapshotHeader
	write  func(io.Writer) error
}

func (f frozenState) Persist(sink raft.SnapshotSink) error {
	if err := binary.Write(sink, binary.BigEndian, f.header); err != nil {
		return err
	}
	return f.write(sink)
}

func (frozenState) Release() {}

// Restore implements raft.FSM.
func (r *replica[R]) Restore(content io.ReadCloser) error {
	var header snapshotHeader
	err := binary.Read(content, binary.BigEndian, &header)
	if err == nil && header.Format > snapshotFormat {
		err = fmt.Errorf("%w (snapshot format %d)", ErrNewer, header.Format)
	}
	if err == nil {
		err = r.machine.Restore(content)
	}
	if err != nil {
		r.store.fail(fmt.Errorf("restore a snapshot: %w", err))
		return err
	}
	r.loggedBytes.Store(0)
	r.time.Store(int64(header.Time))
	r.noteDeadline()
	r.store.applied.Store(header.Index)
	return nil
}

func (r *replica[R]) needsSnapshot() bool {
	base := r.store.storage.base.Load()
	return r.store.applied.Load() > base.index+r.store.config.SnapshotEntries ||
		r.loggedBytes.Load() > max(snapshotBytes, base.size)
}

// takeSnapshots keeps the log back to the snapshot before the latest, and takes
// none while sending one. So a peer that has installed a snapshot finds the
// entries that follow it, however long that took.
func (r *replica[R]) takeSnapshots() {
	s := r.store
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-r.snapshotDue:
		}
		if !r.needsSnapshot() || s.transport.installing.Load() > 0 {
			continue
		}
		previous := s.storage.base.Load().index
		err := s.await(s.ctx, s.raft.Snapshot())
		if err == nil {
			err = s.storage.compact(previous)
		}
		if err != nil {
			pause(s.ctx, snapshotRetry) // Raft or Failed has reported it
		}
	}
}
