package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/muster-fleet/muster/api"
	ct "github.com/muster-fleet/muster/cmd/muster/clustertest"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

// hostStory is a host's history, such as "none AgentConnected Connecting Ready Up".
func hostStory(host *api.Host) (story string) {
	for i, t := range host.History {
		if i == 0 {
			story = t.From.String()
		}
		story += fmt.Sprintf(" %s %s", t.Event, t.To)
	}
	return story
}

// awaitHost waits until a host is as described.
func awaitHost(t *testing.T, c *ct.Cluster, name, what string, want func(*api.Host) bool) (host *api.Host) {
	t.Helper()
	ct.Eventually(t, func() (err error) {
		if host, err = c.Client.Host(ct.Context(t), name); err != nil {
			return err
		}
		return ct.Want(want(host), "%s is not %s: %v", name, what, host)
	})
	return host
}

// awaitStory waits until a host's history has the given stretch.
func awaitStory(t *testing.T, c *ct.Cluster, name, stretch string) *api.Host {
	t.Helper()
	return awaitHost(t, c, name, "through "+stretch, func(h *api.Host) bool { return strings.Contains(hostStory(h), stretch) })
}

// awaitReattached waits until each host is Up on a stream that the present controller hears.
func awaitReattached(t *testing.T, c *ct.Cluster, hosts ...*devcluster.Node) {
	t.Helper()
	for _, host := range hosts {
		awaitHost(t, c, host.Name, "Up and heard", func(h *api.Host) bool {
			return h.Status == api.Host_Up && h.Contact.GetStream() == api.HostContact_heard
		})
	}
}

func expectNeverDown(t *testing.T, c *ct.Cluster, hosts ...*devcluster.Node) {
	t.Helper()
	for _, node := range hosts {
		if host := awaitStory(t, c, node.Name, "Up"); strings.Contains(hostStory(host), "HostDown") {
			t.Errorf("%s was Down: %v", host.Name, host.History)
		}
	}
}

func addHost(t *testing.T, c *ct.Cluster, flags ...string) *devcluster.Node {
	t.Helper()
	added, err := c.AddHosts(ct.Context(t), 1, flags...)
	ct.Check(t, err)
	return added[0]
}

func TestKilledFrozenAndStoppedHosts(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, devcluster.Options{Servers: 1, Hosts: 5, ServerArgs: []string{"--disconnected-limit", "1s"}})
	killed, frozen, stopped := c.Hosts[0], c.Hosts[1], c.Hosts[2]
	stopped.Stop()
	killed.Kill()
	frozen.Freeze()
	awaitStory(t, c, killed.Name, "Up AgentDisconnected Alert HostDown Down")
	awaitStory(t, c, frozen.Name, "Up PingTimeout Alert HostDown Down")
	// By now it has been gone for longer than either, and than the limit.
	if story := hostStory(awaitStory(t, c, stopped.Name, "ShutdownRequested")); !strings.HasSuffix(story, "ShutdownRequested Disconnected") {
		t.Errorf("a planned stop looks like a failure: %s", story)
	}
	c.Run("host", "show", killed.Name).Expect(0, "Down for", "broke without a goodbye", "gossip has declared it dead")
	shown := ct.Decode[struct {
		History []struct{ From, Event, To, Time, Reason string }
	}](c.Run("host", "show", killed.Name, "-o", "json"))
	if last := shown.History[len(shown.History)-1]; last.From != "Alert" || last.Event != "HostDown" || last.To != "Down" || last.Time == "" || last.Reason == "" {
		t.Errorf("the last transition is %+v", last)
	}

	frozen.Thaw()
	ct.Check(t, stopped.Start())
	ct.Launch(t, nil, "agent", "--data-dir", killed.DataDir)
	awaitStory(t, c, frozen.Name, "Down AgentConnected Connecting Ready Up")
	awaitStory(t, c, stopped.Name, "Disconnected AgentConnected Connecting Ready Up")
	if host := awaitStory(t, c, killed.Name, "Down AgentConnected Connecting Ready Up"); host.Labels["rack"] != "a" {
		t.Errorf("a restart with only --data-dir left the labels %v", host.Labels)
	}
	for _, host := range c.Hosts {
		awaitHost(t, c, host.Name, "back in gossip", func(h *api.Host) bool { return h.Contact.GetGossipMember() })
	}
	expectNeverDown(t, c, c.Hosts[2:]...)
}

func TestHostThatPausesIsForgiven(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, devcluster.Options{Servers: 1, Hosts: 1, ServerArgs: []string{"--heartbeat", "100ms"}})
	host := c.Hosts[0]
	// On a busy machine the thaw can come too late, and then it tries again.
	ct.Eventually(t, func() error {
		host.Freeze()
		awaitHost(t, c, host.Name, "missed", func(h *api.Host) bool { return h.Status != api.Host_Up })
		host.Thaw()
		story := hostStory(awaitHost(t, c, host.Name, "Up", func(h *api.Host) bool { return h.Status == api.Host_Up }))
		return ct.Want(strings.Contains(story, "PingTimeout Alert Ping Up"), "the story is %s", story)
	})
}

// One of the hosts here cannot be reached by gossip at all, so only its stream speaks for it.
func TestServerOutagesMarkNoHostDown(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, devcluster.Options{Servers: 3, Hosts: 3})
	deaf := addHost(t, c, "--advertise", ct.FreeAddress(t))
	awaitHost(t, c, deaf.Name, "dead to gossip", func(h *api.Host) bool { return h.Contact != nil && !h.Contact.GossipMember })
	ct.Eventually(t, func() error {
		shown := c.Run("host", "show", deaf.Name).Stdout
		return ct.Want(strings.Contains(shown, "check UDP"), "the broken path is not named in:\n%s", shown)
	})

	for _, fault := range []func(*devcluster.Node){(*devcluster.Node).Kill, (*devcluster.Node).Stop, (*devcluster.Node).Freeze} {
		var victim *devcluster.Node
		awaitHost(t, c, deaf.Name, "under a server", func(h *api.Host) bool {
			victim = c.Servers[slices.IndexFunc(c.Servers, func(s *devcluster.Node) bool { return s.Name == h.Parent })]
			return h.Status == api.Host_Up
		})
		fault(victim)
		host := awaitHost(t, c, deaf.Name, "under another server", func(h *api.Host) bool { return h.Status == api.Host_Up && h.Parent != victim.Name })
		if !strings.HasSuffix(hostStory(host), "ManagementServerDown Disconnected AgentConnected Connecting Ready Up") {
			t.Errorf("the host was blamed for its server: %v", host.History)
		}
		victim.Kill()
		c.Restart(victim)
		awaitReattached(t, c, c.Hosts...)
	}

	for _, server := range c.Servers {
		server.Kill()
	}
	c.Restart(c.Servers...)
	awaitReattached(t, c, c.Hosts...)
	for _, host := range c.Hosts[:3] {
		awaitHost(t, c, host.Name, "back in gossip", func(h *api.Host) bool { return h.Contact.GetGossipMember() })
	}
	expectNeverDown(t, c, c.Hosts...)
}

func TestHostThatCannotReachAServerIsAlertButNotDown(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, devcluster.Options{Servers: 1, ServerArgs: []string{"--heartbeat", "150ms", "--disconnected-limit", "1s"}})
	cut, dead, server := addHost(t, c), addHost(t, c), c.Servers[0]

	// The server comes back at an address that no agent knows, and with no memory of gossip.
	server.Kill()
	dead.Kill()
	moved := ct.FreeAddress(t)
	ct.Check(t, server.Start("--listen", moved))
	ct.Eventually(t, func() error {
		return ct.Want(strings.Contains(server.LogTail(50), "address="+moved), "the server has not started")
	})
	c.Client.Close()
	c.Client = c.Open(moved)
	awaitStory(t, c, cut.Name, "ManagementServerDown Disconnected WaitedTooLong Alert")
	// Both lost their streams together, so this verdict shows that the other has had its own.
	awaitStory(t, c, dead.Name, "HostDown Down")
	expectNeverDown(t, c, cut)
	ct.Eventually(t, func() error {
		shown := ct.Run(t, "host", "show", cut.Name, "--context", contextFile(t, c, moved)).Stdout
		return ct.Want(strings.Contains(shown, "check TCP from the host to the servers"), "the broken path is not named in:\n%s", shown)
	})

	server.Kill()
	ct.Check(t, server.Start())
	ct.Eventually(t, func() error { return ct.Want(c.Run("status").Code == 0, "the server has not started") })
	c.Client = c.Open()
	awaitStory(t, c, cut.Name, "Alert AgentConnected Connecting Ready Up")
}

func contextFile(t *testing.T, c *ct.Cluster, address string) string {
	path := ct.WriteFile(t, "context.json", "")
	ct.Check(t, c.Via(address).Write(path))
	return path
}

func TestAgentLearnsOfNewServers(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, devcluster.Options{Servers: 1, Hosts: 1})
	for range 2 {
		_, err := c.AddServer(ct.Context(t))
		ct.Check(t, err)
	}
	host := c.Hosts[0]
	// A move takes a new stream, which begins with the list of servers.
	c.Client = c.Open()
	ct.Eventually(t, func() error {
		_, err := c.Client.RebalanceHosts(ct.Context(t), host.Name, "server-3")
		return err
	})
	awaitStory(t, c, host.Name, "RebalanceCompleted Connecting Ready Up")
	host.Stop()
	c.Servers[0].Kill()
	ct.Launch(t, nil, "agent", "--data-dir", host.DataDir)
	awaitStory(t, c, host.Name, "ShutdownRequested Disconnected AgentConnected Connecting Ready Up")
}
