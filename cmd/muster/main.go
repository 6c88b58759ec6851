// Muster coordinates a fleet of ordinary hosts from one Raft log.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/cmd/muster/admincmd"
	"github.com/muster-fleet/muster/cmd/muster/agentcmd"
	"github.com/muster-fleet/muster/cmd/muster/alertcmd"
	"github.com/muster-fleet/muster/cmd/muster/cli"
	"github.com/muster-fleet/muster/cmd/muster/configcmd"
	"github.com/muster-fleet/muster/cmd/muster/devcmd"
	"github.com/muster-fleet/muster/cmd/muster/hostcmd"
	"github.com/muster-fleet/muster/cmd/muster/lockcmd"
	"github.com/muster-fleet/muster/cmd/muster/poolcmd"
	"github.com/muster-fleet/muster/cmd/muster/runcmd"
	"github.com/muster-fleet/muster/cmd/muster/servercmd"
	"github.com/muster-fleet/muster/cmd/muster/workflowcmd"
)

func main() {
	root := &cobra.Command{
		Use:   "muster",
		Short: "Coordinate a fleet of hosts from one Raft log",
		Long: `Muster knows which hosts are alive, hands out locks, and changes hosts in step.
To try it on this machine, start with "muster dev".`,
	}
	cli.AddGroup(root, "Work with the fleet",
		runcmd.Exec(),
		runcmd.New(),
		workflowcmd.New(),
		hostcmd.New(),
		lockcmd.New(),
		configcmd.New(),
		poolcmd.New(),
	)
	cli.AddGroup(root, "Look after the cluster",
		admincmd.Status(),
		admincmd.Events(),
		alertcmd.New(),
		admincmd.Cluster(),
		admincmd.Token(),
		admincmd.Context(),
	)
	cli.AddGroup(root, "Run a node",
		servercmd.New(),
		agentcmd.New(),
		poolcmd.Dispatch(),
		devcmd.New(),
	)
	root.AddCommand(admincmd.Version())
	os.Exit(cli.Execute(root))
}
