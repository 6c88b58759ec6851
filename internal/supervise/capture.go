package supervise

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"
)

// Output says what becomes of a job's standard output and error, which share one pipe.
type Output struct {
	Path    string   // created with the first byte, and only ever appended to
	Head    int      // how many bytes are written as they come
	Tail    int      // how many of the last bytes follow at the end, after a line that marks any gap
	Secrets []string // masked before anything is written
}

// lastWords is how long the output of a finished job is still read, if a daemon keeps the pipe open.
const lastWords = 100 * time.Millisecond

// A capture copies a pipe into an Output.
type capture struct {
	Output
	pipe    *os.File
	copied  chan struct{} // the job's own output has been read
	drained chan struct{} // every writer has closed the pipe

	file    *os.File
	total   int64
	tail    []byte
	failure error
}

// startCapture also returns the end of the pipe to write to.
func startCapture(o Output) (*capture, *os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	c := &capture{Output: o, pipe: r, copied: make(chan struct{}), drained: make(chan struct{})}
	go c.read()
	return c, w, nil
}

var readBuffers = sync.Pool{New: func() any { return new([64 << 10]byte) }} // one whole pipe

func (c *capture) read() {
	defer close(c.drained)
	defer c.pipe.Close()
	buffer := readBuffers.Get().(*[64 << 10]byte)
	defer readBuffers.Put(buffer)
	m := newMasker(c.Secrets)
	var err error
	for err == nil {
		var n int
		n, err = c.pipe.Read(buffer[:])
		c.keep(m.next(buffer[:n]))
	}
	daemon := errors.Is(err, os.ErrDeadlineExceeded)
	if daemon {
		// On a busy machine the deadline may pass with the job's last bytes still unread.
		_ = c.pipe.SetReadDeadline(time.Time{})
		c.keep(m.next(readReady(c.pipe, buffer[:])))
	}
	c.keep(m.flush())
	close(c.copied)
	if daemon {
		_, _ = io.Copy(io.Discard, c.pipe)
	}
}

// readReady returns what is in the pipe, without waiting.
func readReady(pipe *os.File, buffer []byte) []byte {
	n := 0
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { n, _ = syscall.Read(int(fd), buffer) })
	}
	return buffer[:max(n, 0)]
}

func (c *capture) keep(data []byte) {
	head := min(int64(len(data)), max(int64(c.Head)-c.total, 0))
	c.total += int64(len(data))
	c.write(data[:head])
	if c.tail = append(c.tail, data[head:]...); len(c.tail) > 2*c.Tail {
		c.trimTail()
	}
}

func (c *capture) trimTail() { c.tail = append(c.tail[:0], c.tail[max(len(c.tail)-c.Tail, 0):]...) }

// write drops everything after a failure: a full disk must not block or kill the job.
func (c *capture) write(data []byte) {
	if len(data) > 0 && c.failure == nil && c.file == nil {
		c.file, c.failure = os.OpenFile(c.Path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	}
	if len(data) > 0 && c.failure == nil {
		_, c.failure = c.file.Write(data)
	}
}

// finish completes the file, and notes in the result what is missing from it.
func (c *capture) finish(result *Result) {
	_ = c.pipe.SetReadDeadline(time.Now().Add(lastWords)) // fails if the pipe has ended already
	<-c.copied
	c.trimTail()
	if result.Omitted = max(c.total-int64(c.Head+c.Tail), 0); result.Omitted > 0 {
		c.write(fmt.Appendf(nil, "\n[muster: output truncated, %d bytes omitted]\n", result.Omitted))
	}
	c.write(c.tail)
	if c.file != nil {
		c.failure = errors.Join(c.failure, c.file.Close())
	}
	if c.failure != nil {
		result.Error = "output was not kept: " + c.failure.Error()
	}
}
