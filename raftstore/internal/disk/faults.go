package disk

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
)

// Faults stands between a Log and its disk.
type Faults interface {
	// wrap sees every access to the journal.
	wrap(file) file
	// beforeCommit precedes every bbolt transaction, and may fail it.
	beforeCommit() error
}

// Sound is a disk without injected faults.
type Sound struct{}

func (Sound) wrap(f file) file    { return f }
func (Sound) beforeCommit() error { return nil }

// Unreliable is the disk of tests and of the chaos build. It holds writes to
// the journal in memory until they are synced, so they die with the process as
// they would with the power.
type Unreliable struct {
	// Before precedes each write, sync and bbolt transaction. It may block, or
	// fail the operation.
	Before func() error

	file
	mu       sync.Mutex
	unsynced []write
}

type write struct {
	data   []byte
	offset int64
}

func (u *Unreliable) wrap(f file) file {
	u.file = f
	return u
}

func (u *Unreliable) beforeCommit() error { return u.Before() }

// WriteAt only remembers the write.
func (u *Unreliable) WriteAt(p []byte, offset int64) (int, error) {
	if err := u.Before(); err != nil {
		return 0, err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.unsynced = append(u.unsynced, write{slices.Clone(p), offset})
	return len(p), nil
}

// Sync carries out the remembered writes.
func (u *Unreliable) Sync() error {
	if err := u.Before(); err != nil {
		return err
	}
	if _, err := u.release(func(w write) write { return w }); err != nil {
		return err
	}
	return u.file.Sync()
}

// Tear does to the unsynced writes what a power cut may: each reaches the disk
// whole, in part or not at all. It reports whether there were any.
func (u *Unreliable) Tear(random *rand.Rand) (bool, error) {
	return u.release(func(w write) write {
		switch cut := random.IntN(len(w.data)); random.IntN(4) {
		case 0:
			return write{w.data[:cut], w.offset}
		case 1:
			return write{w.data[cut:], w.offset + int64(cut)}
		case 2:
			return write{}
		}
		return w
	})
}

func (u *Unreliable) release(survivor func(write) write) (some bool, err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, w := range u.unsynced {
		w = survivor(w)
		_, writeErr := u.file.WriteAt(w.data, w.offset)
		some, err = true, errors.Join(err, writeErr)
	}
	u.unsynced = nil
	return some, err
}
