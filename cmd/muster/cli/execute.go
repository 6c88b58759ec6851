// Package cli is what every command shares: finding the cluster, printing, asking, exit codes, and
// the settings of a node.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/internal/yamldoc"
)

// Exit codes.
const (
	exitFailure = 1
	exitUsage   = 2
)

// ErrInterrupted is the cause of a command's context after SIGINT or SIGTERM.
var ErrInterrupted = fmt.Errorf("interrupted: %w", context.Canceled)

// ExitError ends the process with a code of its own. Err may be nil, if all has been said.
type ExitError struct {
	Code int
	Err  error
}

func (e *ExitError) Error() string {
	if e.Err == nil {
		return ""
	}
	return e.Err.Error()
}

func (e *ExitError) Unwrap() error { return e.Err }

// Usagef reports that the command line is wrong.
func Usagef(format string, args ...any) error {
	return &ExitError{Code: exitUsage, Err: fmt.Errorf(format, args...)}
}

// AddGroup adds commands under a heading of their own in the help.
func AddGroup(parent *cobra.Command, title string, commands ...*cobra.Command) {
	parent.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, command := range commands {
		command.GroupID = title
		parent.AddCommand(command)
	}
}

// Group returns a command that only holds others.
func Group(name, short string, commands ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{Use: name, Short: short}
	group.AddCommand(commands...)
	return group
}

// Execute runs the command line and returns the exit code. The first SIGINT or SIGTERM cancels
// the command's context, and a second ends the process.
func Execute(root *cobra.Command) int {
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentFlags().String("context", "", "context `file` to use (default $MUSTER_CONTEXT, else the imported one)")
	root.PersistentFlags().VarP(new(format), "output", "o", "print a table for people, or json for programs")
	root.PersistentFlags().Bool("stale", false, "let any server answer a read from its own copy, even with no leader")
	started := false
	root.PersistentPreRunE = func(command *cobra.Command, _ []string) error {
		err := errors.Join(command.ValidateRequiredFlags(), command.ValidateFlagGroups())
		started = err == nil
		return err
	}
	refuseUnknownCommands(root)

	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		<-signals
		signal.Stop(signals)
		cancel(ErrInterrupted)
	}()

	command, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return 0
	case !started:
		fmt.Fprintf(os.Stderr, "muster: %s\nUsage: %s\nRun `%s --help` for more.\n", Lines(err.Error()), command.UseLine(), command.CommandPath())
		return exitUsage
	case err.Error() != "":
		fmt.Fprintln(os.Stderr, "muster:", Lines(err.Error()))
	}
	return exitCode(err)
}

func exitCode(err error) int {
	if exit, ok := errors.AsType[*ExitError](err); ok {
		return exit.Code
	}
	_, badFile := errors.AsType[*yamldoc.Error](err)
	_, badContext := errors.AsType[*client.ContextError](err)
	if badFile || badContext || api.HasCode(err, api.Error_invalid) {
		return exitUsage
	}
	return exitFailure
}

// refuseUnknownCommands makes a mistyped subcommand an error, where cobra would print help and succeed.
func refuseUnknownCommands(command *cobra.Command) {
	if command.Runnable() {
		return
	}
	var names []string
	for _, child := range command.Commands() {
		names = append(names, child.Name())
		refuseUnknownCommands(child)
	}
	command.Args = func(_ *cobra.Command, args []string) error {
		if len(args) > 0 {
			return fmt.Errorf("unknown command %q; %s", args[0], yamldoc.Hint(args[0], names))
		}
		return nil
	}
	command.RunE = func(command *cobra.Command, _ []string) error { return command.Help() }
}

// UnlessInterrupted is for a command whose normal end is Ctrl-C.
func UnlessInterrupted(err error) error {
	if errors.Is(err, ErrInterrupted) {
		return nil
	}
	return err
}
