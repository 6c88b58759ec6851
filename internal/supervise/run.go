package supervise

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// A run is one task in the hands of the supervisor.
type run struct {
	*supervisor
	task     *task
	deadline instant
	pid      int
	output   *capture // nil for a guarded command

	result    Result
	stopping  bool // TERM has been sent, and the deadline can no longer be put off
	killPause time.Duration
}

// An exit is the end of the command's first process.
type exit struct {
	status syscall.WaitStatus
	alone  bool // no other descendant is left
}

// execute starts the command and returns when the tree is gone or may be left alone.
func (r *run) execute() reply {
	if now() >= r.deadline.add(-r.task.Grace) {
		return reply{Result: Result{Outcome: Expired}, Reusable: true}
	}
	empty := true
	if err := r.start(); err != nil {
		r.result = Result{Outcome: NotStarted, ExitCode: 126, Error: err.Error()}
		if errors.Is(err, fs.ErrNotExist) {
			r.result.ExitCode = 127
		}
	} else {
		empty = r.watch()
	}
	if r.output != nil {
		r.output.finish(&r.result)
	}
	if o := r.task.Output; o != nil {
		r.result.Error = Mask(r.result.Error, o.Secrets)
	}
	return reply{Result: r.result, Reusable: empty}
}

func (r *run) start() error {
	c := r.task.Command
	attr := &syscall.ProcAttr{
		Dir:   c.Dir,
		Env:   c.Env,
		Files: []uintptr{0, 1, 2},
		Sys:   &syscall.SysProcAttr{Setpgid: true, Pgid: r.task.Group, Credential: c.User},
	}
	dieWithParent(attr.Sys)
	path, err := lookPath(c)
	if err != nil {
		return err
	}
	if r.task.Output != nil {
		var pipe *os.File
		if r.output, pipe, err = startCapture(*r.task.Output); err != nil {
			return err
		}
		defer pipe.Close()
		attr.Files[1], attr.Files[2] = pipe.Fd(), pipe.Fd()
	}
	if r.pid, err = syscall.ForkExec(path, c.Argv, attr); err != nil {
		return fmt.Errorf("cannot run %s: %w", c.Argv[0], err)
	}
	return nil
}

// lookPath searches the command's own PATH, which exec.LookPath cannot. Like it,
// it never finds a program through a relative entry.
func lookPath(c Command) (string, error) {
	name := c.Argv[0]
	if strings.Contains(name, "/") {
		return name, nil
	}
	for _, variable := range c.Env {
		list, ok := strings.CutPrefix(variable, "PATH=")
		if !ok {
			continue
		}
		for _, dir := range filepath.SplitList(list) {
			path := filepath.Join(dir, name)
			if info, err := os.Stat(path); err == nil && filepath.IsAbs(dir) && !info.IsDir() && info.Mode()&0o111 != 0 {
				return path, nil
			}
		}
	}
	return "", fmt.Errorf("cannot find %s in PATH: %w", name, fs.ErrNotExist)
}

// watch follows the started command, and reports whether its tree is empty.
func (r *run) watch() bool {
	exited, empty := make(chan exit), make(chan struct{})
	go reap(r.pid, exited, empty)
	requests := r.requests
	r.keepDeadline()
	for {
		select {
		case e := <-exited:
			r.ended(e.status)
			if e.alone {
				return true
			}
			if r.output != nil && r.result.Outcome == Exited && r.result.ExitCode == 0 {
				return false // the job has started a daemon
			}
			r.stop(Exited)
		case <-empty:
			return true
		case request, ok := <-requests:
			if ok {
				r.obey(request)
			} else if requests = nil; r.output == nil {
				r.deadline = min(r.deadline, now().add(r.task.Grace))
				r.stop(Stopped)
			}
		case <-r.terminate:
			r.obey(request{Stop: true})
		case <-r.alarm:
		}
		r.keepDeadline()
	}
}

func (r *run) obey(request request) {
	if request.Deadline != 0 && (!r.stopping || request.Deadline < r.deadline) {
		r.deadline = request.Deadline
	}
	if request.Signal != 0 && r.pid != 0 {
		_ = syscall.Kill(r.pid, request.Signal) // it may just have exited
	}
	if request.Stop {
		r.stop(Stopped)
	}
}

func (r *run) ended(status syscall.WaitStatus) {
	r.pid = 0
	r.result.ExitCode = status.ExitStatus()
	if status.Signaled() {
		r.result.Signal = status.Signal()
		r.result.ExitCode = 128 + int(status.Signal())
	}
	switch {
	case r.stopping:
	case now() >= r.deadline: // the whole machine was paused
		r.result.Outcome = Expired
	default:
		r.result.Outcome = Exited
	}
}

// stop asks the tree to end. A guarded command that is told to stop keeps what remains of
// its lease to clean up in; anything else gets its grace.
func (r *run) stop(why Outcome) {
	if r.stopping {
		return
	}
	r.stopping, r.result.Outcome = true, why
	if r.output != nil || why != Stopped {
		r.deadline = min(r.deadline, now().add(r.task.Grace))
	}
	if now() < r.killTime() {
		ownChildren().signal(syscall.SIGTERM, syscall.SIGCONT)
	}
}

func (r *run) killTime() instant { return r.deadline.add(-killLead(r.task.Grace)) }

// keepDeadline does what is due, and sets the alarm for what comes next.
func (r *run) keepDeadline() {
	if termTime := r.deadline.add(-r.task.Grace); !r.stopping && now() < termTime {
		r.setAlarm(termTime)
		return
	}
	r.stop(Expired)
	if now() < r.killTime() {
		r.setAlarm(r.killTime())
		return
	}
	ownChildren().signal(syscall.SIGKILL)
	r.killPause = nextKillPause(max(r.killPause, firstKillPause))
	r.setAlarm(now().add(r.killPause))
}

// outliveWriters keeps reading a daemon's output, which would otherwise die of SIGPIPE.
func (r *run) outliveWriters() {
	select {
	case <-r.output.drained:
	case <-r.terminate:
	}
}

// reap collects children until there are none. Orphans are adopted before their parent can
// be collected, so having no child proves that the tree is empty.
func reap(first int, exited chan<- exit, empty chan<- struct{}) {
	var e exit
	for pid := 0; pid != first; {
		pid, _ = syscall.Wait4(-1, &e.status, 0, nil)
	}
	e.alone = collect(syscall.WNOHANG)
	exited <- e
	if !e.alone {
		collect(0)
		close(empty)
	}
}

// collect reaps children for as long as wait yields any, and reports whether none is left.
func collect(options int) bool {
	for {
		if pid, err := syscall.Wait4(-1, nil, options, nil); pid == 0 || errors.Is(err, syscall.ECHILD) {
			return pid != 0
		}
	}
}
