package configcmd

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/cli"
	"github.com/muster-fleet/muster/internal/apijson"
	"github.com/muster-fleet/muster/internal/configtree"
)

func get() *cobra.Command {
	var (
		candidate bool
		revision  uint64
	)
	cmd := &cobra.Command{
		Use:   "get STORE [PATH]",
		Short: "Print a value, or a subtree as YAML",
		Args:  cobra.RangeArgs(1, 2),
		RunE: withStore(func(ctx context.Context, cmd *cobra.Command, store *client.Config, args []string) (err error) {
			var value json.RawMessage
			switch {
			case candidate:
				err = store.GetCandidate(ctx, args[0], &value)
			case cmd.Flags().Changed("revision"):
				err = store.GetAt(ctx, revision, args[0], &value)
			default:
				_, err = store.Get(ctx, args[0], &value)
			}
			if err != nil || cli.WantsJSON(cmd) {
				return cli.PrintJSON(value, err)
			}
			return printValue(value)
		}),
	}
	cmd.Flags().BoolVar(&candidate, "candidate", false, "read what the holder of the lock has not committed yet")
	cmd.Flags().Uint64Var(&revision, "revision", 0, "read an earlier `revision`")
	cmd.MarkFlagsMutuallyExclusive("candidate", "revision")
	return cmd
}

// printValue prints a scalar bare, for $(muster config get ...).
func printValue(value []byte) error {
	tree, err := configtree.ParseJSON(value)
	if err != nil {
		return err
	}
	text := tree.Text() + "\n"
	if !tree.IsScalar() {
		if text, err = formatYAML(tree); err != nil {
			return err
		}
	}
	if cli.IsTerminal(os.Stdout) {
		text = cli.Lines(text)
	}
	_, err = io.WriteString(os.Stdout, text)
	return err
}

func diff() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   "diff STORE [FROM [TO]]",
		Short: "Compare two revisions, or the running tree with the candidate",
		Long: `With no revision, show the edits that the holder of the lock has not committed. TO is the running
revision unless it is given. To compare with a file, use "apply --dry-run".`,
		Args: cobra.RangeArgs(1, 3),
		RunE: withStore(func(ctx context.Context, cmd *cobra.Command, store *client.Config, args []string) error {
			var revisions [2]*uint64
			for i, text := range args[:len(args)-1] {
				revision, err := parseRevision(text)
				if err != nil {
					return err
				}
				revisions[i] = &revision
			}
			found, err := store.Diff(ctx, path, revisions[0], revisions[1])
			if err != nil {
				return err
			}
			return showDiff(cmd, found)
		}),
	}
	cmd.Flags().StringVar(&path, "path", "", "compare only this subtree")
	return cmd
}

func showDiff(cmd *cobra.Command, found *api.ConfigDiff) error {
	return cli.Show(cmd, found, func(w io.Writer) {
		if printChanges(w, found.Changes); len(found.Changes) == 0 {
			cli.Remarkf("No differences.")
		}
	})
}

func printChanges(w io.Writer, changes []*api.ConfigChange) {
	for _, c := range changes {
		line := fmt.Sprintf("~ %s: %s -> %s", c.Path, c.Before.GetJson(), c.After.GetJson())
		if c.Before == nil {
			line = fmt.Sprintf("+ %s: %s", c.Path, c.After.GetJson())
		} else if c.After == nil {
			line = fmt.Sprintf("- %s: %s", c.Path, c.Before.GetJson())
		}
		fmt.Fprintln(w, cli.Text(line))
	}
}

func history() *cobra.Command {
	var limit uint32
	cmd := &cobra.Command{
		Use:   "history STORE",
		Short: "List a store's revisions, newest first",
		Args:  cobra.ExactArgs(1),
		RunE: withStore(func(ctx context.Context, cmd *cobra.Command, store *client.Config, _ []string) error {
			revisions, err := store.History(ctx, limit)
			if err != nil {
				return err
			}
			return cli.List(cmd, revisions, "Nothing has been committed yet.", "REVISION TIME AUTHOR REASON", func(r *api.ConfigRevision) []string {
				return []string{fmt.Sprint(r.Revision), cli.Time(r.Time), r.Author, r.Reason}
			})
		}),
	}
	cmd.Flags().Uint32Var(&limit, "limit", 0, "list only this many (default all that are kept)")
	return cmd
}

func watch() *cobra.Command {
	var (
		after uint64
		count int
	)
	cmd := &cobra.Command{
		Use:   "watch STORE [PATH]",
		Short: "Follow the changes to a subtree",
		Long:  "Print the present value, and then each revision that changes it; with -o json, one object a line.",
		Args:  cobra.RangeArgs(1, 2),
		RunE: withStore(func(ctx context.Context, cmd *cobra.Command, store *client.Config, args []string) error {
			for update, err := range store.Watch(ctx, args[0], given(cmd, "after", after)) {
				if err == nil {
					err = printUpdate(cmd, update)
				}
				if err != nil {
					return cli.UnlessInterrupted(err)
				}
				if len(update.Changes) > 0 {
					if count--; count == 0 {
						break
					}
				}
			}
			return nil
		}),
	}
	cmd.Flags().Uint64Var(&after, "after", 0, "print the changes after this `revision`, in place of the present value")
	cmd.Flags().IntVar(&count, "count", 0, "stop after this many revisions (default never)")
	return cmd
}

func printUpdate(cmd *cobra.Command, update *api.ConfigUpdate) error {
	var out strings.Builder
	switch {
	case cli.WantsJSON(cmd):
		data, err := apijson.Marshal(update)
		if err != nil {
			return err
		}
		fmt.Fprintf(&out, "%s\n", data)
	case len(update.Changes) > 0:
		heading := fmt.Sprintf("revision %d  %s  %s  %s", update.Revision, cli.Time(update.Time), update.Author, update.Reason)
		fmt.Fprintln(&out, cli.Text(strings.TrimSpace(heading)))
		printChanges(&out, update.Changes)
	case update.Value == nil:
		fmt.Fprintf(&out, "revision %d: nothing there yet\n", update.Revision)
	default:
		fmt.Fprintf(&out, "revision %d: %s\n", update.Revision, cli.Text(string(update.Value.Json)))
	}
	_, err := io.WriteString(os.Stdout, out.String())
	return err
}
