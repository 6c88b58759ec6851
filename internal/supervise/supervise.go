// Package supervise runs a command under a supervisor: a second copy of the running
// program that adopts every process the command leaves behind, and so can end them all.
//
// The supervisor lives outside its starter's process group and keeps time by itself, on a
// clock that counts suspend, so it meets a deadline although its starter is frozen or dead.
// [Guard] runs a command that must not outlive a lease. A [Pool] runs jobs that must
// outlive their starter. Both work on Linux only.
package supervise

import (
	"errors"
	"os"
	"syscall"
	"time"
)

// ErrUnsupported is returned by [Supported] on systems other than Linux.
var ErrUnsupported = errors.New("supervising a command needs Linux: no other system lets Muster find and stop every process that a command starts")

// Command says what to run.
type Command struct {
	Argv []string // Argv[0] is looked up in Env's PATH unless it has a slash
	Env  []string // the whole environment
	Dir  string   // empty for the starter's own
	User *syscall.Credential
}

// Outcome says why a command ended. Pools store it, so values never change.
type Outcome int

// The outcomes.
const (
	Lost       Outcome = iota // the supervisor died, and what the command did is unknown
	Exited                    // the command ended by itself
	NotStarted                // the command could not be started
	Expired                   // the deadline came
	Stopped                   // the starter asked, or the supervisor was told to terminate
)

// Result describes a command that has ended. No process of its tree is left,
// unless it was a [Job] that exited with 0.
type Result struct {
	Outcome  Outcome
	ExitCode int            // as a shell gives it: 128+N after signal N, 127 not found, 126 not runnable
	Signal   syscall.Signal // what killed the command, or 0
	Error    string         // why it was not started, or why its output was not kept
	Omitted  int64          // bytes cut from a job's output
}

// A request goes from starter to supervisor. Zero fields ask for nothing.
type request struct {
	Start    *task
	Deadline instant // the tree is gone by then
	Signal   syscall.Signal
	Stop     bool
}

// A task is a guarded command, or a job if it has an Output.
type task struct {
	ID      string
	Command Command
	Grace   time.Duration // how long before the deadline TERM is sent
	Group   int           // the process group to join; 0 for a new one
	Output  *Output
}

// A reply ends a task.
type reply struct {
	Result   Result
	Recorded bool // the result is in the record, and synced
	Reusable bool // no descendant is left, so the next task's tree is all there will be
}

// An instant is a reading of the boot clock, which all processes of a machine share.
type instant time.Duration

func (t instant) add(d time.Duration) instant { return t + instant(d) }

// killLead is how long before the deadline KILL is sent, so that it has worked by then.
func killLead(grace time.Duration) time.Duration { return min(grace/2, 500*time.Millisecond) }

// processName is the supervisor's argv[0].
const processName = "muster-supervisor"

// Becoming the supervisor here, not in main, spares it the initialisation of most other
// packages, and lets any program that imports this one supervise.
func init() {
	if len(os.Args) == 2 && os.Args[0] == processName {
		os.Exit(serve(os.Args[1]))
	}
}
