package supervise

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/supervise/proctest"
)

const listDescriptors = "for n in 0 1 2 3 4 5 6 7 8 9; do test -e /proc/$$/fd/$n && echo $n; done"

func openPool(t testing.TB, dir string, recovering ...string) *Pool {
	pool, err := OpenPool(dir, time.Minute, recovering)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func shellJob(t testing.TB, text string) Job {
	dir := t.TempDir()
	return Job{
		ID:      rand.Text(),
		Command: Command{Argv: []string{"sh", "-c", text}, Env: os.Environ(), Dir: dir},
		Timeout: time.Minute,
		Grace:   100 * time.Millisecond,
		Output:  Output{Path: filepath.Join(dir, "output"), Head: 100, Tail: 20},
	}
}

// startJob returns the job's slot, and a function that waits for its result.
func startJob(ctx context.Context, t testing.TB, pool *Pool, job Job, stop <-chan struct{}) (string, func() Result) {
	slot, err := pool.Get()
	require.NoError(t, err)
	done := make(chan Result, 1)
	go func() {
		result, _ := slot.Run(ctx, job, stop)
		slot.Release()
		done <- result
	}()
	return slot.Name, func() Result { return <-done }
}

func runJob(t testing.TB, pool *Pool, job Job) (Result, string) {
	_, wait := startJob(t.Context(), t, pool, job, nil)
	result := wait()
	output, _ := os.ReadFile(job.Output.Path)
	return result, string(output)
}

func TestJobResults(t *testing.T) {
	t.Parallel()
	pool := openPool(t, t.TempDir())
	result, output := runJob(t, pool, shellJob(t, "echo out; echo err >&2; cat; exit 7"))
	require.Equal(t, Result{Outcome: Exited, ExitCode: 7}, result)
	require.Equal(t, "out\nerr\n", output)

	result, _ = runJob(t, pool, shellJob(t, "kill -USR1 0"))
	require.Equal(t, Result{Outcome: Exited, ExitCode: 128 + int(syscall.SIGUSR1), Signal: syscall.SIGUSR1}, result)

	_, output = runJob(t, pool, shellJob(t, listDescriptors))
	require.Equal(t, "0\n1\n2\n", output, "neither the record nor the socket is inherited")

	for program, code := range map[string]int{"no-such-program": 127, "/dev/null": 126} {
		job := shellJob(t, "")
		job.Command.Argv = []string{program}
		result, _ = runJob(t, pool, job)
		require.Equal(t, NotStarted, result.Outcome)
		require.Equal(t, code, result.ExitCode)
		require.Contains(t, result.Error, program)
	}
}

func TestOutputIsMaskedThenCapped(t *testing.T) {
	t.Parallel()
	job := shellJob(t, "printf hun; printf ter2; head -c 100000000 /dev/zero | tr '\\0' x; echo the end: hunter2")
	job.Output.Secrets = []string{"hunter2"}
	result, output := runJob(t, openPool(t, t.TempDir()), job)
	require.Equal(t, Result{Outcome: Exited, Omitted: 99999896}, result)
	require.Equal(t, "***"+strings.Repeat("x", 97)+"\n[muster: output truncated, 99999896 bytes omitted]\nxxxxxxxthe end: ***\n", output)
}

func TestSupervisorIsReusedUntilIdle(t *testing.T) {
	t.Parallel()
	pool := openPool(t, t.TempDir())
	_, first := runJob(t, pool, shellJob(t, "echo $PPID"))
	pool.idleTime = time.Millisecond
	job := shellJob(t, "echo $PPID")
	_, second := runJob(t, pool, job)
	require.Equal(t, first, second)
	proctest.AwaitGone(t, proctest.AwaitPIDs(t, job.Output.Path)...)
	proctest.Await(t, "the record to go", func() bool {
		records, _ := os.ReadDir(pool.dir)
		return len(records) == 0
	})
}

func TestUnsuccessfulJobLeavesNoProcess(t *testing.T) {
	t.Parallel()
	for name, outcome := range map[string]Outcome{"failure": Exited, "stop": Stopped, "killed supervisor": Lost} {
		t.Run(name, func(t *testing.T) {
			job, stop := shellJob(t, proctest.Stubborn+"until [ -e fail ]; do sleep 0.01; done; exit 1"), make(chan struct{})
			_, wait := startJob(t.Context(), t, openPool(t, t.TempDir()), job, stop)
			tree, supervisor := proctest.AwaitTree(t, job.Command.Dir)
			switch outcome {
			case Exited:
				require.NoError(t, os.WriteFile(filepath.Join(job.Command.Dir, "fail"), nil, 0o600))
			case Stopped:
				close(stop)
			default:
				proctest.Signal(t, supervisor, syscall.SIGKILL)
			}
			require.Equal(t, outcome, wait().Outcome)
			require.Empty(t, proctest.Alive(tree...))
		})
	}
}

func TestDaemonOutlivesItsJobAndALaterTimeout(t *testing.T) {
	t.Parallel()
	pool := openPool(t, t.TempDir())
	job := shellJob(t, "(until [ -e speak ]; do sleep 0.01; done; echo late; echo > spoke) & echo $! > daemon; echo started")
	result, output := runJob(t, pool, job)
	require.Equal(t, Result{Outcome: Exited}, result)
	require.Equal(t, "started\n", output)
	proctest.AwaitPIDs(t, filepath.Join(job.Command.Dir, "daemon"))

	later := shellJob(t, "trap 'exit 0' TERM; sleep 120 & wait")
	later.Timeout = 200 * time.Millisecond
	result, _ = runJob(t, pool, later)
	require.Equal(t, Expired, result.Outcome)

	require.NoError(t, os.WriteFile(filepath.Join(job.Command.Dir, "speak"), nil, 0o600))
	proctest.AwaitFile(t, filepath.Join(job.Command.Dir, "spoke"))
}

func TestRecover(t *testing.T) {
	t.Parallel()
	for name, outcome := range map[string]Outcome{"result": Exited, "stop": Stopped, "killed supervisor": Lost} {
		t.Run(name, func(t *testing.T) {
			dir, stop := t.TempDir(), make(chan struct{})
			job := shellJob(t, "echo $PPID > supervisor; setsid sleep 120 & echo $! $$ > pids; until [ -e go ]; do sleep 0.01; done; echo late; exit 3")
			ctx, leave := context.WithCancel(t.Context())
			slot, wait := startJob(ctx, t, openPool(t, dir), job, nil)
			tree, supervisor := proctest.AwaitTree(t, job.Command.Dir)
			leave()
			wait()

			switch outcome {
			case Exited:
				require.NoError(t, os.WriteFile(filepath.Join(job.Command.Dir, "go"), nil, 0o600))
			case Stopped:
				close(stop)
			default:
				proctest.Signal(t, supervisor, syscall.SIGKILL)
			}
			result, err := openPool(t, dir, slot).Recover(t.Context(), slot, job.ID, stop)
			require.NoError(t, err)
			require.Equal(t, outcome, result.Outcome)
			require.Empty(t, proctest.Alive(tree...))
			if outcome == Exited {
				require.Equal(t, 3, result.ExitCode)
				require.Equal(t, "late\n", proctest.AwaitFile(t, job.Output.Path))
			}
		})
	}
}

func TestRecoverDoesNotTakeAnEarlierJobsResult(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	pool := openPool(t, dir)
	slot, wait := startJob(t.Context(), t, pool, shellJob(t, "true"), nil)
	wait()
	pool.Close()
	result, err := openPool(t, dir, slot).Recover(t.Context(), slot, "never-sent", nil)
	require.NoError(t, err)
	require.Equal(t, Lost, result.Outcome)
}

func BenchmarkJob(b *testing.B) {
	pool, job := openPool(b, b.TempDir()), shellJob(b, "")
	job.Command.Argv = []string{"true"}
	for b.Loop() {
		runJob(b, pool, job)
	}
}
