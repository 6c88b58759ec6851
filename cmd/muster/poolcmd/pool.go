// Package poolcmd is `muster pool` and `muster dispatch`.
package poolcmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/cli"
)

// New returns `muster pool`.
func New() *cobra.Command {
	return cli.Group("pool", "Manage the workers that requests are dispatched to", apply(), list(), show(), drain(), undrain(), explain(), remove())
}

func apply() *cobra.Command {
	var file string
	cmd := &cobra.Command{
		Use: "apply -f FILE", Short: "Create a pool, or change it without breaking a live transaction", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			spec, err := readFile(file)
			if err != nil {
				return err
			}
			return cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, _ []string) error {
				pool, err := c.ApplyPool(ctx, spec)
				return showPool(cmd, pool, err)
			})(cmd, args)
		},
	}
	cmd.Flags().StringVarP(&file, "file", "f", "", "the pool `file`, in YAML or JSON; - for standard input")
	_ = cmd.MarkFlagRequired("file")
	return cmd
}

func list() *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the pools", Args: cobra.NoArgs,
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, _ []string) error {
			pools, err := c.Pools(ctx)
			if err != nil {
				return err
			}
			return cli.List(cmd, pools, "There are no pools. Make one with `muster pool apply -f FILE`.", "NAME WORKERS HEALTHY DRAINING ROUTERS PINS", func(p *api.Pool) []string {
				var healthy, draining int
				for _, w := range p.Workers {
					if w.Healthy {
						healthy++
					}
					if w.State != api.Worker_active {
						draining++
					}
				}
				return []string{p.Name, fmt.Sprint(len(p.Workers)), fmt.Sprint(healthy), fmt.Sprint(draining), fmt.Sprint(len(p.Routers)), fmt.Sprint(p.Pins)}
			})
		}),
	}
}

func show() *cobra.Command {
	return &cobra.Command{
		Use: "show POOL", Short: "Show a pool's workers, slots and pins", Args: cobra.ExactArgs(1),
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			pool, err := c.Pool(ctx, args[0])
			return showPool(cmd, pool, err)
		}),
	}
}

func showPool(cmd *cobra.Command, p *api.Pool, err error) error {
	if err != nil {
		return err
	}
	return cli.Show(cmd, p, func(w io.Writer) {
		fmt.Fprintf(w, "Pool:     %s (%s)\n", p.Name, p.Spec.OnFailure)
		fmt.Fprintf(w, "Pins:     %d of %d, expiring after %v idle\n", p.Pins, p.Spec.MaxPins, p.Spec.PinIdle.AsDuration())
		if len(p.Routers) == 0 {
			fmt.Fprintln(w, "Routers:  none, so nothing checks the workers")
		} else {
			fmt.Fprintf(w, "Routers:  %s\n", cli.Text(strings.Join(p.Routers, ", ")))
		}
		if p.MovingSlots > 0 {
			fmt.Fprintf(w, "Moving:   %d slots\n", p.MovingSlots)
		}
		for _, out := range p.LeftOut {
			fmt.Fprintf(w, "Left out: %s\n", cli.Text(out))
		}
		fmt.Fprintln(w)
		cli.Table(w, p.Workers, "WORKER ADDRESS HOST STATE HEALTH SLOTS PINS REASON", func(k *api.Worker) []string {
			health := "unhealthy"
			if k.Healthy {
				health = "healthy"
			}
			return []string{fmt.Sprint(k.Number), k.Address, k.Host, k.State.String(), health, fmt.Sprint(k.Slots), fmt.Sprint(k.Pins), k.Reason}
		})
	})
}

func workerNumber(text string) (uint32, error) {
	number, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return 0, cli.Usagef("%q is not a worker's number; `muster pool show` lists them", text)
	}
	return uint32(number), nil
}

func drain() *cobra.Command {
	var (
		detach  bool
		timeout time.Duration
	)
	cmd := &cobra.Command{
		Use: "drain POOL WORKER", Short: "Give a worker no new codes, and wait until it is empty", Args: cobra.ExactArgs(2),
		Long: `Give a worker no new codes. It keeps those it has, and is empty once none of them has been used
for the pool's pin_idle. The drain goes on if this command is stopped, until "muster pool undrain".`,
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			number, err := workerNumber(args[1])
			if err != nil {
				return err
			}
			pool, err := c.Drain(ctx, args[0], number)
			if err != nil || detach {
				return showPool(cmd, pool, err)
			}
			cli.Remarkf("Worker %d gets no new codes. Waiting until those it has are idle for %v.", number, pool.Spec.PinIdle.AsDuration())
			if timeout > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, timeout)
				defer cancel()
			}
			if pool, err = c.AwaitDrained(ctx, args[0], number); err != nil && ctx.Err() != nil {
				return errors.New("the worker is not empty yet, and goes on draining; run this command again to wait for it")
			} else if err != nil {
				return err
			}
			return cli.Show(cmd, pool, func(w io.Writer) { fmt.Fprintf(w, "Worker %d is drained: it is empty, and safe to stop.\n", number) })
		}),
	}
	cmd.Flags().BoolVar(&detach, "detach", false, "start the drain and return")
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "fail if the worker is not empty by then (default no limit)")
	cmd.MarkFlagsMutuallyExclusive("detach", "timeout")
	return cmd
}

func undrain() *cobra.Command {
	return &cobra.Command{
		Use: "undrain POOL WORKER", Short: "Let a worker get new codes again", Args: cobra.ExactArgs(2),
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			number, err := workerNumber(args[1])
			if err != nil {
				return err
			}
			pool, err := c.Undrain(ctx, args[0], number)
			return showPool(cmd, pool, err)
		}),
	}
}

func explain() *cobra.Command {
	return &cobra.Command{
		Use: "explain POOL [NAME=]CODE", Short: "Say where a code goes, and why", Args: cobra.ExactArgs(2),
		Example: "  muster pool explain billing request=txn-8812\n  muster pool explain billing 10654412",
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			e, err := c.Explain(ctx, args[0], args[1])
			if err != nil {
				return err
			}
			return cli.Show(cmd, e, func(w io.Writer) {
				where := "has no worker"
				if e.Worker != nil {
					where = fmt.Sprintf("goes to worker %d at %s", *e.Worker, e.Address)
				}
				fmt.Fprintf(w, "As the code %s, it %s: %s.\n", e.Code, where, e.Reason)
				if len(e.OtherCodes) > 0 {
					fmt.Fprintf(w, "It could also be %s; say which with NAME=CODE.\n", strings.Join(e.OtherCodes, " or "))
				}
			})
		}),
	}
}

func remove() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use: "delete POOL", Short: "Remove a pool with its pins", Args: cobra.ExactArgs(1),
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			pool, err := c.DeletePool(ctx, args[0], force)
			if err != nil {
				return err
			}
			return cli.Show(cmd, pool, func(w io.Writer) { fmt.Fprintf(w, "Deleted %s.\n", pool.Name) })
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "even if dispatchers use it; they go on from their last table")
	return cmd
}
