package admincmd

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/cli"
	"github.com/muster-fleet/muster/internal/limits"
)

// Imported contexts are files in this folder, beside the link that names the one in use.
const contextsDir = "contexts"

// Context returns `muster context`.
func Context() *cobra.Command {
	return cli.Group("context", "Choose the cluster and the token that commands use", importContext(), useContext(), showContext())
}

func importContext() *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use:     "import FILE",
		Short:   "Copy a context file to your config folder, and use it",
		Example: "  muster context import /var/lib/muster/admin.json --name production",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if _, err := os.Stat(args[0]); err != nil {
				return cli.Usagef("%w", err)
			}
			imported, err := client.ReadContext(args[0])
			if err != nil {
				return err
			}
			path, err := freeContextPath(name, imported)
			if err != nil {
				return err
			}
			if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
				return err
			}
			if err := imported.Write(path); err != nil {
				return err
			}
			return use(path)
		},
	}
	cmd.Flags().StringVar(&name, "name", "", `what to call it (default "default", or "default-2" and so on for other clusters and tokens)`)
	return cmd
}

// freeContextPath never picks a file that holds another token, which may be the only copy of it.
func freeContextPath(name string, imported client.Context) (string, error) {
	if name != "" {
		return contextPath(name)
	}
	name = "default"
	for n := 2; ; n++ {
		path, err := contextPath(name)
		if err != nil {
			return "", err
		}
		if old, err := client.ReadContext(path); err != nil || old.Token == imported.Token {
			return path, nil //nolint:nilerr // What cannot be read is free; writing it reports any real fault.
		}
		name = fmt.Sprintf("default-%d", n)
	}
}

func useContext() *cobra.Command {
	return &cobra.Command{
		Use:   "use NAME",
		Short: "Switch to another imported context",
		Args:  cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			path, err := contextPath(args[0])
			if err != nil {
				return err
			}
			if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("no context is named %q; `muster context show` lists those that you have imported", args[0])
			}
			return use(path)
		},
	}
}

func showContext() *cobra.Command {
	return &cobra.Command{
		Use:   "show",
		Short: "Show the context in use, without its token",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			path, err := cli.ContextPath(cmd)
			if err != nil {
				return err
			}
			current, err := client.ReadContext(path)
			if err != nil {
				return err
			}
			if path, err = filepath.EvalSymlinks(path); err != nil {
				return err
			}
			imported := importedNames()
			if cli.WantsJSON(cmd) {
				return cli.PrintJSON(json.Marshal(struct {
					File     string   `json:"file"`
					Servers  []string `json:"servers"`
					Imported []string `json:"imported"`
				}{path, current.Servers, imported}))
			}
			_, err = fmt.Print(cli.Lines(fmt.Sprintf("File:     %s\nServers:  %s\nImported: %s\n", path, strings.Join(current.Servers, ", "), strings.Join(imported, ", "))))
			return err
		},
	}
}

func importedNames() []string {
	names := []string{}
	link, _ := client.UserContextPath()
	entries, _ := os.ReadDir(filepath.Join(filepath.Dir(link), contextsDir))
	for _, entry := range entries {
		names = append(names, strings.TrimSuffix(entry.Name(), ".json"))
	}
	return names
}

func contextPath(name string) (string, error) {
	if err := limits.CheckName("the context's name", name); err != nil {
		return "", err
	}
	link, err := client.UserContextPath()
	return filepath.Join(filepath.Dir(link), contextsDir, name+".json"), err
}

func use(path string) error {
	link, err := client.UserContextPath()
	if err != nil {
		return err
	}
	if info, err := os.Lstat(link); err == nil && info.Mode().IsRegular() {
		return fmt.Errorf("%s was not made by `muster context`; move it away first", link)
	}
	next := fmt.Sprintf("%s.%d", link, os.Getpid())
	if err := os.Symlink(filepath.Join(contextsDir, filepath.Base(path)), next); err != nil {
		return err
	}
	if err := os.Rename(next, link); err != nil {
		return err
	}
	cli.Remarkf("Using the context %q.", strings.TrimSuffix(filepath.Base(path), ".json"))
	if os.Getenv("MUSTER_CONTEXT") != "" {
		cli.Remarkf("MUSTER_CONTEXT is set, and comes first until you unset it.")
	}
	return nil
}
