package service

import (
	"context"
	"errors"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/fsm/config"
	"github.com/muster-fleet/muster/server/schemas"
)

// StoreSchemas serves api.Schemas.
type StoreSchemas struct{ *Core }

// GetSchema lists a store's modules, or returns one.
func (s StoreSchemas) GetSchema(ctx context.Context, request *api.GetSchemaRequest) (*api.StoreSchema, error) {
	_, store, err := Configs(s).existing(ctx, request.Store)
	if err != nil {
		return nil, err
	}
	if request.Module == "" {
		return describeSchema(store), nil
	}
	for _, module := range store.Schema.GetModules() {
		if module.Name == request.Module {
			return &api.StoreSchema{Revision: store.Schema.Revision, Modules: []*api.SchemaModule{module}}, nil
		}
	}
	return nil, schemas.ErrNoModule(store.Name, request.Module)
}

// ChangeSchema adds, replaces and removes modules.
func (s StoreSchemas) ChangeSchema(ctx context.Context, request *api.ChangeSchemaRequest) (*api.StoreSchema, error) {
	if err := checkStoreName(request.Store); err != nil {
		return nil, err
	}
	if len(request.Add) == 0 && len(request.Remove) == 0 {
		return nil, api.Errorf(api.Error_invalid, "name a module to add or to remove")
	}
	defer s.Schemas.Turn(request.Store)()
	unchanged := errors.New("the modules are as asked")
	_, err := s.judge(ctx, func(state *fsm.State) (*statepb.Command, error) {
		command, err := schemas.Change(state.Configs, request)
		if err == nil && command == nil {
			err = unchanged
		}
		return &statepb.Command{Op: &statepb.Command_Config{Config: command}}, err
	})
	if err != nil && !errors.Is(err, unchanged) {
		return nil, err
	}
	return describeSchema(s.Replica.View().Configs.Store(request.Store)), nil
}

// describeSchema leaves out the text of the modules.
func describeSchema(store *config.Store) *api.StoreSchema {
	described := &api.StoreSchema{Revision: store.Schema.GetRevision()}
	for _, module := range store.Schema.GetModules() {
		module = module.CloneVT()
		module.Text = ""
		described.Modules = append(described.Modules, module)
	}
	return described
}
