package hostcmd

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/cli"
)

func rebalance() *cobra.Command {
	var (
		to     string
		detach bool
	)
	cmd := &cobra.Command{
		Use:   "rebalance [SELECTOR] [--to PARENT]",
		Short: "Move hosts to other servers or relays",
		Long: `With no selector, spread the hosts evenly over their parents. With one, move those hosts to
the least loaded other parent, or to --to; they stay there until they next reconnect.
Steps that are running carry on. The command fails if a host does not arrive.`,
		Args: cobra.MaximumNArgs(1),
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			moves, err := c.RebalanceHosts(ctx, append(args, "")[0], to)
			if err != nil {
				return err
			}
			if err := cli.List(cmd, moves, "No host needs to move.", "NAME FROM TO", func(m *api.HostMove) []string {
				return []string{m.Name, m.From, m.To}
			}); err != nil || detach || len(moves) == 0 {
				return err
			}
			return awaitMoves(ctx, c, moves)
		}),
	}
	cmd.Flags().StringVar(&to, "to", "", "the server or relay to move them to; relay/`NAME` if both have that name")
	cmd.Flags().BoolVar(&detach, "detach", false, "do not wait for the hosts to arrive")
	return cmd
}

// awaitMoves ends, because the controller gives every move a deadline.
func awaitMoves(ctx context.Context, c *client.Client, moves []*api.HostMove) error {
	destinations, moving := map[string]string{}, make([]string, len(moves))
	for i, move := range moves {
		destinations[move.Name], moving[i] = move.To, move.Name
	}
	var failed []string
	for pause := 10 * time.Millisecond; len(moving) > 0; pause = min(2*pause, time.Second) {
		time.Sleep(pause)
		hosts, err := c.Hosts(ctx, strings.Join(moving, ","))
		if err != nil {
			return err
		}
		moving = moving[:0]
		for _, host := range hosts {
			if host.Status == api.Host_Rebalancing || host.Status == api.Host_Connecting {
				moving = append(moving, host.Name)
			} else if host.Parent != destinations[host.Name] {
				failed = append(failed, host.Name)
			}
		}
	}
	if len(failed) > 0 {
		slices.Sort(failed)
		return fmt.Errorf("could not move %s; `muster host show %s` says why", some(failed), failed[0])
	}
	return nil
}
