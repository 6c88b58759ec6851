// Package admincmd holds the commands that look after the cluster itself.
package admincmd

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/cli"
	"github.com/muster-fleet/muster/internal/version"
)

const waitPause = 50 * time.Millisecond

// Status returns `muster status`.
func Status() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show the leader and the health of each server",
		Args:  cobra.NoArgs,
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, _ []string) error {
			status, err := c.Status(ctx)
			if err != nil {
				return err
			}
			return showStatus(cmd, status)
		}),
	}
}

// Cluster returns `muster cluster`.
func Cluster() *cobra.Command {
	return cli.Group("cluster", "Wait for the servers, or move leadership", wait(), transfer())
}

// Version returns `muster version`.
func Version() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print this binary's version",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cli.WantsJSON(cmd) {
				return cli.PrintJSON(json.Marshal(map[string]string{"version": version.Version, "go": runtime.Version()}))
			}
			_, err := fmt.Printf("muster %s (%s, %s/%s)\n", version.Version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		},
	}
}

func wait() *cobra.Command {
	var (
		servers int
		timeout time.Duration
	)
	cmd := &cobra.Command{
		Use:     "wait",
		Short:   "Wait until there is a leader and every server is healthy",
		Example: "  muster cluster wait --servers 3 --timeout 1m",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			cmd.SetContext(ctx)
			for why := errors.New("no server has answered"); ; {
				status, err := healthyStatus(cmd, servers)
				switch {
				case err == nil:
					return showStatus(cmd, status)
				case ctx.Err() != nil:
					return fmt.Errorf("the cluster is not ready: %w", why)
				case !errors.Is(err, client.ErrUnavailable) && !errors.Is(err, client.ErrNoContext):
					return err
				}
				why = err
				time.Sleep(waitPause)
			}
		},
	}
	cmd.Flags().IntVar(&servers, "servers", 1, "wait for at least this many servers")
	cmd.Flags().DurationVar(&timeout, "timeout", time.Minute, "how long to wait")
	return cmd
}

func healthyStatus(cmd *cobra.Command, servers int) (*api.Status, error) {
	c, err := cli.Connect(cmd, client.Patience(time.Second))
	if err != nil {
		return nil, err
	}
	defer c.Close()
	status, err := c.Status(cmd.Context())
	if err != nil {
		return nil, err
	}
	return status, status.CheckHealthy(servers)
}

func transfer() *cobra.Command {
	return &cobra.Command{
		Use:     "transfer [SERVER]",
		Short:   "Hand leadership to another server",
		Example: "  muster cluster transfer server-2",
		Args:    cobra.MaximumNArgs(1),
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			status, err := c.Transfer(ctx, append(args, "")[0])
			if err != nil {
				return err
			}
			return showStatus(cmd, status)
		}),
	}
}

func showStatus(cmd *cobra.Command, status *api.Status) error {
	return cli.Show(cmd, status, func(w io.Writer) {
		fmt.Fprintf(w, "Cluster %s, term %d, led by %s\n\n", status.Cluster, status.Term, cmp.Or(status.Leader, "nobody"))
		cli.Table(w, status.Servers, "NAME ADDRESS ROLE HEALTHY LAG VERSION", func(s *api.Server) []string {
			healthy, lag := "no", ""
			if s.Healthy {
				healthy, lag = "yes", strconv.FormatUint(s.Lag, 10)
			}
			return []string{s.Name, s.Address, s.Role.String(), healthy, lag, s.Version}
		})
	})
}
