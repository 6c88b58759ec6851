package devcluster

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/gossip"
)

const (
	// startTogether agents start at once, which leaves the servers enough of this machine.
	startTogether = 10
	// uncrowded is how many agents two cores carry with the default settings, with room to spare.
	uncrowded = 20
)

// AddHosts starts the next n agents, each with any extra flags, and waits until they are Up.
func (c *Cluster) AddHosts(ctx context.Context, n int, flags ...string) ([]*Node, error) {
	first := len(c.Hosts)
	for ; n > 0; n -= startTogether {
		if err := c.startHosts(ctx, min(n, startTogether), flags); err != nil {
			return nil, err
		}
	}
	return c.Hosts[first:], nil
}

// crowdFlags slows gossip in a large cluster, whose members all share this machine's processors.
// At the usual pace they would starve each other, suspect each other, and so gossip even more.
func crowdFlags(hosts int) []string {
	if hosts <= uncrowded {
		return nil
	}
	return []string{"--gossip-interval", (gossip.DefaultProbeInterval * time.Duration(hosts) / uncrowded).String()}
}

func (c *Cluster) startHosts(ctx context.Context, n int, flags []string) error {
	join, err := c.JoinFlags(ctx, api.Rule_agent)
	if err != nil {
		return err
	}
	first := len(c.Hosts)
	for i := first; i < first+n; i++ {
		host, _, err := c.newNode(fmt.Sprintf("host-%d", i+1), "agent", "--listen")
		if err != nil {
			return err
		}
		host.WorkDir = c.Path(host.Name + "-work")
		if err := os.MkdirAll(host.WorkDir, 0o755); err != nil {
			return err
		}
		own := []string{"--work-dir", host.WorkDir, "--label", "role=web", "--label", "rack=" + []string{"a", "b"}[i%2]}
		reboot, err := pretendReboot(c.Path(host.Name + ".boot-id"))
		if err != nil {
			return err
		}
		host.Argv = slices.Concat(host.Argv, own, reboot, c.options.AgentArgs, flags)
		c.Hosts = append(c.Hosts, host)
		if err := host.Start(join...); err != nil {
			return err
		}
	}
	return c.AwaitUp(ctx, c.Hosts[first:]...)
}

// pretendReboot returns flags with which a reboot step only changes a file, and spares this machine.
func pretendReboot(bootID string) ([]string, error) {
	quoted := "'" + strings.ReplaceAll(bootID, "'", `'\''`) + "'"
	flags := []string{"--boot-id-file", bootID, "--reboot-command", `echo "$MUSTER_JOB" > ` + quoted}
	return flags, os.WriteFile(bootID, []byte("first\n"), 0o600)
}

// AwaitUp waits until the hosts are running, and all Up at once.
func (c *Cluster) AwaitUp(ctx context.Context, hosts ...*Node) error {
	return await(ctx, hosts, func() error {
		listed, err := c.Client.Hosts(ctx, "")
		if err != nil {
			return err
		}
		status := map[string]api.Host_Status{}
		for _, host := range listed {
			status[host.Name] = host.Status
		}
		for _, host := range hosts {
			if status[host.Name] != api.Host_Up {
				return fmt.Errorf("the status of %s is %s", host.Name, status[host.Name])
			}
		}
		return nil
	})
}
