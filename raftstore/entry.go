package raftstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"
)

// An entry is the format byte; then, as uvarints, the term it was stamped in,
// cluster time and wall time in nanoseconds; then each command behind its
// length. The entry that opens a term is the format byte alone.
const entryFormat = 1

func openingEntry() []byte { return []byte{entryFormat} }

func appendStamp(b []byte, stamp Stamp) []byte {
	return appendNumbers(append(b, entryFormat), stamp.Term, uint64(stamp.Time), uint64(stamp.Wall.UnixNano()))
}

// decodeEntry appends the entry's commands to commands. An opening entry has a zero stamp.
func decodeEntry(data []byte, commands [][]byte) (Stamp, [][]byte, error) {
	d := decoder{rest: data}
	if format := d.number(); format > entryFormat {
		return Stamp{}, nil, fmt.Errorf("%w (entry format %d)", ErrNewer, format)
	}
	if len(d.rest) == 0 {
		return Stamp{}, commands, d.err
	}
	stamp := Stamp{Term: d.number(), Time: time.Duration(d.number()), Wall: time.Unix(0, int64(d.number())).UTC()}
	for len(d.rest) > 0 {
		commands = append(commands, d.bytes())
	}
	return stamp, commands, d.err
}

func appendNumbers(b []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		b = binary.AppendUvarint(b, n)
	}
	return b
}

func appendBytes(b, field []byte) []byte {
	return append(binary.AppendUvarint(b, uint64(len(field))), field...)
}

var errTruncated = errors.New("a field is cut short")

// decoder reads what appendNumbers and appendBytes wrote. After an error
// nothing is left and all it returns is zero.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) number() uint64 {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 {
		d.rest, d.err = nil, errTruncated
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

func (d *decoder) bytes() []byte {
	size := d.number()
	if size > uint64(len(d.rest)) {
		d.rest, d.err = nil, errTruncated
		return nil
	}
	field := d.rest[:size:size]
	d.rest = d.rest[size:]
	return field
}
