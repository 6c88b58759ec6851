// Package alertcmd is `muster alert`.
package alertcmd

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/cli"
	"github.com/muster-fleet/muster/internal/yamldoc"
)

// New returns the command.
func New() *cobra.Command {
	return cli.Group("alert", "See what is wrong, and say where to report it",
		list(), unmute(),
		cli.Group("receiver", "Manage the webhooks and Alertmanagers that get alerts", setReceiver(), listReceivers(), testReceiver(), removeReceiver()))
}

func list() *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the alerts that are firing", Args: cobra.NoArgs,
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, _ []string) error {
			alerts, err := c.Alerts(ctx)
			if err != nil {
				return err
			}
			return cli.List(cmd, alerts, "No alert is firing.", "ALERT SEVERITY SINCE SILENCED SUMMARY", func(a *api.Alert) []string {
				return []string{a.Name, a.Severity, cli.Time(a.Started), a.SilencedBy, a.Summary}
			})
		}),
	}
}

func unmute() *cobra.Command {
	return &cobra.Command{
		Use: "unmute RUN", Short: "Lift the mutes that a run has left in force", Args: cobra.ExactArgs(1),
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			lifted, err := c.Unmute(ctx, args[0])
			if err != nil {
				return err
			}
			return cli.Show(cmd, lifted, func(w io.Writer) {
				fmt.Fprintf(w, "Unmuted %s.\n", cmp.Or(strings.Join(lifted.Hosts, ", "), "no host"))
			})
		}),
	}
}

func setReceiver() *cobra.Command {
	var webhook, alertmanager, tokenFile, caFile string
	receiver := &api.Receiver{}
	cmd := &cobra.Command{
		Use: "set NAME --webhook URL | --alertmanager URL", Short: "Add a receiver, or replace it", Args: cobra.ExactArgs(1),
		Example: "  muster alert receiver set pager --alertmanager http://alertmanager.internal:9093",
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) (err error) {
			receiver.Name, receiver.Url = args[0], strings.TrimSpace(webhook+alertmanager)
			if alertmanager != "" {
				receiver.Kind = api.Receiver_alertmanager
			}
			if receiver.BearerToken, err = readSetting(tokenFile); err != nil {
				return err
			}
			if receiver.Ca, err = readSetting(caFile); err != nil {
				return err
			}
			status, err := c.SetReceiver(ctx, receiver)
			if err != nil {
				return err
			}
			return cli.Show(cmd, status, func(w io.Writer) {
				fmt.Fprintf(w, "Alerts now go to %s. Try it with `muster alert receiver test %s`.\n", cli.Text(status.Address), status.Name)
			})
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&webhook, "webhook", "", "`URL` to post alerts to, as JSON")
	flags.StringVar(&alertmanager, "alertmanager", "", "`URL` of a Prometheus Alertmanager, which also gets silences")
	flags.StringVar(&tokenFile, "token-file", "", "`file` that holds a bearer token for the receiver")
	flags.StringVar(&caFile, "ca-file", "", "PEM `file` of the certificates to trust, in place of the system's")
	flags.StringSliceVar(&receiver.HostLabels, "host-label", nil, "`label` by which the Alertmanager's alerts name a host; may be repeated (default instance and host)")
	cmd.MarkFlagsOneRequired("webhook", "alertmanager")
	cmd.MarkFlagsMutuallyExclusive("webhook", "alertmanager")
	return cmd
}

func readSetting(file string) (string, error) {
	if file == "" {
		return "", nil
	}
	text, err := yamldoc.ReadText(file)
	if text = strings.TrimSpace(text); err == nil && text == "" {
		return "", cli.Usagef("%s is empty", file)
	}
	return text, err
}

func listReceivers() *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the receivers, and any trouble in reaching them", Args: cobra.NoArgs,
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, _ []string) error {
			receivers, err := c.Receivers(ctx)
			if err != nil {
				return err
			}
			return cli.List(cmd, receivers, "Alerts go nowhere yet. Add a receiver with `muster alert receiver set`.", "NAME KIND ADDRESS ERROR",
				func(r *api.ReceiverStatus) []string { return []string{r.Name, r.Kind.String(), r.Address, r.Error} })
		}),
	}
}

func testReceiver() *cobra.Command {
	return &cobra.Command{
		Use: "test NAME", Short: "Have the controller send a harmless alert", Args: cobra.ExactArgs(1),
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			status, err := c.TestReceiver(ctx, args[0])
			if err != nil {
				return err
			}
			return cli.Show(cmd, status, func(w io.Writer) { fmt.Fprintf(w, "%s accepted a test alert.\n", status.Name) })
		}),
	}
}

func removeReceiver() *cobra.Command {
	return &cobra.Command{
		Use: "remove NAME", Short: "Stop sending alerts to a receiver", Args: cobra.ExactArgs(1),
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			removed, err := c.RemoveReceiver(ctx, args[0])
			if err != nil {
				return err
			}
			return cli.Show(cmd, removed, func(w io.Writer) { fmt.Fprintf(w, "Removed %s.\n", removed.Name) })
		}),
	}
}
