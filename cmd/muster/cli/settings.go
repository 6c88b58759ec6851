package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/muster-fleet/muster/internal/atomicfile"
	"github.com/muster-fleet/muster/internal/yamldoc"
)

const (
	configFlag   = "config"
	settingsFile = "settings.json"
)

// forOneStart are the flags that a data folder does not remember.
var forOneStart = []string{"init", "join", "token-file", "data-dir", "name", "log-level", "log-json", configFlag}

// Configure fills the flags that the command line left out: first from MUSTER_* variables, then
// from the file that the flag "config" names.
func Configure(flags *pflag.FlagSet) (err error) {
	var names []string
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Name == "help" {
			return
		}
		names = append(names, flag.Name)
		variable := "MUSTER_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value := strings.TrimSpace(os.Getenv(variable)); value != "" && !flag.Changed {
			if invalid := flags.Set(flag.Name, value); invalid != nil {
				err = Usagef("%s: %v", variable, invalid)
			}
		}
	})
	path := flags.Lookup(configFlag).Value.String()
	if err != nil || path == "" {
		return err
	}
	data, err := yamldoc.ReadFile(path)
	if err != nil {
		return Usagef("--config: %w", err)
	}
	document, err := yamldoc.Parse(path, data)
	if err != nil {
		return err
	}
	return configureFrom(flags, document, slices.DeleteFunc(names, func(name string) bool { return name == configFlag }))
}

func configureFrom(flags *pflag.FlagSet, document *yamldoc.Node, names []string) error {
	var mistakes yamldoc.Errors
	if document.Kind != yamldoc.Map && document.Kind != yamldoc.Null {
		mistakes.Addf(document.Pos, "the file must map flags to values, such as `data-dir: /var/lib/muster`, and is %s", document.Kind)
	}
	seen := map[string]bool{}
	for _, field := range document.Fields {
		name := strings.ToLower(strings.ReplaceAll(field.Key, "_", "-"))
		switch {
		case !slices.Contains(names, name):
			mistakes.Addf(field.Pos, "unknown key %q; %s", field.Key, yamldoc.Hint(name, names))
		case seen[name]:
			mistakes.Addf(field.Pos, "%s is given twice", name)
		case !flags.Changed(name):
			if err := setFromNode(flags, name, field.Value); err != nil {
				mistakes.Addf(field.Value.Pos, "%v", err)
			}
		}
		seen[name] = true
	}
	return mistakes.Err()
}

// setFromNode takes a list for a flag that may be repeated, and a map for one of KEY=VALUE.
func setFromNode(flags *pflag.FlagSet, name string, node *yamldoc.Node) error {
	if node.IsScalar() {
		return flags.Set(name, node.Text)
	}
	if _, repeatable := flags.Lookup(name).Value.(pflag.SliceValue); !repeatable && node.Kind != yamldoc.Null {
		return fmt.Errorf("%s takes one value, not %s", name, node.Kind)
	}
	entries := node.Fields
	for _, item := range node.Items {
		entries = append(entries, yamldoc.Field{Value: item})
	}
	for _, entry := range entries {
		if !entry.Value.IsScalar() {
			return fmt.Errorf("%s takes plain values, not %s", name, entry.Value.Kind)
		}
		if err := flags.Set(name, strings.TrimPrefix(entry.Key+"="+entry.Value.Text, "=")); err != nil {
			return err
		}
	}
	return nil
}

// recall fills the flags that are still unset from the last start. A config file replaces that
// memory, so that taking a line out of it has effect.
func recall(flags *pflag.FlagSet, dir string) error {
	path := filepath.Join(dir, settingsFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || flags.Changed(configFlag) {
		return nil
	}
	var settings map[string][]string
	if err == nil {
		err = json.Unmarshal(data, &settings)
	}
	for name, values := range settings {
		if flags.Lookup(name) == nil || flags.Changed(name) {
			continue
		}
		for _, value := range values {
			err = errors.Join(err, flags.Set(name, value))
		}
	}
	if err != nil {
		return fmt.Errorf("read %s, which holds the flags of the last start: %w", path, err)
	}
	return nil
}

func remember(flags *pflag.FlagSet, dir string) (err error) {
	settings := map[string][]string{}
	flags.VisitAll(func(flag *pflag.Flag) {
		if !flag.Changed || slices.Contains(forOneStart, flag.Name) {
			return
		}
		values := []string{flag.Value.String()}
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		} else if err == nil && values[0] != "" && (strings.HasSuffix(flag.Name, "-dir") || strings.HasSuffix(flag.Name, "-file")) {
			// The next start may be from another folder.
			values[0], err = filepath.Abs(values[0])
		}
		settings[flag.Name] = values
	})
	if err != nil {
		return err
	}
	return atomicfile.WriteJSON(filepath.Join(dir, settingsFile), settings)
}
