package api

import (
	"bytes"
	"encoding/json"
	"slices"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// The capabilities of a store's lock, by the names that NETCONF gives them too.
const (
	LockTimeout           = "lock-timeout"
	LockPreemptive        = "lock-preemptive"
	UnlockAfterCommitting = "unlock-after-committing"
	LockWithConfig        = "lock-with-config"
)

// LockCapabilities returns every capability that this release has.
func LockCapabilities() []string {
	return []string{LockTimeout, LockPreemptive, UnlockAfterCommitting, LockWithConfig}
}

// Uses returns the capabilities that the request needs.
func (r *LockStoreRequest) Uses() (used []string) {
	for i, uses := range []bool{r.Timeout != nil, r.Priority > 0, r.UnlockAfterCommit, len(r.Edits) > 0} {
		if uses {
			used = append(used, LockCapabilities()[i])
		}
	}
	return used
}

// CheckCapabilities refuses, by name, a capability that the request uses but does not list.
func (r *LockStoreRequest) CheckCapabilities() error {
	for _, name := range r.Uses() {
		if !slices.Contains(r.Capabilities, name) {
			return Errorf(Error_invalid, "the capability %s was not agreed; client and server must both list it in their capabilities", name)
		}
	}
	return nil
}

// Outcome returns what became of a queued write, given its lock once that has ended.
func (l *StoreLock) Outcome() (*ConfigCommit, error) {
	switch {
	case l.Cause != nil:
		return nil, l.Cause
	case l.Commit == nil:
		return nil, Errorf(Error_cancelled, "the write was withdrawn from the queue, and changed nothing")
	}
	return l.Commit, nil
}

// MarshalJSON returns the value itself.
func (v *ConfigValue) MarshalJSON() ([]byte, error) { return v.GetJson(), nil }

// UnmarshalJSON reads the request with the values of its edits as plain JSON.
func (r *WriteConfigRequest) UnmarshalJSON(data []byte) error {
	return unmarshalWithEdits(data, r, &r.Edits)
}

// UnmarshalJSON reads the request with the values of its edits as plain JSON.
func (r *LockStoreRequest) UnmarshalJSON(data []byte) error {
	return unmarshalWithEdits(data, r, &r.Edits)
}

// UnmarshalJSON reads the request with the values of its edits as plain JSON.
func (r *EditCandidateRequest) UnmarshalJSON(data []byte) error {
	return unmarshalWithEdits(data, r, &r.Edits)
}

// unmarshalWithEdits keeps the edits from protojson, which would round large numbers.
func unmarshalWithEdits(data []byte, request proto.Message, edits *[]*ConfigEdit) error {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(data, &fields); err != nil {
		return err
	}
	var plain []struct {
		Op, Path, Where, Anchor string
		Existing                uint32
		Value                   json.RawMessage
	}
	if list, ok := fields["edits"]; ok {
		decoder := json.NewDecoder(bytes.NewReader(list))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&plain); err != nil {
			return err
		}
		delete(fields, "edits")
	}
	rest, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	if err := protojson.Unmarshal(rest, request); err != nil {
		return err
	}
	for _, e := range plain {
		op, known := ConfigEdit_Op_value[e.Op]
		if !known && e.Op != "" {
			return Errorf(Error_invalid, "unknown op %q; use merge, replace, create, delete or remove", e.Op)
		}
		where, known := ConfigEdit_Where_value[e.Where]
		if !known && e.Where != "" {
			return Errorf(Error_invalid, "unknown where %q; use first, last, before or after", e.Where)
		}
		edit := &ConfigEdit{Op: ConfigEdit_Op(op), Path: e.Path, Where: ConfigEdit_Where(where), Anchor: e.Anchor, Existing: e.Existing}
		if e.Value != nil {
			edit.Value = &ConfigValue{Json: e.Value}
		}
		*edits = append(*edits, edit)
	}
	return nil
}
