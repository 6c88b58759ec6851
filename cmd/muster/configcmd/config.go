// Package configcmd is `muster config`.
package configcmd

import (
	"context"
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/cli"
)

// New returns the command.
func New() *cobra.Command {
	group := cli.Group("config", "Read, change and watch replicated configuration",
		get(), set(), remove(), apply(), edit(), diff(), history(), rollback(), confirm(), watch(), unlock(), list(), drop(), schema())
	group.Long = `A store is a tree of JSON values. A PATH in it is like /web/replicas, /hosts/0 or
/users[name=ada]/role. For a /, ~ or [ that is part of a name, write ~1, ~0 or ~2.`
	return group
}

// withStore makes a RunE for a command whose first argument is a store. run gets the others, and
// an empty one after them.
func withStore(run func(ctx context.Context, cmd *cobra.Command, store *client.Config, args []string) error) func(*cobra.Command, []string) error {
	return cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
		return run(ctx, cmd, c.Config(args[0]), append(args[1:], ""))
	})
}

// given returns a flag's value, or nil if it was left out.
func given[T any](cmd *cobra.Command, flag string, value T) *T {
	if !cmd.Flags().Changed(flag) {
		return nil
	}
	return &value
}

func parseRevision(text string) (uint64, error) {
	revision, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, cli.Usagef("%q is not a revision; `muster config history` lists them", text)
	}
	return revision, nil
}

func list() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the stores, and who holds their locks",
		Args:  cobra.NoArgs,
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, _ []string) error {
			stores, err := c.Stores(ctx)
			if err != nil {
				return err
			}
			const header = "NAME REVISION CHANGED LOCKED-BY WAITERS UNCONFIRMED"
			return cli.List(cmd, stores, "There is no store yet; `muster config set` creates one.", header, func(s *api.Store) []string {
				unconfirmed := ""
				if u := s.Unconfirmed; u != nil {
					unconfirmed = fmt.Sprintf("reverts to %d in %s", u.RevertsTo, cli.Duration(u.TimeLeft.AsDuration()))
				}
				return []string{s.Name, fmt.Sprint(s.Revision), cli.Time(s.Commit.GetTime()), s.Holder.GetOwner(), strconv.Itoa(len(s.Waiters)), unconfirmed}
			})
		}),
	}
}

func unlock() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "unlock STORE --force",
		Short: "Take a store's lock from its holder, whose edits are discarded",
		Args:  cobra.ExactArgs(1),
		PreRunE: func(*cobra.Command, []string) error {
			if !force {
				return cli.Usagef("this discards the edits of whoever holds the lock; add --force to go ahead")
			}
			return nil
		},
		RunE: withStore(func(ctx context.Context, cmd *cobra.Command, store *client.Config, _ []string) error {
			after, err := store.ForceUnlock(ctx)
			if err != nil {
				return err
			}
			return cli.Show(cmd, after, func(w io.Writer) {
				fmt.Fprintf(w, "Unlocked %s, now at revision %d.\n", after.Name, after.Revision)
			})
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "confirm that the holder's edits are to be discarded")
	return cmd
}

func drop() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drop STORE",
		Short: "Delete a store and its history",
		Args:  cobra.ExactArgs(1),
		PreRunE: func(cmd *cobra.Command, args []string) error {
			return cli.Confirm(cmd, "delete the store "+args[0]+" and its history")
		},
		RunE: withStore(func(ctx context.Context, cmd *cobra.Command, store *client.Config, _ []string) error {
			last, err := store.Drop(ctx)
			if err != nil {
				return err
			}
			return cli.Show(cmd, last, func(w io.Writer) { fmt.Fprintf(w, "Dropped %s at revision %d.\n", last.Name, last.Revision) })
		}),
	}
	cli.AddYes(cmd)
	return cmd
}
