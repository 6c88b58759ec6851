package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/configtree"
	"github.com/muster-fleet/muster/internal/limits"
)

// Edit is one change to a store. Those that carry a value create the parents that it lacks.
type Edit struct {
	op    api.ConfigEdit_Op
	path  string
	value any
}

// Merge joins a map with the one at path, name by name and at any depth. It replaces anything else.
func Merge(path string, value any) Edit { return Edit{api.ConfigEdit_merge, path, value} }

// Replace sets the value at path, whatever was there.
func Replace(path string, value any) Edit { return Edit{api.ConfigEdit_replace, path, value} }

// Create sets the value at path, or fails with ErrExists.
func Create(path string, value any) Edit { return Edit{api.ConfigEdit_create, path, value} }

// Delete takes out the value at path, or fails with ErrNotFound.
func Delete(path string) Edit { return Edit{op: api.ConfigEdit_delete, path: path} }

// Remove takes out the value at path, if there is one.
func Remove(path string) Edit { return Edit{op: api.ConfigEdit_remove, path: path} }

// CommitOptions are the terms of a commit.
type CommitOptions struct {
	// Reason is kept in the history.
	Reason string
	// IfRevision makes the commit fail with ErrWrongRevision unless the store is at this revision.
	// Zero is a store that does not exist.
	IfRevision *uint64
	// ConfirmWithin makes the cluster revert the commit after this long, unless Confirm comes first.
	ConfirmWithin time.Duration
}

// WriteOptions are the terms of a write that takes the lock for itself.
type WriteOptions struct {
	CommitOptions
	// Priority pre-empts a holder, or an unconfirmed commit, of a lower one.
	Priority uint32
	// Wait bounds the time in the queue, after which the error is ErrHeld. If it is nil, only the
	// context does.
	Wait *time.Duration
	// Waiting is called with the holder's name if the write has to queue.
	Waiting func(holder string)
}

// Set commits one value.
func (s *Config) Set(ctx context.Context, path string, value any) (*api.ConfigCommit, error) {
	return s.Write(ctx, WriteOptions{}, Replace(path, value))
}

// Write commits all of the edits or none. On a free store that is one request. On a locked one
// they queue, and fail with ErrEditConflict if what is committed meanwhile conflicts with them.
func (s *Config) Write(ctx context.Context, options WriteOptions, edits ...Edit) (*api.ConfigCommit, error) {
	request, err := s.writeRequest(options, edits)
	if err != nil {
		return nil, err
	}
	if request.SizeVT() > limits.ConfigBatchBytes {
		return s.writeLarge(ctx, options, request.Edits)
	}
	return s.write(ctx, request, options)
}

// Rollback commits the tree of an earlier revision again, which also settles unconfirmed commits.
func (s *Config) Rollback(ctx context.Context, revision uint64, options WriteOptions) (*api.ConfigCommit, error) {
	return s.write(ctx, &api.WriteConfigRequest{Store: s.name, Rollback: &revision, Options: options.encode(), Priority: options.Priority}, options)
}

// Preview returns what Write would change now, or why it would fail, whoever holds the lock.
func (s *Config) Preview(ctx context.Context, options WriteOptions, edits ...Edit) (*api.ConfigDiff, error) {
	request, err := s.writeRequest(options, edits)
	if err != nil {
		return nil, err
	}
	if request.SizeVT() <= limits.ConfigBatchBytes {
		return s.configs.PreviewConfig(ctx, request)
	}
	// The edits do not fit in a request, so they are tried on a copy of the tree.
	parsed, err := configtree.RequestEdits(request.Edits)
	if err != nil {
		return nil, err
	}
	diff, err := s.admitLarge(ctx, options)
	if err != nil {
		return nil, err
	}
	before, err := s.tree(ctx, "", diff.Revision)
	if err != nil {
		return nil, err
	}
	after, err := configtree.Apply(before, parsed...)
	if err != nil {
		return nil, configtree.Refusal(err)
	}
	diff.Changes = configtree.Describe(before, after, nil)
	return diff, nil
}

// write opens a session only if it has to queue, so that its edits leave the queue if it dies.
func (s *Config) write(ctx context.Context, request *api.WriteConfigRequest, options WriteOptions) (*api.ConfigCommit, error) {
	request.Wait = durationpb.New(0)
	commit, err := s.configs.WriteConfig(ctx, request)
	if !errors.Is(err, ErrHeld) || options.Wait != nil && *options.Wait == 0 {
		return commit, err
	}
	session, err := s.client.NewSession(ctx)
	if err != nil {
		return nil, err
	}
	defer closeSoon(session)
	request.Session, request.Wait = session.ID(), nil
	if options.Wait != nil {
		request.Wait = durationpb.New(*options.Wait)
	}
	if commit, err = s.configs.WriteConfig(ctx, request); commit.GetWaiting() == nil {
		return commit, err
	}
	if options.Waiting != nil {
		options.Waiting(commit.Waiting.Behind)
	}
	ended, err := s.await(ctx, session, commit.Waiting.Id, api.StoreLock_held)
	if err != nil {
		return s.withdraw(commit.Waiting.Id, err)
	}
	return ended.Outcome()
}

// withdraw takes a write out of the queue, unless it has just been committed.
func (s *Config) withdraw(id uint64, why error) (*api.ConfigCommit, error) {
	ctx, cancel := context.WithTimeout(context.Background(), limits.LeaderWait)
	defer cancel()
	ended, err := s.configs.UnlockStore(ctx, &api.UnlockStoreRequest{Store: s.name, Id: id})
	switch {
	case errors.Is(err, ErrEditConflict) || errors.Is(err, ErrSessionExpired) || errors.Is(err, ErrHeld):
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("%w: the write had queued: %w", ErrOutcomeUnknown, why)
	case ended.Commit == nil:
		return nil, s.gaveUp(why)
	}
	return ended.Commit, nil
}

func (s *Config) gaveUp(why error) error {
	return fmt.Errorf("%w: %w", api.Errorf(api.Error_held, "gave up waiting for store %s", s.name), why)
}

// writeLarge builds the candidate in several requests. Its edits are not in the queue to be
// checked there, so any commit that comes while it waits fails it.
func (s *Config) writeLarge(ctx context.Context, options WriteOptions, edits []*api.ConfigEdit) (*api.ConfigCommit, error) {
	batches, err := batchEdits(edits)
	if err != nil {
		return nil, err
	}
	start, err := s.admitLarge(ctx, options)
	if err != nil {
		return nil, err
	}
	lockOptions := EditOptions{Priority: options.Priority, UnlockAfterCommit: true, Wait: limits.Duration, Waiting: options.Waiting}
	if options.Wait != nil {
		lockOptions.Wait = *options.Wait
	}
	l, err := s.Lock(ctx, lockOptions)
	if err != nil {
		return nil, err
	}
	defer l.close()
	if l.waited {
		options.IfRevision = &start.Revision
	}
	if err := l.send(ctx, batches); err != nil {
		return nil, err
	}
	return l.Commit(ctx, options.CommitOptions)
}

// admitLarge has the terms of a write checked, and returns the running revision.
func (s *Config) admitLarge(ctx context.Context, options WriteOptions) (*api.ConfigDiff, error) {
	return s.Preview(ctx, options, Merge("", struct{}{}))
}

func (s *Config) writeRequest(options WriteOptions, edits []Edit) (*api.WriteConfigRequest, error) {
	encoded, err := encodeEdits(edits)
	return &api.WriteConfigRequest{Store: s.name, Edits: encoded, Options: options.encode(), Priority: options.Priority}, err
}

func (o CommitOptions) encode() *api.CommitOptions {
	if o == (CommitOptions{}) {
		return nil
	}
	encoded := &api.CommitOptions{Reason: o.Reason, IfRevision: o.IfRevision}
	if o.ConfirmWithin != 0 {
		encoded.ConfirmWithin = durationpb.New(o.ConfirmWithin)
	}
	return encoded
}

func encodeEdits(edits []Edit) ([]*api.ConfigEdit, error) {
	encoded := make([]*api.ConfigEdit, len(edits))
	for i, edit := range edits {
		encoded[i] = &api.ConfigEdit{Op: edit.op, Path: edit.path}
		if edit.op == api.ConfigEdit_delete || edit.op == api.ConfigEdit_remove {
			continue
		}
		data, raw := edit.value.(json.RawMessage)
		if !raw {
			var err error
			if data, err = json.Marshal(edit.value); err != nil {
				return nil, api.Errorf(api.Error_invalid, "cannot encode the value for %q: %v", edit.path, err)
			}
		}
		encoded[i].Value = &api.ConfigValue{Json: data}
	}
	return encoded, nil
}

// batchEdits cuts edits of any size into groups that each fit a request.
func batchEdits(edits []*api.ConfigEdit) (batches [][]*api.ConfigEdit, err error) {
	if (&api.EditCandidateRequest{Edits: edits}).SizeVT() <= limits.ConfigBatchBytes {
		return [][]*api.ConfigEdit{edits}, nil
	}
	parsed, err := configtree.RequestEdits(edits)
	if err != nil {
		return nil, err
	}
	room := 0
	for _, piece := range configtree.Split(parsed, limits.ConfigPieceBytes) {
		if room -= piece.SizeVT(); room < 0 {
			batches, room = append(batches, nil), limits.ConfigPieceBytes-piece.SizeVT()
		}
		batches[len(batches)-1] = append(batches[len(batches)-1], piece)
	}
	return batches, nil
}
