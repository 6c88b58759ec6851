package runcmd

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/cli"
)

const (
	// A run that fails shows the last failedLines of output from each of its first failedHosts.
	failedHosts = 3
	failedLines = 10
	// failedOutputWait keeps a slow host from holding up the verdict.
	failedOutputWait = 5 * time.Second
)

func logs() *cobra.Command {
	var (
		named  []string
		step   string
		follow bool
	)
	cmd := &cobra.Command{
		Use: "logs ID [HOST...]", Short: "Print the output of a run's steps", Args: cobra.MinimumNArgs(1),
		Long: `Print what a run's steps wrote to standard output and standard error. Each line starts with its
host and step. If one host is named its output is printed as it is, and the steps go to standard error.
With -o json it prints an array of objects; with --follow too, one object on each line.`,
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			id, named := args[0], slices.Compact(slices.Sorted(slices.Values(slices.Concat(named, args[1:]))))
			hosts, err := hostsToRead(ctx, c, id, named)
			if err := cmp.Or(err, checkStep(ctx, c, id, step)); err != nil {
				return err
			}
			var over chan struct{}
			if follow {
				over = make(chan struct{})
				go func() {
					defer close(over)
					_, _ = c.WaitRun(ctx, id) // Reading the output meets the same error.
				}()
			}
			var printer logPrinter = &linePrinter{screen: newScreen(os.Stdout), bare: len(named) == 1, partial: map[source]string{}}
			if cli.WantsJSON(cmd) {
				printer = &jsonPrinter{stream: follow}
			}
			defer printer.flush()
			missed := false
			for chunk, err := range c.Output(ctx, id, hosts, over) {
				if err != nil {
					return cli.UnlessInterrupted(err)
				}
				if missed = remarkUnavailable(chunk) || missed; len(chunk.Data) > 0 && (step == "" || step == chunk.Step) {
					printer.print(chunk)
				}
			}
			if missed {
				return &cli.ExitError{Code: 1}
			}
			return nil
		}),
	}
	cmd.Flags().StringSliceVar(&named, "host", nil, "print only this `host`; may be repeated")
	cmd.Flags().StringVar(&step, "step", "", "print only the step with this `id`")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing until the run is over")
	return cmd
}

// hostsToRead returns the hosts that were named, or else all that the run did not pass over as absent.
func hostsToRead(ctx context.Context, c *client.Client, id string, named []string) ([]string, error) {
	if len(named) > 0 {
		return named, nil
	}
	run, err := c.Run(ctx, id)
	return namesOf(slices.DeleteFunc(run.GetHosts(), func(host *api.RunHost) bool {
		return host.Step == "" && (host.Result == api.RunHost_skipped || host.Result == api.RunHost_unreachable)
	})), err
}

func checkStep(ctx context.Context, c *client.Client, id, step string) error {
	if step == "" {
		return nil
	}
	plan, err := c.RunPlan(ctx, id)
	if err == nil && !slices.ContainsFunc(slices.Concat(plan.Steps.GetSteps(), plan.Finally.GetSteps()), func(s *api.Step) bool { return s.Id == step }) {
		return fmt.Errorf("run %s has no step %q", id, step)
	}
	return err
}

func remarkUnavailable(chunk *api.OutputChunk) bool {
	if chunk.Unavailable != "" {
		cli.Remarkf("The output of %s cannot be read: %s", chunk.Host, chunk.Unavailable)
	}
	return chunk.Unavailable != ""
}

// source is one attempt at one step on one host, as it is shown.
type source = string

func sourceOf(chunk *api.OutputChunk) source {
	if chunk.Attempt > 1 {
		return cli.Text(fmt.Sprintf("%s %s#%d", chunk.Host, chunk.Step, chunk.Attempt))
	}
	return cli.Text(chunk.Host + " " + chunk.Step)
}

type logPrinter interface {
	print(*api.OutputChunk)
	flush()
}

// jsonPrinter prints output as text, where the API's own JSON has base64.
type jsonPrinter struct {
	stream  bool
	printed bool
}

func (p *jsonPrinter) print(chunk *api.OutputChunk) {
	object, _ := json.Marshal(struct { // Strings and a number always encode.
		Host    string `json:"host"`
		Step    string `json:"step"`
		Attempt uint32 `json:"attempt"`
		Output  string `json:"output"`
	}{chunk.Host, chunk.Step, chunk.Attempt, string(chunk.Data)})
	switch {
	case p.stream:
		fmt.Printf("%s\n", object)
	case p.printed:
		fmt.Printf(",\n%s", object)
	default:
		fmt.Printf("[\n%s", object)
	}
	p.printed = true
}

func (p *jsonPrinter) flush() {
	switch {
	case p.stream:
	case p.printed:
		fmt.Println("\n]")
	default:
		fmt.Println("[]")
	}
}

// linePrinter keeps the lines of different sources apart.
type linePrinter struct {
	screen
	bare    bool
	last    source
	partial map[source]string
}

func (p *linePrinter) print(chunk *api.OutputChunk) {
	from := sourceOf(chunk)
	if p.bare {
		if from != p.last {
			cli.Remarkf("== %s", from)
		}
		p.last = from
		p.write(string(chunk.Data))
		return
	}
	var whole strings.Builder
	text := p.partial[from] + string(chunk.Data)
	delete(p.partial, from)
	for line := range strings.Lines(text) {
		if strings.HasSuffix(line, "\n") {
			whole.WriteString(from + " | " + line)
		} else {
			p.partial[from] = line
		}
	}
	p.write(whole.String())
}

func (p *linePrinter) flush() {
	for _, from := range slices.Sorted(maps.Keys(p.partial)) {
		p.write(from + " | " + p.partial[from] + "\n")
	}
}

// remarkFailedOutput shows how the first few failed steps ended, which is what the user looks for next.
func remarkFailedOutput(ctx context.Context, c *client.Client, run *api.Run) {
	failed := slices.DeleteFunc(slices.Clone(run.Hosts), func(host *api.RunHost) bool { return host.Result != api.RunHost_failed })
	ctx, cancel := context.WithTimeout(ctx, failedOutputWait)
	defer cancel()
	for _, host := range failed[:min(len(failed), failedHosts)] {
		var output []byte
		for chunk, err := range c.Output(ctx, run.Id, []string{host.Name}, nil) {
			if err == nil && chunk.Step == host.Step {
				output = append(output, chunk.Data...)
			}
		}
		if lines := slices.Collect(strings.Lines(strings.TrimSpace(string(output)))); len(lines) > 0 {
			cli.Remarkf("\n== %s %s ended with:\n%s", host.Name, host.Step, strings.Join(lines[max(0, len(lines)-failedLines):], ""))
		}
	}
}
