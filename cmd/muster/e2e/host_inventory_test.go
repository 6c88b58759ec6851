package e2e

import (
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/muster-fleet/muster/api"
	ct "github.com/muster-fleet/muster/cmd/muster/clustertest"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

// launchAgent starts an agent with a new folder, and a new token for the given role.
func launchAgent(t *testing.T, c *ct.Cluster, name string, tokenFor api.Rule_Role, flags ...string) *ct.Process {
	t.Helper()
	join, err := c.JoinFlags(ct.Context(t), tokenFor)
	ct.Check(t, err)
	args := append([]string{"agent", "--name", name, "--data-dir", ct.TempDir(t), "--listen", ct.FreeAddress(t)}, join...)
	return ct.Launch(t, nil, append(args, flags...)...)
}

func TestHostFromAddToPurge(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, devcluster.Options{Servers: 1})
	c.Run("host", "list").Expect(0, "no hosts yet")
	c.Run("host", "list", "-o", "json").Expect(0, "[]")
	c.Run("host", "add", "db-1", "db-2", "--label", "role=db").Expect(0, "Added db-1, db-2")
	c.Run("host", "add", "db-1").Expect(1, "exists, and is Creating")
	c.Run("host", "add", "all").Expect(2, "selects every host")
	c.Run("host", "list", "role=db,status=creating").Expect(0, "db-1", "db-2")

	launchAgent(t, c, "db-1", api.Rule_server).Wait().Expect(1, "that token is for the role server")
	awaitStory(t, c, "db-1", "Creating Error Error")
	c.Run("host", "show", "db-1").Expect(0, "its enrolment failed: that token is for")
	agent := launchAgent(t, c, "db-1", api.Rule_agent)
	awaitStory(t, c, "db-1", "Error AgentConnected Connecting Ready Up")
	launchAgent(t, c, "db-1", api.Rule_agent).Wait().Expect(1, "another agent is enrolled", "muster host remove db-1")

	c.Run("host", "purge", "db-1", "--yes").Expect(1, "first run `muster host remove db-1`")
	c.Run("host", "remove", "db-2").Expect(1, "muster host purge db-2")
	c.Run("host", "remove", "db-1").Expect(0)
	agent.Wait().Expect(1, "has been removed from the cluster")
	awaitStory(t, c, "db-1", "Remove Removed")
	ct.Run(t, agent.Args[1:]...).Expect(1, "has been removed from the cluster")

	c.Run("host", "purge", "db-1", "db-2").Expect(2, "--yes")
	c.Run("host", "purge", "db-1", "db-2", "--yes").Expect(0)
	c.Run("host", "show", "db-1").Expect(1, "no host is named")
	launchAgent(t, c, "db-1", api.Rule_agent)
	awaitStory(t, c, "db-1", "none AgentConnected Connecting Ready Up")
	// The old certificate has the right name, and is refused all the same.
	ct.Run(t, agent.Args[1:]...).Expect(1, "has been removed from the cluster")
}

func TestLabelsAndMaintenance(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, devcluster.Options{Servers: 1, Hosts: 2})
	c.Run("host", "label", "rack=a", "role=db", "tier=gold", "rack-").Expect(0, "Labelled host-1.")
	c.Run("host", "label", "rack=z", "role=db").Expect(1, "no host matches")
	c.Run("host", "label", "host-1", "role").Expect(2, "key=value")
	c.Run("host", "maintenance", "host-1", "--reason", "new disk").Expect(0)
	c.Hosts[0].Stop()
	ct.Check(t, c.Hosts[0].Start("--label", "disk=ssd"))
	host := awaitHost(t, c, "host-1", "relabelled", func(h *api.Host) bool { return h.Labels["disk"] != "" })
	if want := map[string]string{"role": "db", "tier": "gold", "disk": "ssd"}; !maps.Equal(host.Labels, want) || !host.Maintenance {
		t.Errorf("after a restart the host is %v, want the labels %v", host, want)
	}
	c.Run("host", "show", "host-1").Expect(0, "Maintenance: new disk")
	c.Run("host", "maintenance", "all", "off").Expect(0, "Ended")

	code, body := c.HTTP(c.Servers[0], http.MethodGet, "/v1/hosts?selector=tier=gold", "")
	if code != http.StatusOK || !strings.Contains(body, `"host-1"`) || strings.Contains(body, `"host-2"`) || strings.Contains(body, "new disk") {
		t.Errorf("GET /v1/hosts: %d %s", code, body)
	}
	if code, body := c.HTTP(c.Servers[0], http.MethodPost, "/v1/hosts:label", `{"selector": "all", "set": {"a": "b,c"}}`); code != http.StatusBadRequest {
		t.Errorf("a label that no selector could spell: %d %s", code, body)
	}
}

func TestAgentRefusesBadSettingsBeforeItEnrols(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, devcluster.Options{Servers: 1, Hosts: 1})
	taken := c.Servers[0].Address
	launchAgent(t, c, "new", api.Rule_agent, "--listen", taken).Wait().Expect(1, "already in use", "--listen")
	launchAgent(t, c, "new", api.Rule_agent, "--relay", "--relay-listen", taken).Wait().Expect(1, "already in use", "--relay-listen")
	launchAgent(t, c, "new", api.Rule_agent, "--label", "web").Wait().Expect(2, "key=value")
	launchAgent(t, c, "new", api.Rule_agent, "--advertise", "0.0.0.0").Wait().Expect(2, "--advertise")
	launchAgent(t, c, "all", api.Rule_agent).Wait().Expect(2, "selects every host")
	ct.Run(t, "agent", "--data-dir", c.Hosts[0].DataDir).Expect(1, "in use by another muster process")
	ct.Run(t, "agent", "--data-dir", ct.TempDir(t)).Expect(2, "--join")

	config := ct.WriteFile(t, "agent.yaml", "\ufefflabel:\r\n  role: db\r\n  version: 1.10\r\n")
	launchAgent(t, c, "new", api.Rule_agent, "--config", config)
	awaitHost(t, c, "new", "Up with its labels", func(h *api.Host) bool { return h.Status == api.Host_Up && h.Labels["version"] == "1.10" })
}
