package supervise

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/supervise/proctest"
)

const (
	wrapperName = "wrapper"
	testGrace   = 200 * time.Millisecond
)

// TestMain lets tests run Guard in a process of its own, as it requires.
func TestMain(m *testing.M) {
	if os.Args[0] != wrapperName {
		os.Exit(m.Run())
	}
	signals := make(chan os.Signal, 1)
	Notify(signals, syscall.SIGUSR1)
	command := Command{Argv: []string{"sh", "-c", os.Args[1]}, Env: os.Environ()}
	result, err := Guard(context.Background(), command, newTestLease(), testGrace, signals)
	fmt.Println(result.Outcome, result.ExitCode, err)
}

// A testLease lasts an hour, until USR2 cuts it to a second.
type testLease struct{ cut chan struct{} }

func newTestLease() testLease {
	l, signals := testLease{make(chan struct{})}, make(chan os.Signal, 1)
	Notify(signals, syscall.SIGUSR2)
	go func() { <-signals; close(l.cut) }()
	return l
}

func (l testLease) Deadline() (time.Time, <-chan struct{}) {
	select {
	case <-l.cut:
		return time.Now().Add(time.Second), nil
	default:
		return time.Now().Add(time.Hour), l.cut
	}
}

func wrapper(t *testing.T, text string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", text)
	cmd.Args[0], cmd.Dir = wrapperName, t.TempDir()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

func startWrapper(t *testing.T, text string) (*exec.Cmd, *bufio.Reader) {
	cmd := wrapper(t, text)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	return cmd, bufio.NewReader(stdout)
}

func requireOutcome(t *testing.T, stdout *bufio.Reader, want Outcome) {
	line, err := stdout.ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, fmt.Sprint(want), strings.Fields(line)[0])
}

func TestGuardPassesFilesAndExitCode(t *testing.T) {
	t.Parallel()
	extra, feed, err := os.Pipe()
	require.NoError(t, err)
	defer extra.Close()
	_, _ = io.WriteString(feed, "three\n")
	feed.Close()
	cmd := wrapper(t, "cat; cat <&3; "+listDescriptors+"; exit 7")
	cmd.Stdin, cmd.ExtraFiles = strings.NewReader("input\n"), []*os.File{extra}
	output, err := cmd.Output()
	require.NoError(t, err)
	require.Equal(t, "input\nthree\n0\n1\n2\n3\n"+fmt.Sprintln(Exited, 7, nil), string(output))
}

func TestGuardEndsTheWholeTree(t *testing.T) {
	t.Parallel()
	type pids struct{ wrapper, supervisor int }
	for name, c := range map[string]struct {
		fault func(*testing.T, pids)
		want  Outcome
	}{
		"command ends on a forwarded signal": {func(t *testing.T, p pids) { proctest.Signal(t, p.wrapper, syscall.SIGUSR1) }, Exited},
		"lease runs out":                     {func(t *testing.T, p pids) { proctest.Signal(t, p.wrapper, syscall.SIGUSR2) }, Expired},
		"supervisor killed":                  {func(t *testing.T, p pids) { proctest.Signal(t, p.supervisor, syscall.SIGKILL) }, Lost},
		"supervisor frozen": {func(t *testing.T, p pids) {
			proctest.Signal(t, p.supervisor, syscall.SIGSTOP)
			proctest.Signal(t, p.wrapper, syscall.SIGUSR2)
		}, Expired},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cmd, stdout := startWrapper(t, proctest.Stubborn+"wait")
			tree, supervisor := proctest.AwaitTree(t, cmd.Dir)
			c.fault(t, pids{cmd.Process.Pid, supervisor})
			requireOutcome(t, stdout, c.want)
			require.Empty(t, proctest.Alive(tree...))
		})
	}
}

func TestTreeDiesWithTheWrappersProcessGroup(t *testing.T) {
	t.Parallel()
	cmd, _ := startWrapper(t, proctest.Stubborn+"wait")
	tree, supervisor := proctest.AwaitTree(t, cmd.Dir)
	proctest.Signal(t, -cmd.Process.Pid, syscall.SIGKILL)
	proctest.AwaitGone(t, append(tree, supervisor)...)
}

func TestTreeThatKeepsForkingIsKilled(t *testing.T) {
	t.Parallel()
	cmd, stdout := startWrapper(t, proctest.Stubborn+"for i in $(seq 300); do (setsid sleep 120 &); sleep 0.005; done; wait")
	proctest.AwaitTree(t, cmd.Dir)
	proctest.Signal(t, cmd.Process.Pid, syscall.SIGKILL)
	_, err := io.ReadAll(stdout) // ends when the last process that has the pipe does
	require.NoError(t, err)
	require.Empty(t, tree(func(p process) bool {
		dir, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd", p.pid))
		name, _ := procFile(p.pid, "comm")
		return dir == cmd.Dir && string(name) == "sleep\n"
	}).members())
}
