package configcmd

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/cli"
	"github.com/muster-fleet/muster/internal/yamldoc"
	"github.com/muster-fleet/muster/internal/yang"
)

func schema() *cobra.Command {
	return cli.Group("schema", "Hold a store to YANG modules", addModules(), listModules(), showModule(), removeModules())
}

func addModules() *cobra.Command {
	var disabled []string
	cmd := &cobra.Command{
		Use:   "add STORE FILE.yang...",
		Short: "Add or replace modules, creating the store if need be",
		Long: `It adds all of the modules or none. One that they import, and that the store lacks, is taken from
NAME.yang or NAME@REVISION.yang beside the file that imports it.`,
		Example: "  muster config schema add net ietf-interfaces.yang ietf-ip.yang iana-if-type.yang",
		Args:    cobra.MinimumNArgs(2),
		RunE: withStore(func(ctx context.Context, cmd *cobra.Command, store *client.Config, args []string) error {
			before, err := store.Schema(ctx)
			if err != nil && !api.HasCode(err, api.Error_not_found) {
				return err
			}
			modules, err := readModules(args[:len(args)-1], before.GetModules())
			if err != nil {
				return err
			}
			for _, feature := range disabled {
				name, feature, _ := strings.Cut(feature, ":")
				i := slices.IndexFunc(modules, func(m *api.SchemaModule) bool { return m.Name == name })
				if i < 0 {
					return cli.Usagef("--without takes MODULE:FEATURE, and %q is not among the modules being added", name)
				}
				modules[i].DisabledFeatures = append(modules[i].DisabledFeatures, feature)
			}
			after, err := store.AddModules(ctx, modules...)
			if err != nil {
				return err
			}
			return cli.Show(cmd, after, func(w io.Writer) {
				if after.Revision == before.GetRevision() {
					fmt.Fprintln(w, "No change; the store has these modules already.")
					return
				}
				for _, m := range modules {
					fmt.Fprintf(w, "Added %s.\n", m.Name)
				}
				fmt.Fprintf(w, "Committed revision %d.\n", after.Revision)
			})
		}),
	}
	cmd.Flags().StringSliceVar(&disabled, "without", nil, "turn off a `MODULE:FEATURE`; all others are on")
	return cmd
}

// readModules reads files, and then what those need that is neither among them nor stored.
func readModules(paths []string, stored []*api.SchemaModule) (modules []*api.SchemaModule, err error) {
	type need struct{ folder, name, revision string }
	var needs []need
	for len(paths) > 0 {
		text, err := yamldoc.ReadFile(paths[0])
		if err != nil {
			return nil, cli.Usagef("%v", err)
		}
		module := &api.SchemaModule{File: filepath.Base(paths[0]), Text: string(text)}
		var imports map[string]string
		if module.Name, imports, err = yang.Header(module); err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(modules, func(m *api.SchemaModule) bool { return m.Text == module.Text }) {
			modules = append(modules, module)
			for _, name := range slices.Sorted(maps.Keys(imports)) {
				needs = append(needs, need{filepath.Dir(paths[0]), name, imports[name]})
			}
		}
		for paths = paths[1:]; len(paths) == 0 && len(needs) > 0; needs = needs[1:] {
			n := needs[0]
			if !slices.ContainsFunc(slices.Concat(modules, stored), func(m *api.SchemaModule) bool { return m.Name == n.name }) {
				paths = findModule(n.folder, n.name, n.revision)
			}
		}
	}
	return modules, nil
}

// findModule returns the file, if any, for a revision of a module, or else for its latest.
func findModule(folder, name, revision string) (found []string) {
	entries, _ := os.ReadDir(folder) // If it is not found, the server says what is missing.
	for _, entry := range entries {
		stem, isYANG := strings.CutSuffix(entry.Name(), ".yang")
		if module, date, _ := strings.Cut(stem, "@"); isYANG && module == name && (revision == "" || date == "" || date == revision) {
			found = []string{filepath.Join(folder, entry.Name())}
		}
	}
	return found
}

func listModules() *cobra.Command {
	return &cobra.Command{
		Use:   "list STORE",
		Short: "List a store's modules",
		Args:  cobra.ExactArgs(1),
		RunE: withStore(func(ctx context.Context, cmd *cobra.Command, store *client.Config, _ []string) error {
			schema, err := store.Schema(ctx)
			if err != nil {
				return err
			}
			const none = "The store has no modules; `muster config schema add` adds some."
			return cli.List(cmd, schema.Modules, none, "MODULE REVISION NAMESPACE FEATURES-OFF", func(m *api.SchemaModule) []string {
				namespace := m.Namespace
				if m.BelongsTo != "" {
					namespace = "part of " + m.BelongsTo
				}
				return []string{m.Name, m.Revision, namespace, strings.Join(m.DisabledFeatures, ",")}
			})
		}),
	}
}

func showModule() *cobra.Command {
	return &cobra.Command{
		Use:   "show STORE MODULE",
		Short: "Print the text of a module",
		Args:  cobra.ExactArgs(2),
		RunE: withStore(func(ctx context.Context, cmd *cobra.Command, store *client.Config, args []string) error {
			module, err := store.Module(ctx, args[0])
			if err != nil {
				return err
			}
			return cli.Show(cmd, module, func(w io.Writer) { fmt.Fprint(w, cli.Lines(module.Text)) })
		}),
	}
}

func removeModules() *cobra.Command {
	return &cobra.Command{
		Use:   "remove STORE MODULE...",
		Short: "Take modules out of a store's schema; this deletes no data",
		Args:  cobra.MinimumNArgs(2),
		RunE: withStore(func(ctx context.Context, cmd *cobra.Command, store *client.Config, args []string) error {
			names := args[:len(args)-1]
			after, err := store.RemoveModules(ctx, names...)
			if err != nil {
				return err
			}
			return cli.Show(cmd, after, func(w io.Writer) { fmt.Fprintf(w, "Removed %s.\n", strings.Join(names, ", ")) })
		}),
	}
}
