package e2e

import (
	"strings"
	"testing"

	"github.com/muster-fleet/muster/api"
	ct "github.com/muster-fleet/muster/cmd/muster/clustertest"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

func awaitParent(t *testing.T, c *ct.Cluster, parent string, hosts ...*devcluster.Node) {
	t.Helper()
	for _, host := range hosts {
		awaitHost(t, c, host.Name, "Up under "+parent, func(h *api.Host) bool {
			return h.Status == api.Host_Up && strings.HasPrefix(h.Parent, parent)
		})
	}
}

func TestRebalance(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, devcluster.Options{Servers: 3, Hosts: 3})
	rebalance := func(args ...string) {
		ct.Eventually(t, func() error {
			result := c.Run(append([]string{"host", "rebalance"}, args...)...)
			return ct.Want(result.Code == 0, "%s", result.Stderr)
		})
	}
	rebalance("all", "--to", "server-2")
	awaitParent(t, c, "server-2", c.Hosts...)
	ct.Eventually(t, func() error {
		rebalance()
		parents := map[string]bool{}
		for _, host := range ct.Decode[[]struct{ Parent string }](c.Run("host", "list", "-o", "json")) {
			parents[host.Parent] = true
		}
		return ct.Want(len(parents) == 3, "three hosts share the parents %v", parents)
	})
	awaitStory(t, c, "host-1", "Up StartAgentRebalance Rebalancing RebalanceCompleted Connecting Ready Up")
	c.Run("host", "rebalance", "host-1", "--to", "nowhere").Expect(1, "neither a healthy server nor a relay")
	c.Run("host", "rebalance", "--to", "server-1").Expect(2, "say which hosts")

	// Nothing listens where this relay says that it does.
	relay := addHost(t, c, "--relay", "--relay-advertise", ct.FreeAddress(t), "--relay-listen", ct.FreeAddress(t))
	ct.Eventually(t, func() error {
		result := c.Run("host", "rebalance", "host-1", "--to", relay.Name)
		return ct.Want(result.Code == 1 && strings.Contains(result.Stderr, "could not move host-1"), "%s", result.Stderr)
	})
	awaitStory(t, c, "host-1", "Rebalancing RebalanceFailed Disconnected AgentConnected Connecting Ready Up")
	c.Run("host", "show", "host-1").Expect(0, "could not attach to "+relay.Name, "connection refused")
}

func TestChildrenOutliveTheirRelays(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, devcluster.Options{Servers: 1, Hosts: 3})
	children := c.Hosts
	first := addHost(t, c, "--relay", "--relay-listen", ct.FreeAddress(t))
	awaitParent(t, c, first.Name, children...)
	c.Run("exec", "--on", "all", "--", "sh", "-c", `echo "from $MUSTER_HOST"`).Expect(0, "from host-1", "from host-3", "from "+first.Name)

	// A child's death is its own, and a relay's is not its children's.
	children[2].Kill()
	awaitStory(t, c, children[2].Name, "Up AgentDisconnected Alert")
	children = children[:2]
	first.Kill()
	awaitParent(t, c, "server-1", children...)
	second := addHost(t, c, "--relay", "--relay-listen", ct.FreeAddress(t))
	awaitParent(t, c, second.Name, children...)
	second.Freeze()
	awaitParent(t, c, "server-1", children...)
	for _, child := range children {
		awaitStory(t, c, child.Name, "Up ManagementServerDown Disconnected AgentConnected Connecting Ready Up")
	}
	awaitStory(t, c, first.Name, "HostDown Down")
	expectNeverDown(t, c, children...)
}
