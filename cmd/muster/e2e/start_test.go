package e2e

import (
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	ct "github.com/muster-fleet/muster/cmd/muster/clustertest"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

func serverArgs(t *testing.T, dir string, extra ...string) []string {
	return append([]string{"server", "--data-dir", dir, "--listen", ct.FreeAddress(t), "--gossip-listen", ct.FreeAddress(t)}, extra...)
}

func TestABadStartSaysWhyAndLosesNothing(t *testing.T) {
	c, other := ct.Start(t, devcluster.Options{Servers: 1}), ct.Start(t, devcluster.Options{Servers: 1})
	first := c.Servers[0]
	token := c.Run("token", "create", "--join", "server", "--uses", "1").Expect(0).Stdout
	agentToken := c.Run("token", "create", "--join", "agent").Expect(0).Stdout
	foreign, err := other.JoinFlags(ct.Context(t), api.Rule_server)
	ct.Check(t, err)
	dir := ct.TempDir(t)
	join := func(token string, extra ...string) []string {
		return serverArgs(t, dir, append([]string{"--name", "second", "--join", first.Address, "--token-file", ct.WriteFile(t, "token", token)}, extra...)...)
	}

	ct.Run(t, "server").Expect(2, "--data-dir is required")
	ct.Run(t, serverArgs(t, dir)...).Expect(2, "belongs to no cluster", "--init", "--join")
	ct.Run(t, join(token, "--init")...).Expect(2, "only one of them")
	ct.Run(t, serverArgs(t, dir, "--join", first.Address)...).Expect(2, "--token-file")
	ct.Run(t, join(token[:100])...).Expect(2, "not a whole join token")
	ct.Run(t, join(token[:len(token)-9]+"00000000")...).Expect(1, "does not know that join token")
	ct.Run(t, join(agentToken)...).Expect(1, "for the role agent")
	ct.Run(t, join(token, "--token-file", foreign[1])...).Expect(1, "another cluster")
	ct.Run(t, join(token, "--name", first.Name)...).Expect(1, "its own --name")
	ct.Run(t, join(token, "--name", "a b")...).Expect(2, "must start with a letter")
	ct.Run(t, join(token, "--listen", first.Address)...).Expect(1, "already in use", "--listen")
	ct.Run(t, serverArgs(t, first.DataDir)...).Expect(1, "in use by another muster process")

	// None of that used the token up or spoiled the folder. Nor does the way that Windows saves it.
	second := ct.Launch(t, nil, join("\ufeff "+strings.TrimSpace(token)+"\r\n\r\n")...)
	c.Run("cluster", "wait", "--servers", "2").Expect(0, "second")
	ct.Check(t, second.Process.Signal(syscall.SIGTERM))
	second.Wait().Expect(0)

	ct.Run(t, serverArgs(t, dir, "--init")...).Expect(1, "already holds a cluster")
	ct.Run(t, serverArgs(t, dir, foreign...)...).Expect(1, "another cluster")
	ct.Run(t, serverArgs(t, dir, "--join", other.Servers[0].Address)...).Expect(1, "another cluster")
	ct.Run(t, serverArgs(t, dir, "--name", "third")...).Expect(1, `belongs to the server "second"`)
	ct.Check(t, os.Rename(filepath.Join(dir, "raft"), filepath.Join(dir, "moved")))
	ct.Run(t, serverArgs(t, dir)...).Expect(1, "has lost its log")
	ct.Check(t, os.Rename(filepath.Join(dir, "moved"), filepath.Join(dir, "raft")))

	ct.Launch(t, nil, "server", "--data-dir", dir)
	c.Run("cluster", "wait", "--servers", "2").Expect(0)
	// The first server's admin.json has learnt of the second.
	ct.Eventually(t, func() error {
		admin, err := client.ReadContext(filepath.Join(first.DataDir, "admin.json"))
		return ct.Want(len(admin.Servers) == 2, "admin.json has %v, %v", admin.Servers, err)
	})
}

func TestSettingsComeFromFlagsThenVariablesThenAFile(t *testing.T) {
	dir, listen := ct.TempDir(t), ct.FreeAddress(t)
	config := ct.WriteFile(t, "server.yaml", "\ufeffinit: true\r\n\r\ndata_dir: "+dir+" \r\nname: file\r\nListen: 127.0.0.1:1\r\ngossip-listen: "+ct.FreeAddress(t)+"\r\n")
	server := ct.Launch(t, []string{"MUSTER_NAME=variable", "MUSTER_LISTEN=127.0.0.1:2"}, "server", "--config", config, "--listen", listen)
	server.AwaitOutput("muster context import")

	home := []string{"XDG_CONFIG_HOME=" + t.TempDir()}
	run := func(args ...string) ct.Result { return ct.Launch(t, home, args...).Wait() }
	run("status").Expect(1, "no context", "muster context import")
	run("context", "import", filepath.Join(dir, "admin.json")).Expect(0)
	run("status").Expect(0, "led by variable", listen)
	run("context", "use", "missing").Expect(1, "no context is named")
	run("context", "use", "default").Expect(0)
	if shown := run("context", "show").Expect(0, listen); strings.Contains(shown.Stdout, "muster_") {
		t.Errorf("context show printed the token: %s", shown.Stdout)
	}

	run("server", "--config", ct.WriteFile(t, "bad.yaml", "name: a\nlisten_: b\n")).Expect(2, "bad.yaml:2:1", `"listen"`)
	run("server", "--config", ct.WriteFile(t, "bad.yaml", "election-timeout: soon\n")).Expect(2, "bad.yaml:1:19", "soon")
	run("status", "--context", ct.WriteFile(t, "bad.json", "{\n  \"servers\": 5\n}")).Expect(2, "bad.json:2:")
	run("statsu").Expect(2, `"status"`)
	run("lock", "shwo").Expect(2, `"show"`)
	run("status", "-o", "xml").Expect(2, "table or json")

	ct.Check(t, server.Process.Signal(syscall.SIGTERM))
	server.Wait().Expect(0)
	run("status").Expect(1, "cannot reach any server", listen)
}

func TestDevStartsAndStopsRealProcesses(t *testing.T) {
	dir := ct.TempDir(t)
	dev := ct.Launch(t, nil, "dev", "--servers", "3", "--hosts", "2", "--dir", dir)
	dev.AwaitOutput("export MUSTER_CONTEXT=")
	data, err := os.ReadFile(filepath.Join(dir, "cluster.json"))
	ct.Check(t, err)
	var cluster devcluster.Cluster
	ct.Check(t, json.Unmarshal(data, &cluster))
	run := func(args ...string) ct.Result {
		return ct.Run(t, append(args, "--context", filepath.Join(dir, "admin.json"))...)
	}
	hosts := ct.Decode[[]struct {
		Name, Status string
		Labels       map[string]string
	}](run("host", "list", "-o", "json").Expect(0))
	if len(hosts) != 2 || hosts[1].Name != "host-2" || hosts[1].Status != "Up" || hosts[1].Labels["rack"] != "b" || hosts[1].Labels["role"] != "web" {
		t.Errorf("the hosts are %+v", hosts)
	}

	killed := cluster.Servers[0]
	ct.Check(t, syscall.Kill(killed.Pid, syscall.SIGKILL))
	dev.AwaitOutput("server-1 has exited")
	ct.Launch(t, nil, killed.Argv[1:]...)
	run("cluster", "wait", "--servers", "3").Expect(0)

	ct.Check(t, dev.Process.Signal(syscall.SIGINT))
	dev.Wait().Expect(0)
	for _, server := range cluster.Servers[1:] {
		if conn, err := net.Dial("tcp", server.Address); err == nil {
			conn.Close()
			t.Errorf("%s outlived muster dev", server.Name)
		}
	}
	ct.Run(t, "dev", "--dir", dir).Expect(1, "holds a cluster already")
}
