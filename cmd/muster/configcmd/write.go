package configcmd

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/cli"
	"github.com/muster-fleet/muster/internal/apijson"
	"github.com/muster-fleet/muster/internal/configtree"
)

// writeFlags are those of every command that commits.
type writeFlags struct {
	cmd        *cobra.Command
	options    client.WriteOptions
	ifRevision uint64
	wait       time.Duration
	dryRun     bool
}

func (f *writeFlags) add(cmd *cobra.Command) *cobra.Command {
	f.cmd = cmd
	flags := cmd.Flags()
	flags.StringVarP(&f.options.Reason, "reason", "m", "", "say why, for the history")
	flags.Uint32Var(&f.options.Priority, "priority", 0, "pre-empt a holder, or an unconfirmed commit, of lower priority")
	flags.Uint64Var(&f.ifRevision, "if-revision", 0, "commit only if the store is at this `revision`; 0 is a new store")
	flags.DurationVar(&f.options.ConfirmWithin, "confirm-within", 0, `revert after this long, unless "config confirm" comes first`)
	flags.DurationVar(&f.wait, "wait", 0, "give up if the store stays locked this long; 0 tries once (default for ever)")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("confirm-within") && f.options.ConfirmWithin <= 0 {
			return cli.Usagef("--confirm-within must be above zero, such as 5m")
		}
		f.options.IfRevision, f.options.Wait = given(cmd, "if-revision", f.ifRevision), given(cmd, "wait", f.wait)
		f.options.Waiting = func(holder string) { cli.Remarkf("Waiting: the store is locked by %s.", holder) }
		return nil
	}
	return cmd
}

func (f *writeFlags) addWithDryRun(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "show what would change, and change nothing")
	return f.add(cmd)
}

// write commits an edit, and then has show print the result.
func (f *writeFlags) write(ctx context.Context, store *client.Config, edit client.Edit, show commitPrinter) error {
	if f.dryRun {
		found, err := store.Preview(ctx, f.options, edit)
		if err != nil {
			return err
		}
		return showDiff(f.cmd, found)
	}
	commit, err := store.Write(ctx, f.options, edit)
	if err != nil {
		return err
	}
	return show(ctx, f.cmd, store, commit)
}

type commitPrinter func(context.Context, *cobra.Command, *client.Config, *api.ConfigCommit) error

func showCommit(_ context.Context, cmd *cobra.Command, _ *client.Config, commit *api.ConfigCommit) error {
	return cli.Show(cmd, commit, func(w io.Writer) {
		if commit.Changed {
			fmt.Fprintf(w, "Committed revision %d.\n", commit.Revision)
		} else {
			fmt.Fprintf(w, "No change; still revision %d.\n", commit.Revision)
		}
		if commit.ConfirmWithin != nil {
			fmt.Fprintf(w, "It is reverted in %v, unless you run: muster config confirm %s\n", commit.ConfirmWithin.AsDuration(), cmd.Flags().Arg(0))
		}
	})
}

// showChanges is showCommit with what the commit changed.
func showChanges(ctx context.Context, cmd *cobra.Command, store *client.Config, commit *api.ConfigCommit) error {
	var changes []*api.ConfigChange
	if commit.Changed {
		found, err := store.Diff(ctx, "", nil, &commit.Revision)
		if changes = found.GetChanges(); err != nil {
			cli.Remarkf("The commit succeeded, but its changes cannot be shown: %v", err)
		}
	}
	if cli.WantsJSON(cmd) {
		object, err := apijson.Marshal(commit)
		list, listErr := apijson.MarshalList(changes)
		return cli.PrintJSON(fmt.Appendf(bytes.TrimSuffix(object, []byte("}")), `,"changes":%s}`, list), errors.Join(err, listErr))
	}
	return errors.Join(cli.Show(cmd, commit, func(w io.Writer) { printChanges(w, changes) }), showCommit(ctx, cmd, store, commit))
}

// negativeMark goes before an argument such as -5 while flags are parsed. No argument can hold it.
const negativeMark = "\x00"

func set() *cobra.Command {
	var (
		flags    writeFlags
		asString bool
	)
	run := withStore(func(ctx context.Context, _ *cobra.Command, store *client.Config, args []string) error {
		text := strings.TrimPrefix(args[1], negativeMark)
		if !utf8.ValidString(text) {
			return cli.Usagef("the value is not UTF-8 text")
		}
		value := json.RawMessage(text)
		if asString || !json.Valid(value) {
			value = configtree.NewScalar(configtree.String, text).JSON()
		}
		return flags.write(ctx, store, client.Replace(args[0], value), showCommit)
	})
	cmd := &cobra.Command{
		Use:   "set STORE PATH VALUE",
		Short: "Set one value, creating the store if need be",
		Long:  "VALUE is JSON if it is valid JSON, and otherwise a string. Numbers keep their spelling.",
		Example: `  muster config set shop /web/replicas 3
  muster config set shop /web/version --string 1.10
  muster config set shop /web/hosts '["a", "b"]' --reason "add b"`,
		DisableFlagParsing: true,
		Args:               parseWithNegatives,
		RunE:               func(cmd *cobra.Command, _ []string) error { return run(cmd, cmd.Flags().Args()) },
	}
	cmd.Flags().BoolVar(&asString, "string", false, "take VALUE as a string, whatever it looks like")
	return flags.addWithDryRun(cmd)
}

// parseWithNegatives parses the flags of set, without taking a negative number for one.
func parseWithNegatives(cmd *cobra.Command, args []string) error {
	for i, arg := range args {
		if strings.HasPrefix(arg, "-") && json.Valid([]byte(arg)) {
			args[i] = negativeMark + arg
		}
	}
	cmd.DisableFlagParsing = false
	if err := cmd.ParseFlags(args); err != nil {
		return err
	}
	if help, _ := cmd.Flags().GetBool("help"); help {
		return pflag.ErrHelp
	}
	return cobra.ExactArgs(3)(cmd, cmd.Flags().Args())
}

func remove() *cobra.Command {
	var (
		flags    writeFlags
		ifExists bool
	)
	cmd := &cobra.Command{
		Use:   "delete STORE PATH",
		Short: "Take a value or a subtree out of a store",
		Args:  cobra.ExactArgs(2),
		RunE: withStore(func(ctx context.Context, _ *cobra.Command, store *client.Config, args []string) error {
			if args[0] == "" {
				return cli.Usagef("the path is empty; to delete everything in the store, give /")
			}
			if ifExists {
				return flags.write(ctx, store, client.Remove(args[0]), showCommit)
			}
			return flags.write(ctx, store, client.Delete(args[0]), showCommit)
		}),
	}
	cmd.Flags().BoolVar(&ifExists, "if-exists", false, "succeed even if there is nothing at PATH")
	return flags.addWithDryRun(cmd)
}

func apply() *cobra.Command {
	var (
		flags writeFlags
		file  string
		merge bool
	)
	cmd := &cobra.Command{
		Use:   "apply STORE [PATH] -f FILE",
		Short: "Replace a store, or a subtree, with a YAML or JSON file",
		Example: `  muster config apply shop -f shop.yaml --dry-run
  muster config apply shop -f shop.yaml --confirm-within 5m
  muster config apply shop -f hotfix.yaml --merge --priority 100`,
		Args: cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			path := append(args, "")[1]
			value, err := readDocument(file, path)
			if err != nil {
				return err
			}
			edit := client.Replace(path, value)
			if merge {
				edit = client.Merge(path, value)
			}
			return withStore(func(ctx context.Context, _ *cobra.Command, store *client.Config, _ []string) error {
				return flags.write(ctx, store, edit, showChanges)
			})(cmd, args)
		},
	}
	cmd.Flags().StringVarP(&file, "file", "f", "", "the YAML or JSON `file`; - is standard input")
	cmd.Flags().BoolVar(&merge, "merge", false, "keep what the file does not name")
	_ = cmd.MarkFlagRequired("file") // The flag exists.
	return flags.addWithDryRun(cmd)
}

func rollback() *cobra.Command {
	var flags writeFlags
	return flags.add(&cobra.Command{
		Use:   "rollback STORE REVISION",
		Short: "Commit the tree of an earlier revision again",
		Args:  cobra.ExactArgs(2),
		RunE: withStore(func(ctx context.Context, cmd *cobra.Command, store *client.Config, args []string) error {
			revision, err := parseRevision(args[0])
			if err != nil {
				return err
			}
			commit, err := store.Rollback(ctx, revision, flags.options)
			if err != nil {
				return err
			}
			return showChanges(ctx, cmd, store, commit)
		}),
	})
}

func confirm() *cobra.Command {
	var ifRevision uint64
	cmd := &cobra.Command{
		Use:   "confirm STORE",
		Short: "Keep what was committed with --confirm-within",
		Args:  cobra.ExactArgs(1),
		RunE: withStore(func(ctx context.Context, cmd *cobra.Command, store *client.Config, _ []string) error {
			commit, err := store.Confirm(ctx, given(cmd, "if-revision", ifRevision))
			if err != nil {
				return err
			}
			return cli.Show(cmd, commit, func(w io.Writer) { fmt.Fprintf(w, "Confirmed revision %d.\n", commit.Revision) })
		}),
	}
	cmd.Flags().Uint64Var(&ifRevision, "if-revision", 0, "confirm only if the store is at this `revision`")
	return cmd
}
