package workflowcmd

import (
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/cli"
	"github.com/muster-fleet/muster/internal/workflow"
)

func put() *cobra.Command {
	cmd := &cobra.Command{Use: "put FILE", Short: "Store a workflow and its files as a new version", Args: cobra.ExactArgs(1)}
	name := cmd.Flags().String("name", "", "store it under this name (default the one in the file)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		file, call := args[0], &Call{}
		if !workflow.IsPath(file) {
			file = "./" + file
		}
		prepared, err := call.prepare(file, true)
		if err == nil {
			err = call.local.OpenFiles.Err()
		}
		if err != nil {
			return err
		}
		return cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, _ []string) error {
			if err := call.Upload(ctx, c); err != nil {
				return err
			}
			return store(ctx, cmd, c, &api.PutWorkflowRequest{Name: *name, Source: prepared.Source, SourceName: prepared.SourceName, Files: prepared.Files})
		})(cmd, args)
	}
	return cmd
}

func store(ctx context.Context, cmd *cobra.Command, c *client.Client, request *api.PutWorkflowRequest) error {
	stored, err := c.PutWorkflow(ctx, request)
	if err != nil {
		return err
	}
	return cli.Show(cmd, stored, func(w io.Writer) {
		fmt.Fprintf(w, "Stored as %s, version %d. Start it with `muster run start %[1]s --on SELECTOR`.\n", stored.Name, stored.Version)
	})
}

func list() *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the stored workflows", Args: cobra.NoArgs,
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, _ []string) error {
			stored, err := c.Workflows(ctx)
			if err != nil {
				return err
			}
			return cli.List(cmd, stored, "No workflow is stored yet. Store one with `muster workflow put FILE`.", "NAME VERSION STORED BY DESCRIPTION",
				func(w *api.Workflow) []string {
					summary, _, _ := strings.Cut(w.Description, "\n")
					return []string{w.Name, fmt.Sprint(w.Version), cli.Time(w.Stored), w.Actor, summary}
				})
		}),
	}
}

func show() *cobra.Command {
	cmd := &cobra.Command{Use: "show NAME[@VERSION]", Short: "Show a stored workflow's parameters, files and source", Args: cobra.ExactArgs(1)}
	onlySource := cmd.Flags().Bool("source", false, "print only the source, as it was stored")
	cmd.RunE = cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
		name, version, err := workflow.ParseReference(args[0])
		if err != nil {
			return cli.Usagef("%w", err)
		}
		stored, err := c.Workflow(ctx, name, version)
		if err != nil {
			return err
		}
		return cli.Show(cmd, stored, func(w io.Writer) {
			if !*onlySource {
				describe(w, stored)
			}
			writeSource(w, stored.Source)
		})
	})
	return cmd
}

func describe(w io.Writer, stored *api.Workflow) {
	fmt.Fprintf(w, "%s, version %d (%d to %d are kept), stored by %s at %s\n\n", stored.Name, stored.Version,
		stored.Versions[0], stored.Versions[len(stored.Versions)-1], stored.Actor, cli.Time(stored.Stored))
	if len(stored.Params) > 0 {
		cli.Table(w, stored.Params, "PARAMETER TYPE DEFAULT DESCRIPTION", func(p *api.WorkflowParam) []string {
			kind, fallback := p.Type, p.GetDefault()
			if p.Secret {
				kind = "secret"
			} else if p.Enum != nil {
				kind += ": " + strings.Join(p.Enum, "|")
			}
			if p.Required {
				fallback = "(required)"
			}
			return []string{p.Name, kind, fallback, p.Description}
		})
		fmt.Fprintln(w)
	}
	if len(stored.Files) > 0 {
		cli.Table(w, stored.Files, "FILE BYTES SHA256", func(f *api.WorkflowFile) []string {
			return []string{f.Name, strconv.FormatUint(f.Size, 10), f.Sha256}
		})
		fmt.Fprintln(w)
	}
}

// writeSource gives a file or a pipe the very bytes, and a terminal nothing that would control it.
func writeSource(w io.Writer, source string) {
	if cli.IsTerminal(os.Stdout) {
		source = cli.Lines(strings.ReplaceAll(source, "\r\n", "\n"))
	}
	fmt.Fprint(w, source)
}

func remove() *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete NAME", Short: "Remove every version of a stored workflow", Args: cobra.ExactArgs(1),
		RunE: cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
			if err := cli.Confirm(cmd, "delete every version of the workflow "+args[0]); err != nil {
				return err
			}
			deleted, err := c.DeleteWorkflow(ctx, args[0])
			if err != nil {
				return err
			}
			return cli.Show(cmd, deleted, func(w io.Writer) { fmt.Fprintf(w, "Deleted %s.\n", deleted.Name) })
		}),
	}
	cli.AddYes(cmd)
	return cmd
}

func record() *cobra.Command {
	cmd := &cobra.Command{
		Use: "record RUN...", Short: "Turn past runs, and execs, into a workflow", Args: cobra.MinimumNArgs(1),
		Long: "Record prints the workflow that repeats the runs: those that overlapped in parallel, the rest in sequence.",
	}
	name := cmd.Flags().String("name", "recorded", "the workflow's name")
	keep := cmd.Flags().Bool("put", false, "store it, with the runs' files, instead of printing it")
	cmd.RunE = cli.WithClient(func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error {
		recorded, err := c.RecordWorkflow(ctx, *name, args...)
		if err != nil {
			return err
		}
		if *keep {
			return store(ctx, cmd, c, &api.PutWorkflowRequest{Source: recorded.Source, Files: recorded.Files})
		}
		if len(recorded.Files) > 0 {
			cli.Remarkf("This workflow names %s that must be beside it; --put stores it with those of the runs.", count(len(recorded.Files), "file"))
		}
		return cli.Show(cmd, recorded, func(w io.Writer) { writeSource(w, recorded.Source) })
	})
	return cmd
}
