// Package clustertest runs tests against the built binary: a cluster of real processes, and the
// command line as a user types it.
package clustertest

import (
	"context"
	"fmt"
	"os"

	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

// Timeout bounds every wait. It is for a machine that is very busy, and no test asserts on it.
const Timeout = 90 * time.Second

const (
	pollPeriod = 20 * time.Millisecond
	logLines   = 25
)

var binary string

// Main builds the binary and runs the tests. A package's TestMain calls it.
func Main(m *testing.M) {
	dir, err := os.MkdirTemp("", "muster-test-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	if binary, err = devcluster.Build(dir); err != nil {
		panic(err)
	}
	m.Run()
}

// Binary returns the path of the built binary.
func Binary() string { return binary }

// Cluster is a cluster that ends with its test.
type Cluster struct {
	*devcluster.Cluster
	t testing.TB
}

// Start returns a cluster that is ready. If the test fails, it prints the end of each node's log.
func Start(t testing.TB, options devcluster.Options) *Cluster {
	t.Helper()
	options.Binary, options.Dir = binary, TempDir(t)
	cluster, err := devcluster.Start(Context(t), options)
	Check(t, err)
	t.Cleanup(func() {
		cluster.Kill()
		if t.Failed() {
			for _, node := range cluster.Nodes() {
				t.Logf("%s:\n%s", node.Name, node.LogTail(logLines))
			}
		}
	})
	return &Cluster{cluster, t}
}

// TempDir is t.TempDir with a short path, for a folder that a process may write to as it dies.
func TempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "muster-")
	Check(t, err)
	t.Cleanup(func() { Eventually(t, func() error { return os.RemoveAll(dir) }) })
	return dir
}

// Context returns a context that ends with the test, or after Timeout.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Timeout)
	t.Cleanup(cancel)
	return ctx
}

// Check ends the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits until condition returns nil, and otherwise fails with its last error.
func Eventually(t testing.TB, condition func() error) {
	t.Helper()
	for deadline := time.Now().Add(Timeout); ; time.Sleep(pollPeriod) {
		err := condition()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("still, after %v: %v", Timeout, err)
		}
	}
}

// Want is a condition for Eventually: nil if ok, and otherwise the complaint.
func Want(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// Leader returns the server that leads now.
func (c *Cluster) Leader() *devcluster.Node {
	c.t.Helper()
	leader, err := c.Cluster.Leader(Context(c.t))
	Check(c.t, err)
	return leader
}

// Followers returns the servers that do not lead now.
func (c *Cluster) Followers() []*devcluster.Node {
	c.t.Helper()
	leader := c.Leader()
	return slices.DeleteFunc(slices.Clone(c.Servers), func(n *devcluster.Node) bool { return n == leader })
}

// Restart starts servers that are down, and waits until all servers are healthy.
func (c *Cluster) Restart(servers ...*devcluster.Node) {
	c.t.Helper()
	for _, server := range servers {
		Check(c.t, server.Start())
	}
	Check(c.t, c.AwaitHealthy(Context(c.t)))
}

// Open returns a client of its own, kept to the given addresses if there are any.
func (c *Cluster) Open(addresses ...string) *client.Client {
	c.t.Helper()
	opened, err := client.Open(Context(c.t), client.FromContext(c.Via(addresses...)), client.Patience(Timeout))
	Check(c.t, err)
	c.t.Cleanup(func() { opened.Close() })
	return opened
}

// Via returns the admin's context, kept to the given addresses if there are any.
func (c *Cluster) Via(addresses ...string) client.Context {
	via := c.Context
	if len(addresses) > 0 {
		via.Servers, via.Fixed = addresses, true
	}
	return via
}

// WriteFile writes a file in a new folder, and returns its path.
func WriteFile(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	Check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
