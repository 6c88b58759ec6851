// Package runcmd is `muster exec` and `muster run`.
package runcmd

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/cli"
)

// New returns `muster run`.
func New() *cobra.Command {
	return cli.Group("run", "Take hosts through a workflow in lockstep",
		start(), show(), list(), watch(), logs(), pause(), resume(), approve(), cancel())
}

func show() *cobra.Command {
	return &cobra.Command{
		Use: "show ID", Short: "Show a run, and where each of its hosts stands", Args: cobra.ExactArgs(1),
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			run, err := c.Run(ctx, args[0])
			if err != nil {
				return err
			}
			return cli.Show(cmd, run, func(w io.Writer) { writeRun(w, run) })
		}),
	}
}

func list() *cobra.Command {
	request := &api.ListRunsRequest{}
	cmd := &cobra.Command{
		Use: "list", Short: "List runs, the newest first", Args: cobra.NoArgs,
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, _ []string) error {
			runs, err := c.Runs(ctx, request)
			if err != nil {
				return err
			}
			return cli.List(cmd, runs, "There are no runs.", "ID NAME STATE PROGRESS HOSTS STARTED TOOK BY", func(run *api.Run) []string {
				return []string{
					run.Id, run.Name, run.State.String(), fmt.Sprintf("%d%%", run.Progress),
					fmt.Sprintf("%d/%d", run.Counts.Succeeded, run.Counts.Total), cli.Time(run.Started), took(run), run.Actor,
				}
			})
		}),
	}
	cmd.Flags().BoolVar(&request.Active, "active", false, "list only the runs that are not over")
	cmd.Flags().Uint32Var(&request.Limit, "limit", 0, "list at most this `number` of runs")
	return cmd
}

func took(run *api.Run) string {
	end := time.Now()
	if run.Over() {
		end = run.Ended.AsTime()
	}
	return cli.Duration(max(0, end.Sub(run.Started.AsTime())))
}

func watch() *cobra.Command {
	return &cobra.Command{
		Use: "watch ID", Short: "Follow a run to its end; exit 0 only if every host succeeded", Args: cobra.ExactArgs(1),
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			run, err := c.Run(ctx, args[0])
			if err != nil {
				return err
			}
			if !run.Over() {
				cli.Remarkf("Watching run %s: %s on %s.", run.Id, run.Name, countHosts(run.Counts.Total))
			}
			return attend(ctx, cmd, c, run.Id)
		}),
	}
}

// attend follows a run to its end, and prints how it went.
func attend(ctx context.Context, cmd *cobra.Command, c *client.Client, id string) error {
	run, err := follow(ctx, c, id)
	if err != nil {
		return err
	}
	if err := cli.Show(cmd, run, func(w io.Writer) { writeRun(w, run) }); err != nil {
		return err
	}
	if !cli.WantsJSON(cmd) {
		remarkFailedOutput(ctx, c, run)
	}
	return verdict(run)
}

// verdict is nil only if every target has a recorded success.
func verdict(run *api.Run) error {
	if run.SucceededEverywhere() {
		return nil
	}
	return fmt.Errorf("run %[1]s %[2]s: %[3]s\n`muster run logs %[1]s` shows the output, and `muster run resume %[1]s` takes up the unfinished hosts",
		run.Id, ending(run), run.Reason)
}

func ending(run *api.Run) string {
	switch run.State {
	case api.Run_succeeded:
		return "left hosts out"
	case api.Run_cancelled:
		return "was cancelled"
	default:
		return "failed"
	}
}

// control returns a command that changes a run and says where that leaves it.
func control(use, short, long string, change func(context.Context, *client.Client, string) (*api.Run, error)) *cobra.Command {
	var watch bool
	cmd := &cobra.Command{
		Use: use + " ID", Short: short, Long: short + ".\n" + long, Args: cobra.ExactArgs(1),
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			run, err := change(ctx, c, args[0])
			switch {
			case err != nil:
				return err
			case watch:
				return attend(ctx, cmd, c, run.Id)
			}
			return cli.Show(cmd, run, func(w io.Writer) { writeLines(w, summary(run)) })
		}),
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "then follow the run to its end")
	return cmd
}

func pause() *cobra.Command {
	return control("pause", "Start no more steps of a run",
		"Steps in progress run to their end. The run keeps the hosts of its wave until it is resumed or cancelled.",
		func(ctx context.Context, c *client.Client, id string) (*api.Run, error) { return c.PauseRun(ctx, id) })
}

func resume() *cobra.Command {
	request := &api.ResumeRunRequest{}
	cmd := control("resume", "Continue a run that is paused, has failed or was cancelled",
		"It keeps its workflow, parameters and targets. No host redoes a step that it has finished.",
		func(ctx context.Context, c *client.Client, id string) (*api.Run, error) {
			request.Id = id
			return c.ResumeRun(ctx, request)
		})
	cmd.Flags().BoolVar(&request.RerunUnknown, "rerun-unknown", false, "run again the steps whose result was lost, although they may have done their work")
	return cmd
}

func approve() *cobra.Command {
	var step string
	cmd := control("approve", "Let a run past its approve step", "The approval is for the present wave only.",
		func(ctx context.Context, c *client.Client, id string) (*api.Run, error) {
			return c.ApproveRun(ctx, id, step)
		})
	cmd.Flags().StringVar(&step, "step", "", "the `id` of the step, if the run waits at several")
	return cmd
}

func cancel() *cobra.Command {
	request := &api.CancelRunRequest{}
	cmd := control("cancel", "Kill a run's steps in progress, and end it", "The run is over once they are dead and its `finally` steps have run.",
		func(ctx context.Context, c *client.Client, id string) (*api.Run, error) {
			request.Id = id
			return c.CancelRun(ctx, request)
		})
	cmd.Flags().BoolVar(&request.Force, "force", false, "end it now, without waiting for its hosts and without its finally steps")
	return cmd
}
