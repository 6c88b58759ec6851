//go:build netconf

package e2e

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	ct "github.com/muster-fleet/muster/cmd/muster/clustertest"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

// debianPython is the one that python3-ncclient is installed for.
const debianPython = "/usr/bin/python3"

// TestStockClients drives three servers with ncclient and yangcli, on the IETF's modules.
func TestStockClients(t *testing.T) {
	c := ct.Start(t, devcluster.Options{Servers: 3})
	var modules []string
	for _, name := range []string{
		"ietf-interfaces", "ietf-ip", "ietf-system", "iana-if-type", "iana-crypt-hash", "ietf-inet-types", "ietf-yang-types", "ietf-netconf-acm",
	} {
		found, err := filepath.Glob(filepath.Join(os.Getenv("MUSTER_YANG"), name+"@*.yang"))
		ct.Check(t, ct.Want(err == nil && len(found) == 1, "MUSTER_YANG must name a folder with one revision of %s", name))
		modules = append(modules, found...)
	}
	routes, err := filepath.Abs("testdata/routes.yang")
	ct.Check(t, err)
	for _, store := range []string{"net", "default"} {
		c.Run(append([]string{"config", "schema", "add", store, routes}, modules...)...).Expect(0)
	}

	run := func(t *testing.T, input, program string, args ...string) string {
		cmd := exec.CommandContext(ct.Context(t), program, args...)
		cmd.Dir, cmd.Stdin, cmd.WaitDelay = t.TempDir(), strings.NewReader(input), time.Second
		cmd.Env = append(os.Environ(), "HOME="+cmd.Dir, "DIR="+c.Path(), "MUSTER_CONTEXT="+c.ContextFile(), "PATH="+filepath.Dir(ct.Binary())+":/usr/bin:/bin")
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v:\n%s", program, err, output)
		}
		return string(output)
	}

	t.Run("ncclient", func(t *testing.T) {
		script, err := filepath.Abs("testdata/ncclient_test.py")
		ct.Check(t, err)
		run(t, "", debianPython, "-Wignore", script)
	})

	t.Run("the example in the docs", func(t *testing.T) {
		page, err := os.ReadFile("../../../docs/netconf.md")
		ct.Check(t, err)
		output := run(t, string(regexp.MustCompile("(?s)```python\n(.*?)```").FindSubmatch(page)[1]), debianPython, "-")
		ct.Check(t, ct.Want(strings.Contains(output, "<replicas>4</replicas>"), "it printed:\n%s", output))
		c.Run("config", "get", "shop", "/web/replicas").Expect(0, "4")
	})

	t.Run("yangcli", func(t *testing.T) {
		host, port, _ := net.SplitHostPort(c.Servers[1].Netconf)
		script := ct.WriteFile(t, "script", `get-locks
merge /system/location --value=yangcli-rack
merge /interfaces/interface[name='yc0']/type --value=ethernetCsmacd
validate source=candidate
commit
release-locks
sget-config /system source=running
sget /netconf-state/sessions
`)
		output := run(t, "", "yangcli", "--server="+host, "--ncport="+port, "--user=admin", "--password="+c.Context.Token, "--batch-mode", "--run-script="+script)
		ct.Check(t, ct.Want(strings.Contains(output, "location yangcli-rack") && strings.Contains(output, "netconf-ssh") && !strings.Contains(output, "Error"),
			"it printed:\n%s", output))
		c.Run("config", "get", "default", "/ietf-interfaces:interfaces/interface[name=yc0]/type").Expect(0, "iana-if-type:ethernetCsmacd")
	})
}
