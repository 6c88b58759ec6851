package disk

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
)

const (
	// format is the version of the folder's layout.
	format = 1

	formatName  = "format"
	boltName    = "raft.db"
	journalName = "journal"

	markKey = "JournalMark"

	// mapBytes is address space, not memory. Outgrowing it makes a commit wait for readers.
	mapBytes = 256 << 20
)

// folder is a locked data folder and the bbolt file in it.
type folder struct {
	dir        *os.File
	bolt       *raftboltdb.BoltStore
	faults     Faults
	valueWatch stopwatch
}

func openFolder(path string, faults Faults) (_ *folder, err error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	f := &folder{dir: dir, faults: faults}
	defer func() {
		if err != nil {
			err = errors.Join(err, dir.Close())
		}
	}()
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, ErrLocked
	} else if err != nil {
		return nil, fmt.Errorf("lock the data folder: %w", err)
	}
	if err := f.checkFormat(); err != nil {
		return nil, err
	}
	// The journal is made second, so bbolt's file must not be made anew beside one.
	if f.has(journalName) && !f.has(boltName) {
		return nil, fmt.Errorf("%w: %s is missing", ErrCorrupt, f.path(boltName))
	}
	f.bolt, err = raftboltdb.New(raftboltdb.Options{
		Path: f.path(boltName),
		BoltOptions: &bbolt.Options{
			Timeout:         time.Second,
			NoFreelistSync:  true,
			FreelistType:    bbolt.FreelistMapType,
			InitialMmapSize: mapBytes,
		},
	})
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", boltName, err)
	}
	return f, nil
}

func (f *folder) path(name string) string { return filepath.Join(f.dir.Name(), name) }

func (f *folder) has(name string) bool {
	_, err := os.Stat(f.path(name))
	return !errors.Is(err, fs.ErrNotExist)
}

// checkFormat runs before anything else in the folder is opened.
func (f *folder) checkFormat() error {
	text, err := os.ReadFile(f.path(formatName))
	if errors.Is(err, fs.ErrNotExist) {
		return f.create(formatName, fmt.Appendln(nil, format))
	} else if err != nil {
		return err
	}
	version, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return fmt.Errorf("%w: %s holds no version number", ErrCorrupt, f.path(formatName))
	}
	if version > format {
		return fmt.Errorf("%w (folder format %d; this release reads %d)", ErrNewer, version, format)
	}
	return nil
}

// create makes a file that, after a crash, is either whole or absent.
func (f *folder) create(name string, content []byte) error {
	draft := f.path(name + ".tmp")
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	// Page by page: one large write makes the kernel cache the file in large
	// pieces, and each later sync would write a whole piece.
	for page := os.Getpagesize(); len(content) > 0 && err == nil; {
		var n int
		n, err = file.Write(content[:min(page, len(content))])
		content = content[n:]
	}
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft, f.path(name)); err != nil {
		return err
	}
	return f.dir.Sync()
}

func (f *folder) close() error { return errors.Join(f.bolt.Close(), f.dir.Close()) }

// checksum covers what Raft needs of an entry. bbolt checks only its own meta pages.
func checksum(entry *raft.Log) []byte {
	head := binary.BigEndian.AppendUint64(make([]byte, 0, 17), entry.Index)
	head = append(binary.BigEndian.AppendUint64(head, entry.Term), byte(entry.Type))
	sum := crc32.Update(crc32.ChecksumIEEE(head), crc32.IEEETable, entry.Data)
	return binary.BigEndian.AppendUint32(head[:0], sum)
}

func (f *folder) store(entries []*raft.Log) error {
	sealed := make([]*raft.Log, len(entries))
	for i, e := range entries {
		sealed[i] = &raft.Log{Index: e.Index, Term: e.Term, Type: e.Type, Data: e.Data, Extensions: checksum(e)}
	}
	if err := f.faults.beforeCommit(); err != nil {
		return err
	}
	return f.bolt.StoreLogs(sealed)
}

func (f *folder) load(index uint64, entry *raft.Log) error {
	*entry = raft.Log{}
	err := f.bolt.GetLog(index, entry)
	if errors.Is(err, raft.ErrLogNotFound) {
		return err
	}
	if err != nil || entry.Index != index || !bytes.Equal(entry.Extensions, checksum(entry)) {
		return fmt.Errorf("%w: log entry %d in %s fails its checksum", ErrCorrupt, index, boltName)
	}
	entry.Extensions = nil
	return nil
}

func (f *folder) remove(from, through uint64) error {
	if err := f.faults.beforeCommit(); err != nil {
		return err
	}
	return f.bolt.DeleteRange(from, through)
}

// Value returns what SetValue stored under key, or nil.
func (f *folder) Value(key string) ([]byte, error) {
	sealed, err := f.bolt.Get([]byte(key))
	if errors.Is(err, raftboltdb.ErrKeyNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if len(sealed) < crc32.Size || binary.BigEndian.Uint32(sealed) != crc32.ChecksumIEEE(sealed[crc32.Size:]) {
		return nil, fmt.Errorf("%w: %s in %s fails its checksum", ErrCorrupt, key, boltName)
	}
	return sealed[crc32.Size:], nil
}

// SetValue durably stores a small value.
func (f *folder) SetValue(key string, value []byte) error {
	defer f.valueWatch.start().stop()
	if err := f.faults.beforeCommit(); err != nil {
		return err
	}
	sealed := binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(value))
	return f.bolt.Set([]byte(key), append(sealed, value...))
}

// newMark voids every record now in the journal.
func (f *folder) newMark() ([]byte, error) {
	mark := make([]byte, markBytes)
	rand.Read(mark)
	return mark, f.SetValue(markKey, mark)
}
