package disk

import (
	"errors"
	"fmt"

	"github.com/hashicorp/raft"
)

// Errors from Open and Get.
var (
	ErrLocked  = errors.New("the data folder is in use by another process")
	ErrCorrupt = errors.New("the stored data is damaged")
	ErrNewer   = errors.New("the data was written by a newer release; upgrade this server")
)

// halfBytes is the size of each half of the journal. It bounds the entries held
// in memory, and is large enough to spread a bbolt commit over many appends.
const halfBytes = 1 << 20

// Open locks dir, creating it if need be, recovers what the journal holds and
// checks every entry.
func Open(dir string, faults Faults) (*Log, error) { return open(dir, halfBytes, faults) }

func open(dir string, half int, faults Faults) (*Log, error) {
	folder, err := openFolder(dir, faults)
	if err != nil {
		return nil, err
	}
	journal, err := openJournal(folder, half)
	if err != nil {
		return nil, errors.Join(err, folder.close())
	}
	l := &Log{folder: folder, journal: journal}
	if err := l.recover(); err != nil {
		return nil, errors.Join(err, journal.file.Close(), folder.close())
	}
	return l, nil
}

func (l *Log) recover() (err error) {
	if l.first, err = l.bolt.FirstIndex(); err != nil {
		return err
	}
	if l.stored, err = l.bolt.LastIndex(); err != nil {
		return err
	}
	for index := l.first; index != 0 && index <= l.stored; index++ {
		err := l.load(index, new(raft.Log))
		if errors.Is(err, raft.ErrLogNotFound) {
			return fmt.Errorf("%w: log entry %d is missing", ErrCorrupt, index)
		} else if err != nil {
			return err
		}
	}
	mark, err := l.Value(markKey)
	if err != nil {
		return err
	}
	if mark != nil {
		if l.recent, err = l.journal.replay(mark, l.stored); err != nil {
			return err
		}
	}
	l.handed, l.last = l.stored, l.stored+uint64(len(l.recent))
	// Whole records may lie beyond a torn one. They must not come back later.
	if err := l.retireJournal(); err != nil {
		return err
	}
	l.cutTo(l.last)
	return nil
}
