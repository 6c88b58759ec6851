package supervise

import (
	"context"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Lease is the right to run until a time that keeps moving.
type Lease interface {
	// Deadline returns the time by which work must have stopped,
	// and a channel that closes when that changes.
	Deadline() (time.Time, <-chan struct{})
}

// Guard runs a command whose whole tree is gone by the lease's deadline, whatever becomes of
// the calling process, and is gone when Guard returns. The tree is sent TERM when ctx ends,
// when the caller dies, when the command exits, or grace before the deadline; KILL follows.
//
// The command joins the caller's process group and inherits its open files, so a terminal
// treats the two as one job. It is also sent whatever arrives on signals.
//
// The caller stands in for a supervisor that dies or freezes by adopting and killing its
// descendants, so it must start no other process meanwhile.
func Guard(ctx context.Context, c Command, lease Lease, grace time.Duration, signals <-chan os.Signal) (Result, error) {
	if err := adoptOrphans(); err != nil {
		return Result{}, err
	}
	l, err := spawn(inheritedFiles(), &syscall.SysProcAttr{Setpgid: true})
	if err != nil {
		return Result{}, err
	}
	defer func() {
		_ = l.process.Kill()
		l.dismiss()
	}()

	clocks := readClocks()
	deadline, moved := lease.Deadline()
	l.send(request{Start: &task{Command: c, Grace: grace, Group: syscall.Getpgrp()}, Deadline: clocks.convert(deadline)})
	stop := ctx.Done()
	for {
		select {
		case r, answered := <-l.replies:
			if !answered {
				killInstead(l)
			}
			return r.Result, nil
		case <-moved:
			// The renewal was sent after the clocks were last read, so converting by that
			// reading cannot give back time spent in suspend.
			deadline, moved = lease.Deadline()
			l.send(request{Deadline: clocks.convert(deadline)})
			clocks = readClocks()
		case <-stop:
			stop = nil
			l.send(request{Stop: true})
		case s := <-signals:
			l.send(request{Signal: s.(syscall.Signal)})
		case <-time.After(time.Until(deadline) - killLead(grace)/2):
			return overdue(l), nil
		}
	}
}

// killInstead kills the supervisor's children, and those that have passed from it to this
// process. Older children, such as a shell's `> >(tee log)`, are no part of the command.
func killInstead(l *link) {
	supervisor, _ := readProcess(l.process.Pid)
	adopted := ownChildren()
	tree(func(p process) bool {
		return p.parent == l.process.Pid || adopted(p) && p.pid != supervisor.pid && p.started >= supervisor.started
	}).kill()
}

// overdue kills the command in the supervisor's place. A caller that was itself frozen
// finds the supervisor's answer waiting, and the command may have ended in good time.
func overdue(l *link) Result {
	killInstead(l)
	select {
	case r := <-l.replies:
		if r.Result.Signal != syscall.SIGKILL {
			return r.Result
		}
	case <-time.After(time.Second):
	}
	return Result{Outcome: Expired}
}

// inheritedFiles lists the descriptors from 0 up that this process was started with, as far
// as the first gap. Those beyond it reach the command without being named.
func inheritedFiles() []uintptr {
	files := []uintptr{0, 1, 2}
	for {
		next := uintptr(len(files))
		if flags, err := unix.FcntlInt(next, unix.F_GETFD, 0); err != nil || flags&unix.FD_CLOEXEC != 0 {
			return files
		}
		files = append(files, next)
	}
}

// clocks is a reading of the boot clock and of Go's monotonic clock, in that order,
// so that a pause between the two makes converted times earlier.
type clocks struct {
	boot      instant
	monotonic time.Time
}

func readClocks() clocks { return clocks{now(), time.Now()} }

// convert never returns 0, which in a request means no change.
func (c clocks) convert(t time.Time) instant { return max(c.boot.add(t.Sub(c.monotonic)), 1) }
