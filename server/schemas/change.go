package schemas

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm/config"
	"github.com/muster-fleet/muster/internal/configtree"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/yang"
)

// Change returns the command that changes a store's modules, or nil if they are as asked already.
func Change(configs *config.State, request *api.ChangeSchemaRequest) (*statepb.ConfigCommand, error) {
	old := configs.Store(request.Store).Schema.GetModules()
	files, err := changedFiles(old, request)
	if err != nil {
		return nil, err
	}
	schema, err := yang.Compile(files)
	if err != nil {
		return nil, err
	}
	reason := describeChange(old, schema.Modules())
	if reason == "" {
		return nil, nil
	}
	p, err := configs.ProposeSchema(request.Store)
	if err != nil {
		return nil, err
	}
	// An empty store takes any module, or one with a mandatory node at its top could never be
	// added first. The next commit has to supply that node.
	tree := p.Tree
	if !configtree.Equal(tree, configtree.NewMap()) {
		if tree, err = schema.Adopt(tree); err != nil {
			return nil, fmt.Errorf("the data in store %s would not be valid, so its modules stay as they were: %w", request.Store, err)
		}
	}
	set := &statepb.SetSchema{Store: request.Store, Modules: schema.Modules(), Reason: reason}
	return &statepb.ConfigCommand{Op: &statepb.ConfigCommand_SetSchema{SetSchema: set}, Verdict: p.Verdict(tree)}, nil
}

func changedFiles(old []*api.SchemaModule, request *api.ChangeSchemaRequest) ([]*api.SchemaModule, error) {
	kept := byName(old)
	for _, name := range request.Remove {
		if !slices.ContainsFunc(old, func(m *api.SchemaModule) bool { return m.Name == name }) {
			return nil, ErrNoModule(request.Store, name)
		}
		maps.DeleteFunc(kept, func(_ string, m *api.SchemaModule) bool { return m.Name == name || m.BelongsTo == name })
	}
	for _, file := range request.Add {
		if err := limits.CheckText("the name of a file", file.File, limits.ConfigReasonBytes); err != nil {
			return nil, err
		}
		name, _, err := yang.Header(file)
		if err != nil {
			return nil, err
		}
		delete(kept, name)
	}
	return append(slices.Collect(maps.Values(kept)), request.Add...), nil
}

// ErrNoModule returns the error for a name that is not among a store's modules.
func ErrNoModule(store, name string) error {
	return api.Errorf(api.Error_not_found, "store %s has no module %q; `muster config schema list` shows those that it has", store, name)
}

func byName(modules []*api.SchemaModule) map[string]*api.SchemaModule {
	named := make(map[string]*api.SchemaModule, len(modules))
	for _, m := range modules {
		named[m.Name] = m
	}
	return named
}

// describeChange returns the reason for the history, which is empty if nothing changes.
func describeChange(before, after []*api.SchemaModule) string {
	var changes []string
	old := byName(before)
	for _, m := range after {
		if was := old[m.Name]; was == nil {
			changes = append(changes, "added "+m.Name)
		} else if was.Text != m.Text || !slices.Equal(was.DisabledFeatures, m.DisabledFeatures) {
			changes = append(changes, "replaced "+m.Name)
		}
		delete(old, m.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(old)) {
		changes = append(changes, "removed "+name)
	}
	if changes == nil {
		return ""
	}
	reason := "schema: " + strings.Join(changes, ", ")
	return reason[:min(len(reason), limits.ConfigReasonBytes)]
}
