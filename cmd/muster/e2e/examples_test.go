package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/muster-fleet/muster/cmd/muster/clustertest"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

// standIns replace the system's commands. Each keeps its state in the host's work folder, $HOME.
var standIns = map[string]string{
	"systemctl": `echo "$*" >> "$HOME/systemctl.log"`,
	"curl":      `test -e "$HOME/shop/current/healthy"`,
	"apt-get":   `test "$1" = update || echo "${3#linux-image-}" > "$HOME/installed-kernel"`,
	"reboot":    `cp "$HOME/installed-kernel" "$HOME/running-kernel"; echo second > "$HOME/boot-id"`,
	"uname":     `cat "$HOME/running-kernel"`,
	"df":        `echo header; echo /dev/boot 900 400 500 44% /boot`,
	"nginx":     `! grep -q ';;' site.conf`,
}

// startSandboxedHost starts a cluster with one host whose PATH has only the stand-ins and some file tools.
func startSandboxedHost(t *testing.T) (*clustertest.Cluster, *devcluster.Node) {
	t.Helper()
	bin := t.TempDir()
	for name, script := range standIns {
		writeTree(t, bin, map[string]string{name: "#!/bin/sh\n" + script + "\n"})
	}
	for _, tool := range []string{"awk", "cat", "cp", "grep", "gzip", "ln", "mkdir", "mv", "readlink", "rm", "tar"} {
		path, err := exec.LookPath(tool)
		clustertest.Check(t, err)
		clustertest.Check(t, os.Symlink(path, filepath.Join(bin, tool)))
	}
	home := writeTree(t, clustertest.TempDir(t), map[string]string{"boot-id": "first", "running-kernel": "6.0\n"})
	c := clustertest.Start(t, devcluster.Options{
		Servers: 1, Hosts: 1,
		AgentArgs: []string{"--work-dir", home, "--reboot-command", filepath.Join(bin, "reboot"), "--boot-id-file", filepath.Join(home, "boot-id")},
		Place: func(string) devcluster.Placement {
			return devcluster.Placement{Env: []string{"PATH=" + bin, "HOME=" + home}}
		},
	})
	c.Hosts[0].WorkDir = home
	// No example runs unless steps really get this PATH.
	c.Run("exec", "--on", "all", "--", "/bin/sh", "-c", `test "$PATH" = "$0"`, bin).Expect(0)
	return c, c.Hosts[0]
}

func TestExamples(t *testing.T) {
	t.Parallel()
	c, host := startSandboxedHost(t)
	start := func(example string, params ...string) clustertest.Result {
		writeTree(t, host.WorkDir, map[string]string{"systemctl.log": ""})
		args := []string{"run", "start", "../../../examples/" + example + "/workflow.yaml", "--on", "role=web"}
		for _, param := range params {
			args = append(args, "-p", param)
		}
		return c.Run(args...)
	}

	t.Run("app-upgrade", func(t *testing.T) {
		shop := writeTree(t, filepath.Join(host.WorkDir, "shop"), map[string]string{"releases/1.9/version": "1.9"})
		clustertest.Check(t, os.Symlink("releases/1.9", filepath.Join(shop, "current")))
		release := func(files map[string]string) string {
			archive := filepath.Join(t.TempDir(), "shop.tar.gz")
			clustertest.Check(t, exec.CommandContext(t.Context(), "tar", "-czf", archive, "-C", writeTree(t, t.TempDir(), files), ".").Run())
			return "archive=" + archive
		}
		start("app-upgrade", "home="+shop, "version=1.10", release(map[string]string{"version": "1.10", "healthy": ""})).Expect(0)
		expectHostFile(t, host, "shop/current/version", "1.10")
		expectHostFile(t, host, "systemctl.log", "restart shop-api\nrestart shop-worker\n")

		start("app-upgrade", "home="+shop, "version=2.0", "health_timeout=200ms", release(map[string]string{"version": "2.0"})).Expect(1, "healthy")
		expectHostFile(t, host, "shop/current/version", "1.10")
		expectHostFile(t, host, "systemctl.log", "restart shop-api\nrestart shop-worker\nrestart shop-api shop-worker\n")
	})

	t.Run("kernel-patch", func(t *testing.T) {
		start("kernel-patch", "kernel=6.1").Expect(0)
		expectHostFile(t, host, "running-kernel", "6.1\n")
		expectHostFile(t, host, "systemctl.log", "is-system-running\n")
	})

	t.Run("config-push", func(t *testing.T) {
		const want = `server {
    listen 80;
    server_name shop.test;
    add_header X-Served-By "host-1 in rack a";

    location / {
        proxy_set_header Host $host;
        proxy_pass http://127.0.0.1:8080;
    }
}
`
		c.Run("config", "set", "web", "/upstream/port", "8080").Expect(0)
		start("config-push", "sites="+host.WorkDir, "domain=shop.test").Expect(0)
		expectHostFile(t, host, "site.conf", want)
		expectHostFile(t, host, "systemctl.log", "reload nginx\n")

		start("config-push", "sites="+host.WorkDir, "domain=typo;").Expect(1, "install")
		expectHostFile(t, host, "site.conf", want)
		expectHostFile(t, host, "systemctl.log", "")
	})
}
