package configcmd

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/cli"
	"github.com/muster-fleet/muster/internal/configtree"
	"github.com/muster-fleet/muster/internal/limits"
)

func edit() *cobra.Command {
	var (
		flags   writeFlags
		timeout time.Duration
	)
	cmd := &cobra.Command{
		Use:   "edit STORE [PATH]",
		Short: "Edit a store, or a subtree, in $EDITOR under its lock",
		Long: `Lock the store, open it as YAML, and commit what you save. A higher priority can take the lock
meanwhile. If your edit cannot be committed, its file is kept and named.`,
		Args: cobra.RangeArgs(1, 2),
		RunE: withStore(func(ctx context.Context, cmd *cobra.Command, store *client.Config, args []string) error {
			options := client.EditOptions{
				Timeout: timeout, Priority: flags.options.Priority, UnlockAfterCommit: true,
				Wait: *cmp.Or(flags.options.Wait, new(limits.Duration)), Waiting: flags.options.Waiting,
			}
			lock, err := store.Lock(ctx, options)
			if err != nil {
				return err
			}
			defer func() { _ = lock.Unlock(context.WithoutCancel(ctx)) }() // A loss has been reported by then.
			commit, err := editUnder(ctx, lock, store, args[0], flags.options.CommitOptions)
			if err != nil {
				return err
			}
			return showChanges(ctx, cmd, store, commit)
		}),
	}
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "give up the lock, and the edit, after this long (default never)")
	return flags.add(cmd)
}

func editUnder(ctx context.Context, lock *client.ConfigLock, store *client.Config, path string, options client.CommitOptions) (*api.ConfigCommit, error) {
	// A commit that is bound to be refused is refused before anyone types.
	if _, err := lock.Validate(ctx, options); err != nil {
		return nil, err
	}
	value := json.RawMessage("{}")
	if _, err := store.Get(ctx, path, &value); err != nil && !errors.Is(err, client.ErrNotFound) {
		return nil, err
	}
	before, err := configtree.ParseJSON(value)
	if err != nil {
		return nil, err
	}
	file, err := writeDraft(before)
	if err != nil {
		return nil, err
	}
	commit, err := commitDraft(ctx, lock, file, path, before, options)
	if err != nil {
		return nil, fmt.Errorf("%w\nYour edit is kept in %s", err, file)
	}
	_ = os.Remove(file) // The editor may have moved it.
	return commit, nil
}

func writeDraft(tree *configtree.Node) (name string, err error) {
	text, err := formatYAML(tree)
	if err != nil {
		return "", err
	}
	file, err := os.CreateTemp("", "muster-config-*.yaml")
	if err != nil {
		return "", err
	}
	_, err = file.WriteString(text)
	return file.Name(), errors.Join(err, file.Close())
}

func commitDraft(ctx context.Context, lock *client.ConfigLock, file, path string, before *configtree.Node, options client.CommitOptions) (*api.ConfigCommit, error) {
	// The editor is a command line, as git takes it. The file's name stays an argument.
	name := cmp.Or(os.Getenv("EDITOR"), os.Getenv("VISUAL"), "vi")
	editor := exec.Command("sh", "-c", name+` "$@"`, name, file)
	editor.Stdin, editor.Stdout, editor.Stderr = os.Stdin, os.Stdout, os.Stderr
	if !cli.IsTerminal(os.Stdout) {
		editor.Stdout = os.Stderr
	}
	if err := editor.Run(); err != nil {
		return nil, fmt.Errorf("the editor %q failed (%w), so nothing was committed", name, err)
	}
	value, err := readDocument(file, path)
	if err != nil {
		return nil, err
	}
	after, err := configtree.ParseJSON(value)
	if err != nil {
		return nil, err
	}
	if !configtree.Equal(before, after) {
		if err := lock.Edit(ctx, client.Replace(path, value)); err != nil {
			return nil, err
		}
	}
	return lock.Commit(ctx, options)
}
