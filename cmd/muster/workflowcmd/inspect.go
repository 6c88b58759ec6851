// Package workflowcmd is `muster workflow`, and the reading of workflows for `muster run start`.
package workflowcmd

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/cmd/muster/cli"
	"github.com/muster-fleet/muster/internal/workflow"
	"github.com/muster-fleet/muster/internal/workflow/draw"
)

// New returns the command.
func New() *cobra.Command {
	return cli.Group("workflow", "Check, draw, store and record workflows",
		check(), graph(), put(), list(), show(), remove(), record(), schema())
}

func check() *cobra.Command {
	cmd := &cobra.Command{
		Use: "check FILE|NAME", Short: "Find the mistakes in a workflow", Args: cobra.ExactArgs(1),
		Long: `Check reports every mistake that can be found without running the workflow, with its line and column.
Parameters that are not given are left open; "muster run start --plan" also insists on those.`,
	}
	call := AddFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		plan, err := call.draft(cmd, args[0])
		if err != nil {
			return err
		}
		return cli.Show(cmd, plan, func(w io.Writer) {
			steps := slices.DeleteFunc(slices.Concat(plan.Steps.Steps, plan.Finally.Steps), func(s *api.Step) bool { return s.GetJoin() != nil })
			fmt.Fprintf(w, "%s is valid: %s, %s.\n", cli.Text(args[0]), count(len(steps), "step"), count(len(plan.Files), "file"))
		})
	}
	return cmd
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func graph() *cobra.Command {
	cmd := &cobra.Command{
		Use: "graph FILE|NAME", Short: "Draw a workflow's sequence and parallel nodes", Args: cobra.ExactArgs(1),
		Example: "  muster workflow graph upgrade.yaml --format dot | dot -Tsvg > upgrade.svg",
	}
	call, format := AddFlags(cmd), cmd.Flags().String("format", "tree", "one of tree, mermaid and dot")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		render, ok := map[string]func(*api.Plan) string{"tree": draw.Tree, "mermaid": draw.Mermaid, "dot": draw.DOT}[strings.ToLower(*format)]
		if !ok || cmd.Flags().Changed("format") && cli.WantsJSON(cmd) {
			return cli.Usagef("give --format as tree, mermaid or dot, or else -o json")
		}
		plan, err := call.draft(cmd, args[0])
		if err != nil {
			return err
		}
		return cli.Show(cmd, plan, func(w io.Writer) { fmt.Fprint(w, render(plan)) })
	}
	return cmd
}

func schema() *cobra.Command {
	return &cobra.Command{
		Use: "schema", Short: "Print the JSON Schema of a workflow file, for editors", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Print(workflow.Schema)
			return err
		},
	}
}
