package table

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"iter"
	"slices"
)

// maxRecordBytes stops a damaged length from being taken for a real one.
const maxRecordBytes = 1 << 30

// Record is a generated message. One with a map field must not be saved: its bytes would differ
// between replicas.
type Record interface {
	SizeVT() int
	MarshalToSizedBufferVT([]byte) (int, error)
	UnmarshalVT([]byte) error
}

// Writer writes a snapshot: records, each after its length. It keeps its first error for Flush.
type Writer struct {
	out    *bufio.Writer
	buffer []byte
	err    error
}

// NewWriter returns a Writer that writes to out.
func NewWriter(out io.Writer) *Writer { return &Writer{out: bufio.NewWriterSize(out, 64<<10)} }

// Write appends one record.
func (w *Writer) Write(record Record) {
	if w.err != nil {
		return
	}
	size := record.SizeVT()
	// Lengths are written plus one, which leaves zero to end a list.
	w.buffer = binary.AppendUvarint(w.buffer[:0], uint64(size)+1)
	start := len(w.buffer)
	w.buffer = slices.Grow(w.buffer, size)[:start+size]
	if _, w.err = record.MarshalToSizedBufferVT(w.buffer[start:]); w.err == nil {
		_, w.err = w.out.Write(w.buffer)
	}
}

// WriteList appends any number of records, for ReadList.
func WriteList[R Record](w *Writer, records iter.Seq[R]) {
	for record := range records {
		w.Write(record)
	}
	if w.err == nil {
		w.err = w.out.WriteByte(0)
	}
}

// Flush writes what is buffered, and returns the first error.
func (w *Writer) Flush() error {
	if w.err != nil {
		return w.err
	}
	return w.out.Flush()
}

// Reader reads what a Writer wrote, in the same order. It keeps its first error for Err.
type Reader struct {
	in     *bufio.Reader
	buffer []byte
	err    error
}

// NewReader returns a Reader that reads from in.
func NewReader(in io.Reader) *Reader { return &Reader{in: bufio.NewReaderSize(in, 64<<10)} }

// Read fills record. It returns false at the end of a list, and after an error.
func (r *Reader) Read(record Record) bool {
	if r.err != nil {
		return false
	}
	var length uint64
	if length, r.err = binary.ReadUvarint(r.in); r.err != nil || length == 0 {
		return false
	}
	if length > maxRecordBytes {
		r.err = fmt.Errorf("a record claims to be %d bytes long", length)
		return false
	}
	size := int(length - 1)
	r.buffer = slices.Grow(r.buffer[:0], size)[:size]
	if _, r.err = io.ReadFull(r.in, r.buffer); r.err == nil {
		r.err = record.UnmarshalVT(r.buffer)
	}
	return r.err == nil
}

// ReadList ranges over the records of one WriteList, and must be read to its end.
func ReadList[T any, R interface {
	*T
	Record
}](r *Reader) iter.Seq[R] {
	return func(yield func(R) bool) {
		for {
			if record := R(new(T)); !r.Read(record) || !yield(record) {
				return
			}
		}
	}
}

// Fail records that what was read makes no sense, unless there is an error already.
func (r *Reader) Fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

// Err returns the first error.
func (r *Reader) Err() error { return r.err }
