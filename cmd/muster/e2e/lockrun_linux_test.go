package e2e

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/clustertest"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
	"github.com/muster-fleet/muster/internal/supervise/proctest"
)

// A lockHolder is a `lock run` whose command is a tree that ignores TERM.
type lockHolder struct {
	*clustertest.Process
	tree       []int
	supervisor int
	token      uint64
}

func startLockHolder(t *testing.T, via client.Context, name string, flags ...string) lockHolder {
	dir := clustertest.TempDir(t)
	contextFile := filepath.Join(dir, "context.json")
	require.NoError(t, via.Write(contextFile))
	text := `cd "$0"; echo $MUSTER_FENCING_TOKEN > token; ` + proctest.Stubborn + "wait"
	args := append(append([]string{"lock", "run", name, "--context", contextFile}, flags...), "--", "sh", "-c", text, dir)
	h := lockHolder{Process: clustertest.Launch(t, nil, args...)}
	h.tree, h.supervisor = proctest.AwaitTree(t, dir)
	h.token, _ = strconv.ParseUint(strings.TrimSpace(proctest.AwaitFile(t, filepath.Join(dir, "token"))), 10, 64)
	return h
}

func TestLockRunTreeIsGoneAtTheNextGrant(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, devcluster.Options{Servers: 1})
	var cases sync.WaitGroup // They mostly wait, so all run at once however few cores there are.
	type fault func(*testing.T, lockHolder, *clustertest.Proxy)
	for name, test := range map[string]struct {
		fault fault
		flags []string
		next  []client.LockOption
		code  int
		says  string
	}{
		"cut-off": {code: 76, says: "could not be renewed", fault: func(_ *testing.T, _ lockHolder, p *clustertest.Proxy) {
			p.DropRequests.Store(true)
			p.DropReplies.Store(true)
		}},
		"frozen": {code: 76, says: "could not be renewed", fault: func(t *testing.T, h lockHolder, _ *clustertest.Proxy) {
			proctest.Signal(t, h.Process.Process.Pid, syscall.SIGSTOP)
		}},
		"killed": {code: -1, fault: func(t *testing.T, h lockHolder, _ *clustertest.Proxy) {
			proctest.Signal(t, h.Process.Process.Pid, syscall.SIGKILL)
		}},
		"supervisor-killed": {code: 76, says: "supervisor was killed", fault: func(t *testing.T, h lockHolder, _ *clustertest.Proxy) {
			proctest.Signal(t, h.supervisor, syscall.SIGKILL)
		}},
		"command-ends": {code: 128 + int(syscall.SIGUSR1), fault: func(t *testing.T, h lockHolder, _ *clustertest.Proxy) {
			proctest.Signal(t, h.Process.Process.Pid, syscall.SIGUSR1)
		}},
		"pre-empted": {code: 76, says: "firefighter", flags: []string{"--priority", "10"}, next: []client.LockOption{client.Priority(90)}},
		"max-hold":   {code: 76, says: "lost the lock", flags: []string{"--max-hold", "3s"}},
	} {
		check := func(t *testing.T) {
			proxy := clustertest.NewProxy(t, c.Servers[0].Address)
			holder := startLockHolder(t, c.Via(proxy.Address), name, append(test.flags, "--ttl", "4s")...)
			if test.fault != nil {
				test.fault(t, holder, proxy)
			}
			ctx := clustertest.Context(t)
			session, err := c.Client.NewSession(ctx, client.Name("firefighter"))
			require.NoError(t, err)
			next, err := session.Lock(ctx, name, test.next...)
			require.NoError(t, err)
			require.Empty(t, proctest.Alive(holder.tree...))
			require.Greater(t, next.Token(), holder.token)

			_ = holder.Process.Process.Signal(syscall.SIGCONT)
			holder.Wait().Expect(test.code, test.says)
			require.NoError(t, next.Unlock(ctx), "the old holder left the new one alone")
		}
		cases.Go(func() { t.Run(name, check) })
	}
	cases.Wait()
}

func TestLockRun(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, devcluster.Options{Servers: 1})
	run := func(args ...string) clustertest.Result { return c.Run(append([]string{"lock", "run"}, args...)...) }
	run("job", "--", "sh", "-c", "echo $MUSTER_LOCK; exit 7").Expect(7, "job\n")
	run("job", "--wait", "0", "--", "true").Expect(0)
	run("job", "--", "no-such-program").Expect(127, "no-such-program")
	run("job", "--", os.DevNull).Expect(126)
	run("job", "true").Expect(2, "then --")
	run("job", "--ttl", "1h", "--", "true").Expect(2, "--ttl")

	first := c.Launch("lock", "run", "job", "--min-hold", "1h", "--", "echo", "done")
	first.AwaitOutput("done")
	require.Empty(t, run("job", "--wait", "0", "--", "echo", "again").Expect(75).Stdout)
	require.Empty(t, run("job", "--wait", "200ms", "--", "echo", "again").Expect(75).Stdout)
	proctest.Signal(t, first.Process.Pid, syscall.SIGTERM)
	first.Wait().Expect(0)

	run("job", "--wait", "0", "--limit", "2", "--", clustertest.Binary(), "lock", "run", "job", "--wait", "0", "--limit", "2", "--", "true").Expect(0)

	c.Servers[0].Kill()
	run("job", "--wait", "0", "--", "true").Expect(75, "cannot reach")
}

func TestLockRunSurvivesAnElection(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, devcluster.Options{Servers: 3})
	holder := startLockHolder(t, c.Context, "job")
	c.Leader().Kill()
	c.Run("lock", "run", "job", "--wait", "0", "--", "true").Expect(75)
	require.Equal(t, holder.tree, proctest.Alive(holder.tree...))
	c.Run("lock", "release", "job", "--force").Expect(0)
	holder.AwaitOutput("lost the lock job")
	for _, pid := range holder.tree {
		_ = syscall.Kill(pid, syscall.SIGKILL) // it would use the rest of its lease
	}
	holder.Wait().Expect(76)
}

func TestLockRunKeepsTheTerminal(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, devcluster.Options{Servers: 1})
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	require.NoError(t, err)
	defer keyboard.Close()
	require.NoError(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	require.NoError(t, err)
	defer terminal.Close()

	const text = `trap 'echo interrupt >> log' INT; read name < /dev/tty; echo "$name" > log; until read last; do :; done; exit 3`
	cmd := exec.CommandContext(clustertest.Context(t), clustertest.Binary(), "lock", "run", "job", "--context", c.ContextFile(), "--", "sh", "-c", text)
	cmd.Dir, cmd.Stdin, cmd.SysProcAttr = t.TempDir(), terminal, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	require.NoError(t, cmd.Start())
	log := filepath.Join(cmd.Dir, "log")
	for _, step := range [][2]string{{"typed\n", "typed\n"}, {"\x03", "typed\ninterrupt\n"}} {
		_, _ = io.WriteString(keyboard, step[0])
		proctest.Await(t, step[1], func() bool { return proctest.AwaitFile(t, log) == step[1] })
	}
	_, _ = io.WriteString(keyboard, "bye\n")
	require.EqualError(t, cmd.Wait(), "exit status 3")
	require.Equal(t, "typed\ninterrupt\n", proctest.AwaitFile(t, log))
}
