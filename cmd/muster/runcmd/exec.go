package runcmd

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/cli"
	"github.com/muster-fleet/muster/internal/workflow"
)

// outputBatch is how many hosts' output is held before that which is identical is shared.
const outputBatch = 256

// Exec returns `muster exec`.
func Exec() *cobra.Command {
	cmd := &cobra.Command{
		Use: "exec --on SELECTOR -- COMMAND [ARGUMENT...]", Short: "Run one command on hosts", Args: cobra.MinimumNArgs(1),
		Long: `Run one command, without a shell, on every selected host that can be reached. Hosts with the same
output and result are shown together. It exits 0 only if every host succeeded.`,
		Example: `  muster exec --on role=web -- systemctl reload nginx
  muster exec --on all --read-only -- sh -c 'df -P / | tail -1'`,
	}
	var timeout time.Duration
	l := addLaunchFlags(cmd)
	cmd.Flags().DurationVar(&timeout, "timeout", workflow.DefaultTimeout, "kill the command after this long")
	cmd.Flags().SetInterspersed(false)
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		if timeout <= 0 {
			return cli.Usagef("--timeout must be above zero")
		}
		l.request.Command = &api.RunCommandLine{Argv: args, Timeout: durationpb.New(timeout)}
		return l.check()
	}
	cmd.RunE = cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
		run, err := l.start(ctx, cmd, c)
		if run == nil {
			return err
		}
		if run, err = follow(ctx, c, run.Id); err != nil {
			return err
		}
		if err := fetchOutput(ctx, c, run, cli.WantsJSON(cmd)); err != nil {
			cli.Remarkf("Some output could not be read: %v\nTry `muster run logs %s`.", err, run.Id)
		}
		if err := cli.Show(cmd, run, func(w io.Writer) { writeGroups(w, run) }); err != nil || run.SucceededEverywhere() {
			return err
		}
		if len(args) == 1 && strings.ContainsAny(args[0], " |;") {
			cli.Remarkf("The command was taken as the name of one program. For a shell, use: -- sh -c '...'")
		}
		return fmt.Errorf("run %s %s: %s", run.Id, ending(run), run.Reason)
	})
	return cmd
}

// fetchOutput fills in the output of each host that has answered for its command. JSON holds only text.
func fetchOutput(ctx context.Context, c *client.Client, run *api.Run, asText bool) error {
	answered := slices.DeleteFunc(slices.Clone(run.Hosts), func(host *api.RunHost) bool {
		return !slices.Contains([]api.RunHost_Result{api.RunHost_succeeded, api.RunHost_failed, api.RunHost_unknown}, host.Result)
	})
	shared := map[string]*string{}
	for hosts := range slices.Chunk(answered, outputBatch) {
		outputs := map[string][]byte{}
		for chunk, err := range c.Output(ctx, run.Id, namesOf(hosts), nil) {
			if err != nil {
				return err
			}
			outputs[chunk.Host] = append(outputs[chunk.Host], chunk.Data...)
			remarkUnavailable(chunk)
		}
		for _, host := range hosts {
			text := string(outputs[host.Name])
			if asText {
				text = strings.ToValidUTF8(text, "\uFFFD")
			}
			if shared[text] == nil {
				shared[text] = &text
			}
			host.Output = shared[text]
		}
	}
	return nil
}

// writeGroups prints each different outcome once, the commonest first, so that the odd ones are last on the screen.
func writeGroups(w io.Writer, run *api.Run) {
	type outcome struct {
		result api.RunHost_Result
		error  string
		output *string
	}
	groups := groupHosts(run.Hosts, func(host *api.RunHost) outcome { return outcome{host.Result, host.Error, host.Output} })
	slices.SortStableFunc(groups, func(a, b []*api.RunHost) int { return len(b) - len(a) })
	out := newScreen(w)
	for _, group := range groups {
		first, names := group[0], strings.Join(namesOf(group), ", ")
		if len(group) == len(run.Hosts) && len(group) > tableHosts {
			names = "all " + countHosts(run.Counts.Total)
		}
		heading := fmt.Sprintf("== %s: %s", names, first.Result)
		if first.Error != "" {
			heading += ": " + cli.Text(first.Error)
		}
		fmt.Fprintln(w, out.paint(first.Result, heading))
		if output := first.GetOutput(); output != "" {
			out.write(strings.TrimSuffix(output, "\n") + "\n")
		}
	}
}
