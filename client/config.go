package client

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/muster-fleet/muster/api"
)

// Errors of configuration stores, for errors.Is.
var (
	// ErrWrongRevision means that the store is not at the revision that a commit asked for.
	ErrWrongRevision = api.Errorf(api.Error_wrong_revision, "the store is at another revision")
	// ErrEditConflict means that an edit was dropped, as it conflicts with what was committed while
	// it waited. Paths says where.
	ErrEditConflict = api.Errorf(api.Error_edit_conflict, "the edit conflicts with a commit")
	// ErrUnconfirmed means that an earlier commit must first be confirmed or rolled back.
	ErrUnconfirmed = api.Errorf(api.Error_unconfirmed, "the store has an unconfirmed commit")
)

// Paths returns the places in a store that an error is about.
func Paths(err error) []string { return api.AsError(err).GetPaths() }

// Config is one configuration store. It need not exist: the first commit creates it.
//
// A path is like /web/replicas, /hosts/0 or /users[name=ada]/role; "" is the whole store. Values
// are written and read by the rules of encoding/json, with numbers as json.Number where the type
// does not say.
type Config struct {
	client  *Client
	configs api.ConfigsClient
	name    string
	offered []string

	mu     sync.Mutex
	agreed []string // nil until it is known
}

// Config returns a store by name. It offers all of the lock capabilities.
func (c *Client) Config(name string) *Config {
	return &Config{client: c, configs: api.NewConfigsClient(c.conn), name: name, offered: api.LockCapabilities()}
}

// Stores describes every configuration store.
func (c *Client) Stores(ctx context.Context) ([]*api.Store, error) {
	response, err := api.NewConfigsClient(c.conn).ListStores(ctx, &api.ListStoresRequest{})
	return response.GetStores(), err
}

// Describe returns the store's revision, its lock and any commit that awaits confirmation.
func (s *Config) Describe(ctx context.Context) (*api.Store, error) {
	return s.configs.GetStore(ctx, &api.StoreRequest{Store: s.name})
}

// Get decodes the running value at path, and returns the store's revision.
func (s *Config) Get(ctx context.Context, path string, into any) (revision uint64, err error) {
	return s.get(ctx, &api.GetConfigRequest{Path: path}, into)
}

// GetAt decodes the value that path had at an earlier revision.
func (s *Config) GetAt(ctx context.Context, revision uint64, path string, into any) error {
	_, err := s.get(ctx, &api.GetConfigRequest{Path: path, Revision: &revision}, into)
	return err
}

// GetCandidate decodes the value at path as the holder of the lock has edited it so far.
func (s *Config) GetCandidate(ctx context.Context, path string, into any) error {
	_, err := s.get(ctx, &api.GetConfigRequest{Path: path, Candidate: true}, into)
	return err
}

// Diff returns what changed at and under path. With neither revision it compares the running tree
// with the candidate. Otherwise to defaults to the running revision, and from to the one before to.
func (s *Config) Diff(ctx context.Context, path string, from, to *uint64) (*api.ConfigDiff, error) {
	return s.configs.DiffConfig(ctx, &api.DiffConfigRequest{Store: s.name, Path: path, From: from, To: to})
}

// History returns the latest revisions, newest first; with a limit of zero, all that are kept.
func (s *Config) History(ctx context.Context, limit uint32) ([]*api.ConfigRevision, error) {
	response, err := s.configs.ConfigHistory(ctx, &api.ConfigHistoryRequest{Store: s.name, Limit: limit})
	return response.GetRevisions(), err
}

// Confirm keeps the commits that were made with ConfirmWithin; if ifRevision is not nil, only if
// that is still the running one.
func (s *Config) Confirm(ctx context.Context, ifRevision *uint64) (*api.ConfigCommit, error) {
	return s.configs.ConfirmConfig(ctx, &api.ConfirmConfigRequest{Store: s.name, IfRevision: ifRevision})
}

// ForceUnlock takes the lock from its holder at once, and discards the holder's edits.
func (s *Config) ForceUnlock(ctx context.Context) (*api.Store, error) {
	return s.configs.ForceUnlockStore(ctx, &api.StoreRequest{Store: s.name})
}

// Drop deletes the store with its history.
func (s *Config) Drop(ctx context.Context) (*api.Store, error) {
	return s.configs.DropStore(ctx, &api.StoreRequest{Store: s.name})
}

func (s *Config) get(ctx context.Context, request *api.GetConfigRequest, into any) (uint64, error) {
	request.Store = s.name
	response, err := s.configs.GetConfig(ctx, request)
	if err != nil {
		return 0, err
	}
	return response.Revision, s.decode(request.Path, response.Value.GetJson(), into)
}

func (s *Config) decode(path string, data []byte, into any) error {
	if raw, ok := into.(*json.RawMessage); ok {
		*raw = data
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(into); err != nil {
		return fmt.Errorf("decode %q of store %s: %w", path, s.name, err)
	}
	return nil
}
