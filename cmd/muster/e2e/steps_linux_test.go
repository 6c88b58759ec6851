package e2e

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/cmd/muster/clustertest"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/supervise/proctest"
)

// writeWorkflow writes a workflow and, beside it, files given as name and content.
func writeWorkflow(t *testing.T, text string, files ...string) string {
	path := clustertest.WriteFile(t, "steps.yaml", "name: steps\n"+text)
	for i := 0; i < len(files); i += 2 {
		require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(path), files[i]), []byte(files[i+1]), 0o600))
	}
	return path
}

func inWorkDir(host *devcluster.Node, name string) string { return filepath.Join(host.WorkDir, name) }

func storedFile(node *devcluster.Node, content string) string {
	return filepath.Join(node.DataDir, "files", fmt.Sprintf("%x", sha256.Sum256([]byte(content))))
}

func TestStepFilesReachHostsThroughNewServersAndARelay(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, devcluster.Options{Servers: 1, Hosts: 1})
	ctx := clustertest.Context(t)
	app := strings.Repeat("a program\n", 100_000)
	c.Run("config", "set", "shop", "/port", "8080").Expect(0)
	c.Run("workflow", "put", writeWorkflow(t, `
params: {version: {type: string}}
steps:
  - {id: app, push: {src: app, dest: bin/app, mode: "0750"}}
  - {id: conf, push: {src: conf, dest: conf, template: true}}
  - {id: check, script: {src: check.sh, args: ["${{ host.name }}"]}}
`, "app", app, "conf", "${{ params.version }} ${{ host.labels.rack }} ${{ config.shop/port }}\n",
		"check.sh", "#!/bin/sh\r\necho \"$1\" $(stat -c '%a %s' bin/app) $(cat conf) > checked\r\n")).Expect(0)

	second, err := c.AddServer(ctx)
	require.NoError(t, err)
	proctest.AwaitFile(t, storedFile(second, app))
	require.NoError(t, os.Remove(storedFile(c.Servers[0], app)))
	relay, err := c.AddHosts(ctx, 1, "--relay")
	require.NoError(t, err)
	c.Run("host", "rebalance", "host-1", "--to", "host-2").Expect(0)
	clustertest.Eventually(t, func() error {
		host, err := c.Client.Host(ctx, "host-1")
		return clustertest.Want(host.GetParent() == "host-2" && host.GetStatus().String() == "Up", "%v, %v", host, err)
	})

	c.Run("run", "start", "steps", "--on", "all", "-p", "version=1.10").Expect(0)
	require.Equal(t, "host-1 750 1000000 1.10 a 8080\n", proctest.AwaitFile(t, inWorkDir(c.Hosts[0], "checked")))
	require.Equal(t, "host-2 750 1000000 1.10 b 8080\n", proctest.AwaitFile(t, inWorkDir(c.Hosts[1], "checked")))
	require.FileExists(t, storedFile(relay[0], app))
	proctest.AwaitFile(t, storedFile(c.Servers[0], app))
}

func TestStepPushWithNoRoomLeavesTheOldFile(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, devcluster.Options{Servers: 1, Hosts: 1, Place: func(name string) devcluster.Placement {
		if name != "host-1" {
			return devcluster.Placement{}
		}
		return devcluster.Placement{Wrapper: []string{"sh", "-c", `ulimit -f 1024; exec "$0" "$@"`}}
	}})
	require.NoError(t, os.WriteFile(inWorkDir(c.Hosts[0], "app"), []byte("old\n"), 0o600))
	file := writeWorkflow(t, "steps: [{id: app, push: {src: app, dest: app}}]", "app", strings.Repeat("new\n", 1<<20))
	c.Run("run", "start", file, "--on", "all").Expect(1, "file too large")
	require.Equal(t, "old\n", proctest.AwaitFile(t, inWorkDir(c.Hosts[0], "app")))
	left, _ := os.ReadDir(c.Hosts[0].WorkDir)
	require.Len(t, left, 1)
}

func TestStepsOutliveTheirAgent(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, devcluster.Options{Servers: 1, Hosts: 1})
	host := c.Hosts[0]
	run := c.Launch("run", "start", "--on", "all", writeWorkflow(t, `
steps:
  - {id: daemon, shell: 'sleep 120 & echo $! > daemon'}
  - {id: slow, shell: 'echo slow >> log; until [ -e go ]; do sleep 0.02; done'}
  - {id: agent, restart_agent: true}
  - {id: boot, reboot: {command: [sh, -c, 'echo $PPID > supervisor; echo reboot >> log']}}
  - {id: stuck, timeout: 2s, shell: 'echo stuck >> log; setsid sleep 120 & echo $! > orphan; wait'}
`))
	log := inWorkDir(host, "log")
	proctest.AwaitFile(t, log)
	daemon := proctest.AwaitPIDs(t, inWorkDir(host, "daemon"))
	host.Kill()
	require.NoError(t, host.Start())
	require.NoError(t, os.WriteFile(inWorkDir(host, "go"), nil, 0o600))

	proctest.Await(t, "the reboot command", func() bool { return proctest.AwaitFile(t, log) == "slow\nreboot\n" })
	require.Equal(t, 3, strings.Count(host.LogTail(1000), "agent: running"), "it was started twice, and restarted itself once")
	host.Kill()
	_ = syscall.Kill(proctest.AwaitPIDs(t, inWorkDir(host, "supervisor"))[0], syscall.SIGKILL)
	require.NoError(t, os.WriteFile(c.Path("host-1.boot-id"), []byte("second\n"), 0o600))
	require.NoError(t, host.Start())

	run.Wait().Expect(1, "timed out after 2s")
	require.Equal(t, "slow\nreboot\nstuck\n", proctest.AwaitFile(t, log))
	require.Empty(t, proctest.Alive(proctest.AwaitPIDs(t, inWorkDir(host, "orphan"))...))
	require.Equal(t, daemon, proctest.Alive(daemon...))
}

func TestStepOutputIsFollowedThroughATakeover(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, devcluster.Options{Servers: 3, Hosts: 1})
	id := strings.TrimSpace(c.Run("run", "start", "--on", "all", "--detach", "-p", "key=hunter2", writeWorkflow(t, `
params: {key: {type: string, secret: true}}
steps:
  - id: talk
    shell: |
      echo "key=$MUSTER_PARAM_KEY"
      until [ -e go ]; do sleep 0.02; done
      yes "$(echo flood | tr a-z A-Z)" | head -c 100000000
      echo; echo the end
`)).Expect(0).Stdout)
	logs := c.Launch("run", "logs", id, "--follow", "--host", "host-1")
	logs.AwaitOutput("key=***\n")
	c.Leader().Kill()
	require.NoError(t, os.WriteFile(inWorkDir(c.Hosts[0], "go"), nil, 0o600))
	result := logs.Wait()
	require.Zero(t, result.Code, result.Stderr)
	require.Equal(t, 1, strings.Count(result.Stdout, "key="))
	require.Equal(t, 1, strings.Count(result.Stdout, "[muster: output truncated"))
	require.True(t, strings.HasSuffix(result.Stdout, "the end\n"))
	require.InDelta(t, limits.OutputHeadBytes+limits.OutputTailBytes, len(result.Stdout), 100)

	require.NoError(t, filepath.WalkDir(c.Path(), func(path string, _ fs.DirEntry, _ error) error {
		content, _ := os.ReadFile(path)
		require.False(t, strings.Contains(string(content), "hunter2"), "the secret is in %s", path)
		require.False(t, strings.Contains(path, "server-") && strings.Contains(string(content), "FLOOD"), "output is in %s", path)
		return nil
	}))

	status, body := c.HTTP(c.Leader(), "GET", "/v1/runs/"+id+"/output?hosts=host-9", "")
	require.Equal(t, 404, status, body)
	c.Hosts[0].Stop()
	c.Run("run", "logs", id).Expect(1, "not connected")
}
