package configtree

import (
	"errors"
	"fmt"
	"slices"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
)

// RequestPath reads the path of a request.
func RequestPath(text string) (Path, error) {
	if len(text) > limits.ConfigPathBytes {
		return nil, api.Errorf(api.Error_too_large, "a path is %d bytes long; the limit is %d", len(text), limits.ConfigPathBytes)
	}
	path, err := ParsePath(text)
	if err != nil {
		return nil, api.Errorf(api.Error_invalid, "%v", err)
	}
	if len(path) > limits.ConfigDepth {
		return nil, api.Errorf(api.Error_too_large, "a path has %d steps; the limit is %d", len(path), limits.ConfigDepth)
	}
	return path, nil
}

// RequestEdits reads the edits of a request.
func RequestEdits(requested []*api.ConfigEdit) ([]Edit, error) {
	edits := make([]Edit, len(requested))
	for i, r := range requested {
		path, err := RequestPath(r.Path)
		if err != nil {
			return nil, err
		}
		anchor, err := RequestPath(r.Anchor)
		if err != nil {
			return nil, err
		}
		edits[i] = Edit{Op: Op(r.Op), Path: path, Where: Where(r.Where), Existing: min(int(r.Existing), len(path))}
		if len(anchor) > 0 {
			edits[i].Anchor = anchor[0]
		}
		switch removes := r.Op >= api.ConfigEdit_delete; {
		case r.Op < 0 || r.Op > api.ConfigEdit_remove:
			err = errors.New("there is no such operation")
		case r.Where < 0 || r.Where > api.ConfigEdit_after:
			err = errors.New("there is no such place in a list")
		case len(anchor) > 1 || (len(anchor) == 1) != (r.Where >= api.ConfigEdit_before):
			err = errors.New("before and after, and they alone, take an anchor, such as [name=ada] or 0")
		case removes && r.Value != nil:
			err = errors.New("it takes no value")
		case !removes && r.Value == nil:
			err = errors.New("it needs a value")
		case !removes:
			edits[i].Value, err = ParseJSON(r.Value.Json)
		}
		if err != nil {
			return nil, api.Errorf(api.Error_invalid, "cannot %s %s: %v", r.Op, path, err)
		}
	}
	return edits, nil
}

// Refusal returns an error of Apply as the API reports it.
func Refusal(err error) error {
	failure, ok := errors.AsType[*EditError](err)
	if !ok {
		return err
	}
	refusal := &api.Error{Code: api.Error_conflict, Message: err.Error(), Paths: []string{failure.Path.String()}}
	switch {
	case errors.Is(err, ErrExists):
		refusal.Code, refusal.Violation = api.Error_exists, &api.Violation{Tag: "data-exists"}
	case errors.Is(err, ErrMissing):
		refusal.Code, refusal.Violation = api.Error_not_found, &api.Violation{Tag: "data-missing"}
	case errors.Is(err, ErrNoAnchor):
		refusal.Violation = &api.Violation{Tag: "bad-attribute", AppTag: "missing-instance", Attribute: "insert"}
	case errors.Is(err, ErrTooBig):
		refusal.Code = api.Error_too_large
	}
	return refusal
}

// Value returns n as the API carries it; nil for nil.
func (n *Node) Value() *api.ConfigValue {
	if n == nil {
		return nil
	}
	return &api.ConfigValue{Json: n.JSON()}
}

// Describe returns the changes at and under path between two trees.
func Describe(before, after *Node, path Path) (changes []*api.ConfigChange) {
	for c := range Diff(before.Get(path), after.Get(path)) {
		change := &api.ConfigChange{Path: slices.Concat(path, c.Path).String(), Before: c.Before.Value(), After: c.After.Value()}
		if c.Position > 0 {
			change.Position = new(uint32(c.Position))
		}
		changes = append(changes, change)
	}
	return changes
}

// Follow returns what becomes of the subtree at path, which may be nil, through
// changes that Describe gave for that path.
func Follow(subtree *Node, path Path, changes []*api.ConfigChange) (*Node, error) {
	for _, described := range changes {
		at, err := ParsePath(described.Path)
		if err != nil || len(at) < len(path) {
			return nil, fmt.Errorf("the change at %s is not under %s", described.Path, path)
		}
		change := Change{Path: at[len(path):], Position: int(described.GetPosition())}
		if described.Before != nil {
			change.Before = NewMap()
		}
		if described.After != nil {
			if change.After, err = ParseJSON(described.After.Json); err != nil {
				return nil, err
			}
		}
		if subtree, err = Patch(subtree, change); err != nil {
			return nil, err
		}
	}
	return subtree, nil
}

// Split returns edits that together do what the given ones do. Each has a value
// of at most maxBytes of JSON, unless that is one scalar or is appended.
func Split(edits []Edit, maxBytes int) []*api.ConfigEdit {
	// Size counts more for a node than JSON does, where a character takes at most six bytes.
	s := splitter{maxSize: maxBytes / 6}
	for _, e := range edits {
		at := len(s.pieces)
		s.split(e.Op, e.Path, e.Value)
		first := s.pieces[at]
		first.Where, first.Existing = api.ConfigEdit_Where(e.Where), uint32(e.Existing)
		if e.Where >= Before {
			first.Anchor = Path{e.Anchor}.String()
		}
	}
	return s.pieces
}

type splitter struct {
	maxSize int
	pieces  []*api.ConfigEdit
}

func (s *splitter) add(op Op, path Path, value *Node) {
	s.pieces = append(s.pieces, &api.ConfigEdit{Op: api.ConfigEdit_Op(op), Path: path.String(), Value: value.Value()})
}

func (s *splitter) split(op Op, path Path, value *Node) {
	if value.Size() <= s.maxSize || value.IsScalar() || len(path) > 0 && path[len(path)-1].Name == Append {
		s.add(op, path, value)
		return
	}
	under := func(step Step) Path { return append(slices.Clip(path), step) }
	if value.kind == List {
		s.add(op, path, NewList())
		for position, item := range slices.Collect(value.Items()) {
			if value.keyed != nil {
				s.split(Merge, under(value.keyed.stepTo(item)), item)
			} else {
				s.split(Create, under(positionStep(position)), item)
			}
		}
		return
	}
	// The small members go first, as the keys of an item are among them.
	var group, large []Member
	size := 0
	for name, member := range value.Members() {
		if member.Size() > s.maxSize {
			large = append(large, Member{name, member})
			continue
		}
		if size += len(name) + member.Size(); size > s.maxSize {
			s.add(op, path, NewMap(group...))
			op, group, size = Merge, nil, len(name)+member.Size()
		}
		group = append(group, Member{name, member})
	}
	s.add(op, path, NewMap(group...))
	for _, member := range large {
		s.split(Merge, under(Step{Name: member.Name}), member.Value)
	}
}
