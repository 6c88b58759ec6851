package runcmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/cli"
	"github.com/muster-fleet/muster/cmd/muster/workflowcmd"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/workflow"
	"github.com/muster-fleet/muster/internal/workflow/draw"
)

// launch is the flags that `exec` and `run start` share.
type launch struct {
	request          api.StartRunRequest
	maxFailures      string
	unreachableAfter time.Duration
	plan, detach     bool
}

func addLaunchFlags(cmd *cobra.Command) *launch {
	l := &launch{request: api.StartRunRequest{Options: &api.RunOptions{}}}
	flags, options := cmd.Flags(), l.request.Options
	flags.StringVar(&l.request.Selector, "on", "", "`selector` of the hosts, such as all, web-1,web-2 or role=web,rack!=b (required)")
	flags.BoolVar(&l.plan, "plan", false, "print the steps, hosts and waves, and touch nothing")
	flags.BoolVarP(&l.detach, "detach", "d", false, "print the run's id and return at once")
	flags.BoolVar(&options.ReadOnly, "read-only", false, "promise that it changes nothing, so that it waits for no other run")
	flags.Uint32Var(&options.Priority, "priority", 0, "go before waiting runs of a lower `number`")
	flags.StringVar(&l.maxFailures, "max-failures", "", "carry on until more than this `number` or percentage of hosts has failed")
	flags.BoolVar(&options.SkipUnreachable, "skip-unreachable", false, "leave out the hosts that are not Up when their wave begins")
	flags.DurationVar(&l.unreachableAfter, "unreachable-after", limits.DefaultUnreachableAfter, "give up on a host that answers no order for this long")
	cmd.MarkFlagsMutuallyExclusive("plan", "detach")
	_ = cmd.MarkFlagRequired("on") // It is defined above.
	return l
}

func (l *launch) check() (err error) {
	if l.unreachableAfter < limits.MinUnreachableAfter {
		return cli.Usagef("--unreachable-after must be at least %v", limits.MinUnreachableAfter)
	}
	l.request.Options.UnreachableAfter = durationpb.New(l.unreachableAfter)
	if l.maxFailures != "" {
		if l.request.Options.MaxFailures, err = workflow.ParseHostCount(l.maxFailures); err != nil {
			return cli.Usagef("--max-failures: %w", err)
		}
	}
	return nil
}

// start returns the run that the caller is to follow, or nil if there is nothing more to do.
func (l *launch) start(ctx context.Context, cmd *cobra.Command, c *client.Client) (*api.Run, error) {
	if l.plan {
		preview, err := c.PreviewRun(ctx, &l.request)
		if err != nil {
			return nil, err
		}
		return nil, cli.Show(cmd, preview, func(w io.Writer) { writePreview(w, preview) })
	}
	run, err := c.StartRun(ctx, &l.request)
	if api.HasCode(err, api.Error_outcome_unknown) || errors.Is(err, context.Canceled) {
		return nil, fmt.Errorf("%w\nThe run may have started: look at `muster run list` before you try again", err)
	}
	if err != nil || !l.detach {
		return run, err
	}
	cli.Remarkf("Started; follow it with `muster run watch %s`.", run.Id)
	return nil, cli.Show(cmd, run, func(w io.Writer) { fmt.Fprintln(w, run.Id) })
}

func start() *cobra.Command {
	cmd := &cobra.Command{
		Use: "start FILE|NAME --on SELECTOR", Short: "Run a workflow on hosts", Args: cobra.ExactArgs(1),
		Long: `Run a workflow file, or a stored workflow, on hosts. No host starts a step before all hosts of
its wave have finished the one before. The run goes on if this command is interrupted.
It exits 0 only if every host succeeded.`,
		Example: `  muster run start upgrade.yaml --on role=web -p version=2.4 --plan
  muster run start upgrade.yaml --on role=web -p version=2.4`,
	}
	l, call := addLaunchFlags(cmd), workflowcmd.AddFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := l.check(); err != nil {
			return err
		}
		if l.request.Workflow, err = call.Prepare(args[0]); err != nil {
			return err
		}
		return cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, _ []string) error {
			if !l.plan {
				if err := call.Upload(ctx, c); err != nil {
					return err
				}
			}
			run, err := l.start(ctx, cmd, c)
			if run == nil {
				return err
			}
			cli.Remarkf("Started run %s: %s on %s.", run.Id, run.Name, countHosts(run.Counts.Total))
			return attend(ctx, cmd, c, run.Id)
		})(cmd, args)
	}
	return cmd
}

func writePreview(w io.Writer, preview *api.RunPreview) {
	fmt.Fprintln(w, cli.Lines(draw.Tree(preview.Plan)))
	fmt.Fprintf(w, "%s, of which %d may fail:\n", countHosts(uint32(len(preview.Hosts))), preview.MaxFailures)
	for i, wave := range preview.Waves {
		if soak := preview.Plan.Rollout.GetSoak().AsDuration(); i > 0 && soak > 0 && !preview.Waves[i-1].Preparation {
			fmt.Fprintf(w, "  soak for %s\n", draw.Duration(soak))
		}
		title := fmt.Sprint("wave ", i+1)
		if wave.Preparation {
			title += " (prepare only)"
		}
		fmt.Fprintf(w, "  %s: %s\n", title, strings.Join(wave.Hosts, ", "))
	}
	if preview.Blocked != "" {
		fmt.Fprintf(w, "  the rest would wait for %s\n", cli.Text(preview.Blocked))
	}
	if len(preview.IdleSteps) > 0 {
		fmt.Fprintf(w, "Skipped, because `on` matches no target: %s\n", cli.Text(strings.Join(preview.IdleSteps, ", ")))
	}
	if len(preview.NotUp) > 0 {
		fmt.Fprintf(w, "Not Up: %s\n", strings.Join(preview.NotUp, ", "))
	}
}
