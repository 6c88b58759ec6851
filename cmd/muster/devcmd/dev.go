// Package devcmd is `muster dev`.
package devcmd

import (
	"context"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/cmd/muster/cli"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
	"github.com/muster-fleet/muster/internal/limits"
)

const (
	startTimeout = 5 * time.Minute
	// maxHosts is about as many gossiping agents as one machine can carry.
	maxHosts = 1000
)

// New returns the command.
func New() *cobra.Command {
	var options devcluster.Options
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a whole cluster on this machine, to try things on",
		Long: `Start real servers and agents on free loopback ports, and stop them all on Ctrl-C.
A node that you kill stays dead: cluster.json has its pid, and the command that restarts it.
Steps run as you, in each host's own work folder.`,
		Example: "  muster dev --servers 3 --hosts 5 --dir /tmp/muster",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return run(cmd.Context(), options) },
	}
	cmd.Flags().IntVar(&options.Servers, "servers", 3, "how many servers")
	cmd.Flags().IntVar(&options.Hosts, "hosts", 5, "how many agents")
	cmd.Flags().StringVar(&options.Dir, "dir", "", "`folder` for data and logs, which is kept (default a temporary one)")
	return cmd
}

func run(ctx context.Context, options devcluster.Options) (err error) {
	if options.Servers < 1 || options.Servers > limits.Servers || options.Hosts < 0 || options.Hosts > maxHosts {
		return cli.Usagef("--servers goes from 1 to %d, and --hosts from 0 to %d", limits.Servers, maxHosts)
	}
	if options.Binary, err = os.Executable(); err != nil {
		return err
	}
	if options.Dir == "" {
		if options.Dir, err = os.MkdirTemp("", "muster-dev-"); err != nil {
			return err
		}
		defer os.RemoveAll(options.Dir)
	}
	starting, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	cluster, err := devcluster.Start(starting, options)
	if err != nil {
		return err
	}
	defer cluster.Stop()
	cli.Remarkf("%d servers and %d hosts are up, with their data and logs in %s.\nIn another terminal:\n\n  export MUSTER_CONTEXT=%s\n  muster status\n\nCtrl-C stops them all.",
		options.Servers, options.Hosts, cluster.Path(), cluster.ContextFile())
	for _, node := range cluster.Nodes() {
		go func() {
			if <-node.Exited(); ctx.Err() == nil {
				cli.Remarkf("%s has exited; %s has the command that restarts it.", node.Name, cluster.Path("cluster.json"))
			}
		}()
	}
	<-ctx.Done()
	return nil
}
