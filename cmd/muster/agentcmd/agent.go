// Package agentcmd is `muster agent`.
package agentcmd

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/cmd/muster/cli"
	"github.com/muster-fleet/muster/internal/agent"
	"github.com/muster-fleet/muster/internal/enroll"
)

// New returns the command.
func New() *cobra.Command {
	var config agent.Config
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Make this machine a host of the fleet",
		Long: `Run an agent. It joins with a token once, and from then on finds the servers by itself:
a restart needs only --data-dir. It runs steps as the user that it runs as.

Every flag can also come from --config FILE, or from a variable such as MUSTER_DATA_DIR.`,
		Example: "  muster agent --join 192.0.2.1 --token-file join.token --data-dir /var/lib/muster-agent --label role=web",
	}
	flags := cmd.Flags()
	flags.StringVar(&config.Listen, "listen", "", "`address` for gossip, UDP and TCP (default port "+enroll.AgentGossipPort+")")
	flags.StringVar(&config.Advertise, "advertise", "", "`address` at which others reach this host (default the one that leads to the servers)")
	flags.StringArrayVar(&config.Labels, "label", nil, "a label, as `key=value`; may be repeated")
	flags.StringVar(&config.WorkDir, "work-dir", "", "`folder` in which steps run (default work, in the data folder)")
	flags.StringVar(&config.RebootCommand, "reboot-command", "reboot", "shell `text` that a reboot step runs")
	flags.StringVar(&config.BootIDFile, "boot-id-file", "/proc/sys/kernel/random/boot_id", "`file` whose content changes when the host has rebooted")
	flags.BoolVar(&config.Relay, "relay", false, "accept other agents as children, which takes their connections off the servers")
	flags.StringVar(&config.RelayListen, "relay-listen", "", "`address` for a relay's children (default port "+enroll.RelayPort+" on the host of --listen)")
	flags.StringVar(&config.RelayAdvertise, "relay-advertise", "", "`address` at which children reach this relay (default from --advertise)")
	cli.NodeCommand(cmd, api.Rule_agent, func(ctx context.Context, node *cli.Node) error {
		config.Invitation, config.Log, config.Started = node.Invitation, node.Log, node.Remember
		return agent.Run(ctx, node.Folder, config)
	})
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := run(cmd, args)
		restart, ok := errors.AsType[*agent.RestartError](err)
		if !ok {
			return err
		}
		select {
		case <-cmd.Context().Done(): // it was also told to stop
			return nil
		default:
			return restart.Exec()
		}
	}
	return cmd
}
