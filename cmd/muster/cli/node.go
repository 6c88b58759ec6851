package cli

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/gossip"
	"github.com/muster-fleet/muster/internal/enroll"
	"github.com/muster-fleet/muster/internal/limits"
)

// Node is what a server and an agent both start from.
type Node struct {
	// Folder is open and locked, and may not be enrolled yet.
	Folder     *enroll.Node
	Invitation enroll.Invitation
	Log        hclog.Logger
	// Remember saves the settings in the folder, so that a restart needs only --data-dir.
	// Call it once they are known to work.
	Remember func() error
}

// NodeCommand gives a command the flags of every node, and a RunE that fills all of its flags from
// their sources, opens the data folder, and calls run.
func NodeCommand(cmd *cobra.Command, role api.Rule_Role, run func(context.Context, *Node) error) *cobra.Command {
	var (
		dir, name string
		node      Node
	)
	flags := cmd.Flags()
	flags.StringVar(&dir, "data-dir", "", "`folder` that holds this node's identity and data (required)")
	flags.StringVar(&name, "name", "", "this node's name (default this machine's)")
	flags.StringSliceVar(&node.Invitation.Servers, "join", nil, "`address` of a server of the cluster to join; may be repeated")
	flags.StringVar(&node.Invitation.TokenFile, "token-file", "", "`file` that holds the join token")
	gossipInterval := flags.Duration("gossip-interval", gossip.DefaultProbeInterval, "time between gossip probes; raise it on every node alike if round trips pass half of it")
	newLog := DaemonFlags(cmd)
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		settings := cmd.LocalNonPersistentFlags()
		if err := Configure(settings); err != nil {
			return err
		}
		if dir == "" {
			return Usagef("--data-dir is required: it is where this %s keeps its identity and data", role)
		}
		if node.Log, err = newLog(role.String()); err != nil {
			return err
		}
		for i, address := range node.Invitation.Servers {
			node.Invitation.Servers[i] = enroll.WithPort(address, enroll.ServerPort)
		}
		if node.Folder, err = enroll.Open(dir, role, name); err != nil {
			return err
		}
		defer node.Folder.Close()
		if err := recall(settings, node.Folder.Dir); err != nil {
			return err
		}
		if err := limits.CheckDuration("--gossip-interval", *gossipInterval, limits.MinHeartbeat, time.Minute); err != nil {
			return err
		}
		node.Folder.GossipInterval = *gossipInterval
		node.Remember = func() error { return remember(settings, node.Folder.Dir) }
		if err := run(cmd.Context(), &node); cmd.Context().Err() == nil || !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	}
	return cmd
}

// DaemonFlags gives a command that stays running --config, for Configure, and the flags of its log.
// The function that it returns makes that log.
func DaemonFlags(cmd *cobra.Command) func(name string) (hclog.Logger, error) {
	flags := cmd.Flags()
	level := flags.String("log-level", "info", "one of debug, info, warn and error")
	asJSON := flags.Bool("log-json", false, "log as JSON lines")
	flags.String(configFlag, "", "YAML `file` that gives any of these flags")
	return func(name string) (hclog.Logger, error) {
		if hclog.LevelFromString(*level) == hclog.NoLevel {
			return nil, Usagef("--log-level is one of debug, info, warn and error, not %q", *level)
		}
		return hclog.New(&hclog.LoggerOptions{Name: name, Level: hclog.LevelFromString(*level), JSONFormat: *asJSON, Output: os.Stderr}), nil
	}
}
