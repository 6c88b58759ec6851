package hostcmd

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/cli"
	"github.com/muster-fleet/muster/internal/selector"
)

func add() *cobra.Command {
	var pairs []string
	cmd := &cobra.Command{
		Use:   "add NAME...",
		Short: "Record hosts before their agents join",
		Long: `Record hosts as Creating, so that one that never arrives is missed. An agent needs no such
record to join.`,
		Args: cobra.MinimumNArgs(1),
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			labels, err := selector.ParseLabels(pairs)
			if err != nil {
				return cli.Usagef("%w", err)
			}
			return report(cmd, "Added %s.", names(args), c.AddHosts(ctx, labels, names(args)...))
		}),
	}
	cmd.Flags().StringArrayVar(&pairs, "label", nil, "a label, as `key=value`; may be repeated")
	return cmd
}

func remove() *cobra.Command {
	return &cobra.Command{
		Use:   "remove NAME...",
		Short: "Take hosts out of the fleet",
		Long: `Mark hosts Removed. Their agents exit, and the cluster refuses them from now on. The records
stay, with their histories, until they are purged.`,
		Args: cobra.MinimumNArgs(1),
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			return report(cmd, "Removed %s.", names(args), c.RemoveHosts(ctx, names(args)...))
		}),
	}
}

func purge() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "purge NAME...",
		Short: "Delete the records of hosts that are Creating, Error or Removed",
		Args:  cobra.MinimumNArgs(1),
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			if err := cli.Confirm(cmd, "delete all record of "+some(names(args))); err != nil {
				return err
			}
			return report(cmd, "Purged %s.", names(args), c.PurgeHosts(ctx, names(args)...))
		}),
	}
	cli.AddYes(cmd)
	return cmd
}

func label() *cobra.Command {
	return &cobra.Command{
		Use:     "label SELECTOR KEY=VALUE|KEY-...",
		Short:   "Set or remove labels",
		Long:    "Set labels, or remove them with KEY-. This wins over the --label flags of an agent.",
		Example: "  muster host label web-1,web-2 rack=b canary-",
		Args:    cobra.MinimumNArgs(2),
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			var pairs, removed []string
			for _, word := range args[1:] {
				if key, minus := strings.CutSuffix(word, "-"); minus && !strings.Contains(word, "=") {
					removed = append(removed, key)
				} else {
					pairs = append(pairs, word)
				}
			}
			set, err := selector.ParseLabels(pairs)
			if err != nil {
				return cli.Usagef("%w; to remove a label, write KEY-", err)
			}
			changed, err := c.LabelHosts(ctx, args[0], set, removed...)
			return report(cmd, "Labelled %s.", changed, err)
		}),
	}
}

func maintenance() *cobra.Command {
	var (
		reason string
		off    bool
	)
	cmd := &cobra.Command{
		Use:   "maintenance SELECTOR [on|off]",
		Short: "Start or end maintenance",
		Long: `Maintenance silences a host's alerts, and moves a relay's children elsewhere. The host's status
is still kept, and runs may still target it.`,
		Example: "  muster host maintenance rack=b on --reason \"new switch\"\n  muster host maintenance rack=b off",
		Args:    cobra.RangeArgs(1, 2),
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			if len(args) == 2 {
				word := strings.ToLower(args[1])
				if word != "off" && (word != "on" || off) {
					return cli.Usagef("maintenance is either on or off; to select several hosts, join their names with commas")
				}
				off = word == "off"
			}
			changed, err := c.SetMaintenance(ctx, args[0], !off, reason)
			if off {
				return report(cmd, "Ended maintenance on %s.", changed, err)
			}
			return report(cmd, "Started maintenance on %s.", changed, err)
		}),
	}
	cmd.Flags().StringVar(&reason, "reason", "", "why, for others to see")
	cmd.Flags().BoolVar(&off, "off", false, "the same as the word off")
	return cmd
}

// names takes commas as well as spaces, as a selector does.
func names(args []string) []string {
	return strings.FieldsFunc(strings.Join(args, ","), func(r rune) bool { return r == ',' || r == ' ' })
}

func report(cmd *cobra.Command, format string, names []string, err error) error {
	if err != nil {
		return err
	}
	return cli.Show(cmd, &api.HostNames{Names: names}, func(w io.Writer) { fmt.Fprintf(w, format+"\n", cli.Text(some(names))) })
}

// some lists a few names, and counts the rest.
func some(names []string) string {
	const few = 10
	if len(names) > few {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:few], ", "), len(names)-few)
	}
	return strings.Join(names, ", ")
}
