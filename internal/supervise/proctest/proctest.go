// Package proctest gives tests a process tree that is hard to kill, and ways to watch it.
package proctest

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Stubborn is shell text that starts three processes and carries on: a child, an orphan in
// a session of its own, and an orphan with no environment. They and the shell ignore TERM,
// and note their pids in the current folder, for [AwaitTree]. All give up after two minutes.
const Stubborn = `trap '' TERM
sleep 120 & echo $! >> pids.new
(setsid sleep 120 & echo $! >> pids.new)
(env -i sleep 120 & echo $! >> pids.new)
echo $$ >> pids.new; echo $PPID > supervisor; mv pids.new pids
`

// Await waits until the condition holds.
func Await(t testing.TB, what string, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, time.Minute, 5*time.Millisecond, "waiting for %s", what)
}

// AwaitFile returns the content of a file once it holds a whole line.
func AwaitFile(t testing.TB, path string) string {
	t.Helper()
	var content []byte
	Await(t, path, func() bool {
		content, _ = os.ReadFile(path)
		return strings.HasSuffix(string(content), "\n")
	})
	return string(content)
}

// AwaitPIDs returns the pids in a file, and kills any still alive at the end of the test.
func AwaitPIDs(t testing.TB, path string) []int {
	t.Helper()
	var pids []int
	for field := range strings.FieldsSeq(AwaitFile(t, path)) {
		pid, err := strconv.Atoi(field)
		require.NoError(t, err)
		pids = append(pids, pid)
		process, _ := os.FindProcess(pid) // pinned, so a reused pid is safe
		t.Cleanup(func() { _ = process.Kill() })
	}
	return pids
}

// AwaitTree returns the pids of a [Stubborn] tree started in dir, and that of its supervisor.
func AwaitTree(t testing.TB, dir string) (tree []int, supervisor int) {
	t.Helper()
	return AwaitPIDs(t, filepath.Join(dir, "pids")), AwaitPIDs(t, filepath.Join(dir, "supervisor"))[0]
}

// Alive returns those of the pids that are running or stopped.
func Alive(pids ...int) []int {
	var alive []int
	for _, pid := range pids {
		status, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
		if err == nil && !strings.Contains(string(status), "State:\tZ") {
			alive = append(alive, pid)
		}
	}
	return alive
}

// AwaitGone waits until none of the pids is alive.
func AwaitGone(t testing.TB, pids ...int) {
	t.Helper()
	Await(t, "processes to end", func() bool { return len(Alive(pids...)) == 0 })
}

// Signal sends a signal to a process that the test has started.
func Signal(t testing.TB, pid int, signal syscall.Signal) {
	t.Helper()
	require.NoError(t, syscall.Kill(pid, signal))
}
