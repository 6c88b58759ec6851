package supervise

import (
	"encoding/gob"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"
)

// sendTimeout is how long a supervisor may leave a full socket unread.
const sendTimeout = 10 * time.Second

// A link is the starter's hold on a supervisor.
type link struct {
	process  *os.Process
	socket   *os.File
	requests *gob.Encoder
	replies  chan reply // closed when the supervisor goes
}

// spawn starts a supervisor with the given descriptors, and its socket after them.
func spawn(files []uintptr, attr *syscall.SysProcAttr) (*link, error) {
	ends, err := socketPair()
	if err != nil {
		return nil, fmt.Errorf("start a supervisor: %w", err)
	}
	defer syscall.Close(ends[1])
	socket := os.NewFile(uintptr(ends[0]), "supervisor")
	// /proc/self/exe is this very program even after an upgrade has replaced its file.
	pid, err := syscall.ForkExec("/proc/self/exe", []string{processName, strconv.Itoa(len(files))}, &syscall.ProcAttr{
		Env:   []string{"GOMAXPROCS=2"},
		Files: append(files, uintptr(ends[1])),
		Sys:   attr,
	})
	if err != nil {
		socket.Close()
		return nil, fmt.Errorf("start a supervisor from /proc/self/exe: %w", err)
	}
	l := &link{socket: socket, requests: gob.NewEncoder(socket), replies: make(chan reply, 1)}
	l.process, _ = os.FindProcess(pid) // never fails on Unix
	go receive(socket, l.replies)
	return l, nil
}

// send kills a supervisor that cannot be told, so that every failure shows as closed replies.
func (l *link) send(r request) {
	_ = l.socket.SetWriteDeadline(time.Now().Add(sendTimeout))
	if l.requests.Encode(r) != nil {
		_ = l.process.Kill()
	}
}

// dismiss tells the supervisor that no task will follow, and waits for it to exit.
func (l *link) dismiss() {
	l.socket.Close()
	_, _ = l.process.Wait()
}
