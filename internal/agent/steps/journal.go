package steps

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/atomicfile"
)

const journalVersion = 1

// All records share one bucket, so that a commit writes few pages. A run's key is its id and
// a zero byte; an attempt's is that and its index in the run.
var bucket = []byte("steps")

const headerKey = "\x00header"

func runKey(id string) string { return id + "\x00" }

func attemptKey(id string, index int) string {
	return string(binary.BigEndian.AppendUint32([]byte(runKey(id)), uint32(index)))
}

// A journal is a bbolt file that takes changes at once and commits them in batches.
type journal struct {
	db      *bolt.DB
	changed chan struct{}

	committing sync.Mutex
	mu         sync.Mutex
	changes    map[string]*change // until they are committed
}

// A change is a key's new value, or nil to delete it.
type change struct {
	run   string
	value []byte
}

// openJournal also returns the highest token seen.
func openJournal(path string) (*journal, uint64, error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second, NoFreelistSync: true})
	if err != nil {
		return nil, 0, fmt.Errorf("open the step journal %s: %w", path, err)
	}
	j := &journal{db: db, changed: make(chan struct{}, 1), changes: map[string]*change{}}
	var header nodepb.JournalHeader
	err = db.View(func(tx *bolt.Tx) error {
		if b := tx.Bucket(bucket); b != nil {
			return header.UnmarshalVT(b.Get([]byte(headerKey)))
		}
		return nil
	})
	switch version := header.GetVersion(); {
	case err != nil:
	case version > journalVersion:
		err = fmt.Errorf("its format is version %d, and this agent reads %d; run a newer Muster", version, journalVersion)
	case version == 0:
		j.putToken(0)
		err = errors.Join(j.sync(), atomicfile.SyncDir(filepath.Dir(path)))
	}
	if err != nil {
		return nil, 0, errors.Join(fmt.Errorf("open the step journal %s: %w", path, err), db.Close())
	}
	return j, header.GetToken(), nil
}

func (j *journal) close() error { return errors.Join(j.sync(), j.db.Close()) }

type message interface{ MarshalVT() ([]byte, error) }

func encode(m message) []byte {
	data, _ := m.MarshalVT() // generated marshalling has no way to fail
	return data
}

func (j *journal) putToken(token uint64) {
	j.set("", headerKey, encode(&nodepb.JournalHeader{Version: journalVersion, Token: token}))
}

func (j *journal) putRun(r *run) { j.set(r.id, runKey(r.id), encode(r.JournalRun)) }

func (j *journal) putAttempt(a *attempt) {
	j.set(a.run.id, attemptKey(a.run.id, a.index), encode(a.JournalAttempt))
}

func (j *journal) deleteRun(r *run) {
	j.set(r.id, runKey(r.id), nil)
	for index := range r.attempts {
		j.set(r.id, attemptKey(r.id, index), nil)
	}
}

func (j *journal) set(run, key string, value []byte) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.changes[key] = &change{run, value}
	select {
	case j.changed <- struct{}{}:
	default:
	}
}

// pending reports whether the file lags behind what has been set for the run.
func (j *journal) pending(run string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, c := range j.changes {
		if c.run == run {
			return true
		}
	}
	return false
}

// sync makes every change so far durable.
func (j *journal) sync() error {
	j.committing.Lock()
	defer j.committing.Unlock()
	j.mu.Lock()
	batch := maps.Clone(j.changes)
	j.mu.Unlock()
	if len(batch) == 0 {
		return nil
	}
	err := j.db.Update(func(tx *bolt.Tx) error {
		b, err := tx.CreateBucketIfNotExists(bucket)
		for _, key := range slices.Sorted(maps.Keys(batch)) {
			switch value := batch[key].value; {
			case err != nil:
			case value == nil:
				err = b.Delete([]byte(key))
			default:
				err = b.Put([]byte(key), value)
			}
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("write the step journal: %w", err)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	maps.DeleteFunc(j.changes, func(key string, c *change) bool { return batch[key] == c })
	return nil
}

// scan calls visit with each committed run, in order of id, from the first that is not below
// from, for as long as it returns true.
func (j *journal) scan(from string, visit func(*run) bool) error {
	return j.db.View(func(tx *bolt.Tx) error {
		cursor := tx.Bucket(bucket).Cursor()
		for key, value := cursor.Seek([]byte(max(from, "\x01"))); key != nil; {
			prefix := key
			r := newRun(string(key[:len(key)-1]))
			err := r.UnmarshalVT(value)
			for key, value = cursor.Next(); bytes.HasPrefix(key, prefix); key, value = cursor.Next() {
				entry := &nodepb.JournalAttempt{}
				err = errors.Join(err, entry.UnmarshalVT(value))
				r.add(entry)
			}
			if err != nil {
				return fmt.Errorf("the step journal's record of run %s is damaged: %w", r.id, err)
			}
			if !visit(r) {
				break
			}
		}
		return nil
	})
}

// readRun returns an empty run for an id that it does not have.
func (j *journal) readRun(id string) (*run, error) {
	found := newRun(id)
	err := j.scan(id, func(r *run) bool {
		if r.id == id {
			found = r
		}
		return false
	})
	return found, err
}
