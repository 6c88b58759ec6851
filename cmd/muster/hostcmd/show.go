// Package hostcmd is `muster host`.
package hostcmd

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/cli"
	"github.com/muster-fleet/muster/internal/selector"
)

// New returns the command.
func New() *cobra.Command {
	return cli.Group("host", "See which hosts are alive, and look after the inventory",
		list(), show(), add(), remove(), purge(), label(), maintenance(), rebalance())
}

func list() *cobra.Command {
	var on string
	cmd := &cobra.Command{
		Use:     "list [SELECTOR]",
		Aliases: []string{"ls"},
		Short:   "List the hosts and their status",
		Example: "  muster host list\n  muster host list role=web,status!=Up",
		Args:    cobra.MaximumNArgs(1),
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			if len(args) > 0 && on != "" {
				return cli.Usagef("give the selector once, with or without --on")
			}
			hosts, err := c.Hosts(ctx, append(args, on)[0])
			if err != nil {
				return err
			}
			const none = "There are no hosts yet. Start one with `muster agent`, and a token from `muster token create --join agent`."
			return cli.List(cmd, hosts, none, "NAME STATUS FOR PARENT VERSION LABELS NOTES", func(h *api.Host) []string {
				var notes []string
				if h.Relay {
					notes = append(notes, "relay")
				}
				if h.Maintenance {
					notes = append(notes, "maintenance")
				}
				return []string{h.Name, h.Status.String(), age(h), h.Parent, h.Version, labels(h), strings.Join(notes, ",")}
			})
		}),
	}
	cmd.Flags().StringVar(&on, "on", "", "the `selector`, as other commands take it")
	return cmd
}

func show() *cobra.Command {
	return &cobra.Command{
		Use:   "show NAME",
		Short: "Show a host, how it is reached, and its latest transitions",
		Args:  cobra.ExactArgs(1),
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			host, err := c.Host(ctx, args[0])
			if err != nil {
				return err
			}
			return cli.Show(cmd, host, func(w io.Writer) { describe(w, host) })
		}),
	}
}

func describe(w io.Writer, h *api.Host) {
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(w, "%-13s%s\n", name+":", cli.Text(value))
		}
	}
	field("Name", h.Name)
	field("Status", h.Status.String()+" for "+age(h))
	if h.Maintenance {
		field("Maintenance", cmp.Or(h.MaintenanceReason, "yes"))
	}
	field("Labels", labels(h))
	field("Parent", h.Parent)
	if h.Relay {
		field("Relay", "yes")
	}
	field("Agent", strings.TrimSpace(h.Version+" "+h.Platform))
	if h.Contact != nil {
		field("Stream", streamPath(h.Contact))
		field("Gossip", h.Address+", "+gossipPath(h.Contact))
	}
	if len(h.History) > 0 {
		fmt.Fprintln(w)
		cli.Table(w, h.History, "TIME FROM EVENT TO REASON", func(t *api.HostTransition) []string {
			return []string{cli.Time(t.Time), t.From.String(), t.Event.String(), t.To.String(), t.Reason}
		})
	}
}

func streamPath(c *api.HostContact) string {
	if c.Stream != api.HostContact_heard && c.GossipMember {
		return c.Stream.String() + ", though the host is alive to gossip; if this lasts, check TCP from the host to the servers"
	}
	return c.Stream.String()
}

func gossipPath(c *api.HostContact) string {
	switch {
	case c.GossipMember:
		return "alive"
	case c.Stream == api.HostContact_heard:
		return "absent, though its heartbeats arrive; if this lasts, check UDP and TCP between the servers and this address, and the agent's --advertise"
	default:
		return "dead"
	}
}

func labels(h *api.Host) string { return strings.Join(selector.FormatLabels(h.Labels), ",") }

func age(h *api.Host) string { return max(time.Since(h.Since.AsTime()), 0).Round(time.Second).String() }
