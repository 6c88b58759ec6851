// Package lockcmd is `muster lock`.
package lockcmd

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/cli"
)

// New returns the command.
func New() *cobra.Command {
	return cli.Group("lock", "Run a command under a lock, and see who holds what", run(), list(), show(), release())
}

func list() *cobra.Command {
	return &cobra.Command{
		Use:   "list [PREFIX]",
		Short: "List the locks that are held",
		Args:  cobra.MaximumNArgs(1),
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			locks, err := c.Locks(ctx, append(args, "")[0])
			if err != nil {
				return err
			}
			return cli.List(cmd, locks, "No lock is held.", "NAME HOLDERS WAITERS HELD-BY", func(l *api.Lock) []string {
				var owners []string
				for _, holder := range l.Holders {
					owners = append(owners, holder.Owner)
				}
				return []string{l.Name, fmt.Sprintf("%d/%d", len(l.Holders), l.Limit), strconv.Itoa(len(l.Waiters)), strings.Join(owners, "; ")}
			})
		}),
	}
}

func show() *cobra.Command {
	return &cobra.Command{
		Use:   "show NAME",
		Short: "Show a lock's holders and its queue",
		Args:  cobra.ExactArgs(1),
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			lock, err := c.GetLock(ctx, args[0])
			if err != nil {
				return err
			}
			return showLock(cmd, lock)
		}),
	}
}

func release() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "release NAME --force",
		Short: "Take a lock away from its holders",
		Long: `Tell a lock's holders to stop. The next grant follows when they let go or, if they cannot be
reached, when their present leases end; never sooner, since they may still be working.`,
		Args: cobra.ExactArgs(1),
		PreRunE: func(*cobra.Command, []string) error {
			if !force {
				return cli.Usagef("this stops whatever holds the lock; add --force to go ahead")
			}
			return nil
		},
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			lock, err := c.ForceRelease(ctx, args[0])
			if err != nil {
				return err
			}
			return showLock(cmd, lock)
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "confirm that the holders are to be stopped")
	return cmd
}

func showLock(cmd *cobra.Command, lock *api.Lock) error {
	return cli.Show(cmd, lock, func(w io.Writer) {
		if len(lock.Holders) == 0 {
			fmt.Fprintf(w, "%s is free.\n", cli.Text(lock.Name))
			return
		}
		cli.Table(w, slices.Concat(lock.Holders, lock.Waiters), "STATE OWNER TOKEN PRIORITY SINCE LEASE NOTE", func(c *api.Claim) []string {
			token, priority := "", ""
			if c.Token != 0 {
				token = strconv.FormatUint(c.Token, 10)
			}
			if c.Priority != nil {
				priority = strconv.Itoa(int(*c.Priority))
			}
			return []string{c.State.String(), c.Owner, token, priority, cli.Time(c.Since), cli.Duration(c.TimeLeft.AsDuration()), cmp.Or(c.Cause.GetMessage(), c.Value)}
		})
	})
}
