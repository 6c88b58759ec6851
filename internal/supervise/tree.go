package supervise

import (
	"bytes"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// A process is a row of the kernel's process table.
type process struct {
	pid, parent, session int
	started              uint64 // in clock ticks; tells it from a later process with the same pid
	dead                 bool
}

func procFile(pid int, name string) ([]byte, error) {
	return os.ReadFile("/proc/" + strconv.Itoa(pid) + "/" + name)
}

func readProcess(pid int) (process, bool) {
	stat, err := procFile(pid, "stat")
	// The fields follow the name, which may itself hold spaces and brackets.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	const state, parent, session, threads, started = 0, 1, 3, 17, 19
	if err != nil || len(fields) <= started {
		return process{}, false
	}
	// A process whose first thread has ended looks like a zombie while the others run.
	p := process{pid: pid, dead: fields[state] == "Z" && fields[threads] == "1"}
	p.started, _ = strconv.ParseUint(fields[started], 10, 64)
	p.parent, _ = strconv.Atoi(fields[parent])
	p.session, _ = strconv.Atoi(fields[session])
	return p, true
}

// A tree picks the roots of a set of process trees.
type tree func(process) bool

func ownChildren() tree {
	self := os.Getpid()
	return func(p process) bool { return p.parent == self }
}

// markVariable carries a job's ID in the environment of its processes,
// by which they can be found after their supervisor has died.
const markVariable = "MUSTER_JOB"

func isMark(variable string) bool { return strings.HasPrefix(variable, markVariable+"=") }

func marked(id string) tree {
	mark := markVariable + "=" + id
	return func(p process) bool {
		environment, _ := procFile(p.pid, "environ")
		return slices.Contains(strings.Split(string(environment), "\x00"), mark)
	}
}

// members lists the living roots and their descendants, parents first.
// It leaves out this process and what only descends from it.
func (t tree) members() []process {
	entries, _ := os.ReadDir("/proc")
	self := os.Getpid()
	var found []process
	children := map[int][]process{}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == self {
			continue
		}
		switch p, ok := readProcess(pid); {
		case !ok:
		case t(p):
			found = append(found, p)
		default:
			children[p.parent] = append(children[p.parent], p)
		}
	}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].pid]...)
	}
	return slices.DeleteFunc(found, func(p process) bool { return p.dead })
}

// signal sends the signals to every member, and returns how many members there were.
func (t tree) signal(signals ...syscall.Signal) int {
	members := t.members()
	for _, p := range members {
		handle, _ := os.FindProcess(p.pid) // pins the process, so the check below stays true
		if current, ok := readProcess(p.pid); ok && current.started == p.started {
			for _, s := range signals {
				_ = handle.Signal(s) // one that refuses stays a member, and is waited for
			}
		}
		_ = handle.Release()
	}
	return len(members)
}

// kill returns once no member is left. One pass is not enough: a member may fork meanwhile.
func (t tree) kill() {
	for pause := firstKillPause; t.signal(syscall.SIGKILL) > 0; pause = nextKillPause(pause) {
		time.Sleep(pause)
	}
}

const firstKillPause = time.Millisecond

// nextKillPause backs off, for the sake of a process that cannot be killed.
func nextKillPause(pause time.Duration) time.Duration { return min(pause*5/4, time.Second) }
