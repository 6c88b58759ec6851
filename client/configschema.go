package client

import (
	"context"

	"github.com/muster-fleet/muster/api"
)

// Schema lists the store's YANG modules, without their text.
func (s *Config) Schema(ctx context.Context) (*api.StoreSchema, error) {
	return api.NewSchemasClient(s.client.conn).GetSchema(ctx, &api.GetSchemaRequest{Store: s.name})
}

// Module returns one of the store's YANG modules, with its text.
func (s *Config) Module(ctx context.Context, name string) (*api.SchemaModule, error) {
	if name == "" {
		return nil, api.Errorf(api.Error_invalid, "name a module")
	}
	schema, err := api.NewSchemasClient(s.client.conn).GetSchema(ctx, &api.GetSchemaRequest{Store: s.name, Module: name})
	if err != nil {
		return nil, err
	}
	return schema.Modules[0], nil
}

// AddModules holds the store to YANG modules, each of which replaces any of its name. It adds all
// or none, and fails if the store is locked or its data would not be valid.
func (s *Config) AddModules(ctx context.Context, modules ...*api.SchemaModule) (*api.StoreSchema, error) {
	return api.NewSchemasClient(s.client.conn).ChangeSchema(ctx, &api.ChangeSchemaRequest{Store: s.name, Add: modules})
}

// RemoveModules is the inverse of AddModules.
func (s *Config) RemoveModules(ctx context.Context, names ...string) (*api.StoreSchema, error) {
	return api.NewSchemasClient(s.client.conn).ChangeSchema(ctx, &api.ChangeSchemaRequest{Store: s.name, Remove: names})
}
