// Package servercmd is `muster server`.
package servercmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/cmd/muster/cli"
	"github.com/muster-fleet/muster/internal/enroll"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/server"
)

// New returns the command.
func New() *cobra.Command {
	var config server.Config
	cmd := &cobra.Command{
		Use:   "server",
		Short: "Run one of the cluster's 1, 3 or 5 servers",
		Long: `Run a server. The first is started with --init, and writes admin.json to its data folder.
The others join it with a token. A restart needs only --data-dir.

Every flag can also come from --config FILE, or from a variable such as MUSTER_DATA_DIR.`,
		Example: `  muster server --init --data-dir /var/lib/muster
  muster server --join 192.0.2.1 --token-file join.token --data-dir /var/lib/muster`,
	}
	flags := cmd.Flags()
	flags.BoolVar(&config.Init, "init", false, "found a new cluster; refused on a folder that holds one")
	flags.StringVar(&config.Listen, "listen", ":"+enroll.ServerPort, "`address` for the API and Raft")
	flags.StringVar(&config.Advertise, "advertise", "", "`address` at which others reach this server (default from --listen)")
	flags.StringVar(&config.GossipListen, "gossip-listen", "", "`address` for gossip (default port 7421 on the host of --listen)")
	flags.StringVar(&config.NetconfListen, "netconf-listen", "", "`address` for NETCONF over SSH (default port 7830 on the host of --listen)")
	flags.DurationVar(&config.ElectionTimeout, "election-timeout", 0, "silence from the leader that starts an election; raise it on slow networks (default 250ms)")
	flags.DurationVar(&config.Heartbeat, "heartbeat", limits.Heartbeat, "time between an agent's heartbeats, of which four missed raise an Alert; give every server the same")
	flags.DurationVar(&config.DisconnectedLimit, "disconnected-limit", limits.DisconnectedLimit, "how long a host that lost its parent may stay Disconnected before that is an Alert")
	flags.Uint64Var(&config.SnapshotEntries, "snapshot-entries", 0, "log entries between snapshots (default by the size of the log)")
	return cli.NodeCommand(cmd, api.Rule_server, func(ctx context.Context, node *cli.Node) error {
		config.Invitation, config.Log, config.Started = node.Invitation, node.Log, node.Remember
		return server.Run(ctx, node.Folder, config)
	})
}
