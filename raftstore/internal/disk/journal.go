package disk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"

	"github.com/hashicorp/raft"
)

// A record is one entry, with big-endian numbers at these offsets.
const (
	markBytes = 8  // at 0: the random value that bbolt names as current
	sumAt     = 8  // 4 bytes: CRC-32 of all that follows
	lengthAt  = 12 // 4 bytes: length of the data
	syncedAt  = 16 // 8 bytes: last index known durable when this was written
	indexAt   = 24 // 8 bytes
	termAt    = 32 // 8 bytes
	typeAt    = 40 // 1 byte
	dataAt    = 41
)

// file is what the journal needs of the disk.
type file interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Sync() error
}

// journal is a file of two halves, written in turn. Its blocks are allocated
// and filled in advance, so that a sync has no metadata to write.
type journal struct {
	file        file
	half        int
	mark        []byte
	start, used int // offset of the half being written, and the bytes in it
	buffer      []byte
}

func openJournal(f *folder, half int) (*journal, error) {
	path := f.path(journalName)
	if !f.has(journalName) {
		if mark, _ := f.Value(markKey); mark != nil {
			return nil, fmt.Errorf("%w: %s is missing", ErrCorrupt, path)
		}
		if err := f.create(journalName, make([]byte, 2*half)); err != nil {
			return nil, err
		}
	}
	opened, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	return &journal{file: f.faults.wrap(dataFile{opened}), half: half}, nil
}

func recordBytes(entries []*raft.Log) (size int) {
	for _, e := range entries {
		size += dataAt + len(e.Data)
	}
	return size
}

func (j *journal) fits(size int) bool { return j.used+size <= j.half }

func (j *journal) turn() { j.start, j.used = j.half-j.start, 0 }

func (j *journal) restart(mark []byte) { j.mark, j.start, j.used = mark, 0, 0 }

func (j *journal) write(entries []*raft.Log, synced uint64) error {
	b := j.buffer[:0]
	for _, e := range entries {
		at := len(b)
		b = append(append(b, j.mark...), 0, 0, 0, 0)
		b = binary.BigEndian.AppendUint32(b, uint32(len(e.Data)))
		b = binary.BigEndian.AppendUint64(b, synced)
		b = binary.BigEndian.AppendUint64(b, e.Index)
		b = binary.BigEndian.AppendUint64(b, e.Term)
		b = append(append(b, byte(e.Type)), e.Data...)
		binary.BigEndian.PutUint32(b[at+sumAt:], crc32.ChecksumIEEE(b[at+lengthAt:]))
	}
	j.buffer = b
	_, err := j.file.WriteAt(b, int64(j.start+j.used))
	j.used += len(b)
	return err
}

// replay returns the unbroken run of entries that follows index after. Where
// the run ends, a write was torn or never made, unless some record says that
// the missing entry had been synced: that is damage.
func (j *journal) replay(mark []byte, after uint64) ([]*raft.Log, error) {
	rest := make([]byte, 2*j.half)
	if _, err := j.file.ReadAt(rest, 0); errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%w: the journal is cut short", ErrCorrupt)
	} else if err != nil {
		return nil, err
	}
	found := map[uint64]*raft.Log{}
	var synced uint64
	for at := bytes.Index(rest, mark); at >= 0; at = bytes.Index(rest, mark) {
		record := rest[at:]
		rest = record[1:]
		if len(record) < dataAt {
			break
		}
		end := dataAt + int64(binary.BigEndian.Uint32(record[lengthAt:]))
		if end > int64(len(record)) || binary.BigEndian.Uint32(record[sumAt:]) != crc32.ChecksumIEEE(record[lengthAt:end]) {
			continue
		}
		entry := &raft.Log{
			Index: binary.BigEndian.Uint64(record[indexAt:]),
			Term:  binary.BigEndian.Uint64(record[termAt:]),
			Type:  raft.LogType(record[typeAt]),
			Data:  record[dataAt:end],
		}
		found[entry.Index] = entry
		synced = max(synced, binary.BigEndian.Uint64(record[syncedAt:]))
		rest = record[end:]
	}
	var run []*raft.Log
	for ; found[after+1] != nil; after++ {
		run = append(run, found[after+1])
	}
	if after < synced {
		return nil, fmt.Errorf("%w: log entry %d in the journal fails its checksum", ErrCorrupt, after+1)
	}
	return run, nil
}
