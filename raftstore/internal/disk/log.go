// Package disk keeps a Raft log and its votes durable. raft-boltdb is the store
// of record. A small journal in front of it makes an append cost one fdatasync
// instead of two, and is drained into it in the background.
// docs/storage.md describes the files.
package disk

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// transactionEntries bounds one bbolt transaction, which a vote may have to
// wait for.
const transactionEntries = 2048

// Log is a gapless sequence of entries. Append and the truncation of a suffix
// belong to one goroutine; the rest may be called from any. After an error
// from a method that writes, the Log must be closed.
type Log struct {
	*folder
	journal *journal

	writing sync.Mutex
	drained chan error // reports the drain of the journal's idle half; nil if none is unreported
	handed  uint64     // last index given to bbolt

	syncing sync.Mutex
	syncErr error // a failed fsync may have dropped pages, so no later one counts
	synced  atomic.Uint64

	mu          sync.RWMutex
	first, last uint64      // both zero when empty
	stored      uint64      // last index that bbolt has committed
	recent      []*raft.Log // a suffix of the log that covers all after stored

	appendWatch, syncWatch stopwatch
}

// Bounds returns the first and last index, both zero for an empty log.
func (l *Log) Bounds() (first, last uint64) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.first, l.last
}

// Get reads one entry, or returns raft.ErrLogNotFound.
func (l *Log) Get(index uint64, entry *raft.Log) error {
	l.mu.RLock()
	held := index >= l.first && index <= l.last && l.last > 0
	cached := held && len(l.recent) > 0 && index >= l.recent[0].Index
	if cached {
		*entry = *l.recent[index-l.recent[0].Index]
	}
	l.mu.RUnlock()
	switch {
	case cached:
		return nil
	case held:
		return l.load(index, entry)
	}
	return raft.ErrLogNotFound
}

// Append adds entries, which it keeps and which must not change. They are
// durable only after Sync.
func (l *Log) Append(entries []*raft.Log) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	defer l.appendWatch.start().stop()

	_, last := l.Bounds()
	if last != 0 && entries[0].Index != last+1 {
		return fmt.Errorf("entry %d does not follow entry %d", entries[0].Index, last)
	}
	size := recordBytes(entries)
	// Recovery continues from bbolt's last entry, so bbolt has to have one.
	if last == 0 || size > l.journal.half {
		return l.appendDirectly(entries)
	}
	if !l.journal.fits(size) {
		if err := l.turn(); err != nil {
			return err
		}
	}
	if err := l.journal.write(entries, l.synced.Load()); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.recent = append(l.recent, entries...)
	l.last = entries[len(entries)-1].Index
	return nil
}

func (l *Log) appendDirectly(entries []*raft.Log) error {
	if err := l.flush(); err != nil {
		return err
	}
	if err := l.store(entries); err != nil {
		return err
	}
	l.handed = entries[len(entries)-1].Index
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.last == 0 {
		l.first = entries[0].Index
	}
	l.last, l.stored, l.recent = l.handed, l.handed, nil
	return nil
}

// Sync returns once the entries up to index are durable. Concurrent callers
// share one fdatasync.
func (l *Log) Sync(index uint64) error {
	if l.synced.Load() >= index {
		return nil
	}
	l.syncing.Lock()
	defer l.syncing.Unlock()
	if l.syncErr != nil || l.synced.Load() >= index {
		return l.syncErr
	}
	defer l.syncWatch.start().stop()
	_, last := l.Bounds()
	if l.syncErr = l.journal.file.Sync(); l.syncErr == nil {
		l.synced.Store(last)
	}
	return l.syncErr
}

// turn moves on to the journal's other half and starts to drain this one.
func (l *Log) turn() error {
	if err := l.awaitDrain(); err != nil {
		return err
	}
	l.journal.turn()
	entries := l.handOver()
	l.mu.Lock()
	l.recent = entries
	l.mu.Unlock()
	drained := make(chan error, 1)
	l.drained = drained
	go func() { drained <- l.drain(entries) }()
	return nil
}

// handOver returns the entries that bbolt has not been given yet.
func (l *Log) handOver() []*raft.Log {
	l.mu.RLock()
	defer l.mu.RUnlock()
	entries := slices.Clone(l.recent[len(l.recent)-int(l.last-l.handed):])
	l.handed = l.last
	return entries
}

func (l *Log) drain(entries []*raft.Log) error {
	for chunk := range slices.Chunk(entries, transactionEntries) {
		if err := l.store(chunk); err != nil {
			return err
		}
		l.mu.Lock()
		l.stored = chunk[len(chunk)-1].Index
		l.mu.Unlock()
	}
	return nil
}

func (l *Log) awaitDrain() error {
	if l.drained == nil {
		return nil
	}
	err := <-l.drained
	if err != nil {
		l.drained <- err // bbolt now lacks entries, so nothing may follow them
		return err
	}
	l.drained = nil
	return nil
}

// flush puts the whole log into bbolt.
func (l *Log) flush() error {
	if err := l.awaitDrain(); err != nil {
		return err
	}
	return l.drain(l.handOver())
}

// DropFrom removes the entries from index on.
func (l *Log) DropFrom(index uint64) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	defer l.appendWatch.start().stop()
	first, last := l.Bounds()
	if last == 0 || index > last {
		return nil
	}
	if err := l.retireJournal(); err != nil {
		return err
	}
	if index <= first {
		l.cutTo(0)
	} else {
		l.cutTo(index - 1)
	}
	return l.remove(index, last)
}

// DropThrough removes the entries up to and including index. Appends continue
// meanwhile, unless it empties the log.
func (l *Log) DropThrough(index uint64) error {
	l.mu.RLock()
	reachesJournal := index >= l.stored
	l.mu.RUnlock()
	if reachesJournal {
		l.writing.Lock()
		defer l.writing.Unlock()
		if err := l.retireJournal(); err != nil {
			return err
		}
	}
	first, last := l.Bounds()
	if last == 0 || index < first {
		return nil
	}
	if index >= last {
		index = last
		l.cutTo(0)
	} else {
		l.mu.Lock()
		l.first = index + 1
		l.mu.Unlock()
	}
	for from := first; from <= index; from += transactionEntries {
		if err := l.remove(from, min(index, from+transactionEntries-1)); err != nil {
			return err
		}
	}
	return nil
}

// retireJournal flushes the journal and voids its records, so that recovery
// cannot bring back entries that are removed next.
func (l *Log) retireJournal() error {
	if err := l.flush(); err != nil {
		return err
	}
	mark, err := l.newMark()
	l.journal.restart(mark)
	return err
}

// cutTo makes last the end of a flushed log.
func (l *Log) cutTo(last uint64) {
	l.syncing.Lock()
	defer l.syncing.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if last == 0 {
		l.first = 0
	}
	l.last, l.stored, l.handed, l.recent = last, last, last, nil
	l.synced.Store(last)
}

// Close drains the journal and releases the folder.
func (l *Log) Close() error {
	l.writing.Lock()
	defer l.writing.Unlock()
	return errors.Join(l.flush(), l.journal.file.Close(), l.close())
}
