package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/client"
)

// WithClient makes a RunE that connects to the cluster first.
func WithClient(run func(ctx context.Context, cmd *cobra.Command, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := Connect(cmd)
		if err != nil {
			return err
		}
		defer c.Close()
		ctx := cmd.Context()
		if stale, _ := cmd.Flags().GetBool("stale"); stale {
			ctx = client.Stale(ctx)
		}
		return run(ctx, cmd, c, args)
	}
}

// ContextPath returns the context file that the command is to use.
func ContextPath(cmd *cobra.Command) (string, error) {
	if path, _ := cmd.Flags().GetString("context"); path != "" {
		return path, nil
	}
	return client.ContextPath()
}

// Connect opens the cluster of the command's context. An imported context learns of new servers.
func Connect(cmd *cobra.Command, options ...client.Option) (*client.Client, error) {
	path, err := ContextPath(cmd)
	if err != nil {
		return nil, err
	}
	known, err := client.ReadContext(path)
	if err != nil {
		return nil, err
	}
	c, err := client.Open(cmd.Context(), append(options, client.FromContext(known))...)
	if err != nil {
		return nil, err
	}
	if own, _ := client.UserContextPath(); path == own && !known.Fixed {
		all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(known.Servers, c.Servers()))))
		if target, err := filepath.EvalSymlinks(path); err == nil && len(all) > len(known.Servers) {
			known.Servers = all
			_ = known.Write(target) // A folder that is read-only is no reason to fail.
		}
	}
	return c, nil
}

// AddYes gives a command that cannot be undone the flag that Confirm reads.
func AddYes(cmd *cobra.Command) { cmd.Flags().BoolP("yes", "y", false, "do not ask first") }

// Confirm asks on a terminal whether to do something, and needs --yes elsewhere.
func Confirm(cmd *cobra.Command, action string) error {
	if yes, _ := cmd.Flags().GetBool("yes"); yes {
		return nil
	}
	if !IsTerminal(os.Stdin) {
		return Usagef("this would %s, which cannot be undone; add --yes to go ahead", action)
	}
	fmt.Fprintf(os.Stderr, "This will %s, and cannot be undone. Go ahead? [y/N] ", Text(action))
	answered := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answered <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answered:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-cmd.Context().Done():
	}
	return errors.New("nothing was changed")
}
