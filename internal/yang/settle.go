package yang

import (
	"slices"

	"github.com/muster-fleet/muster/internal/configtree"
)

// Settle finishes the tree that conformed edits made of a settled one (RFC 7950, section 8.2). It
// takes out empty lists, containers that are empty and mean nothing by their presence, the cases
// that the edits chose against, and what they made a when false for. It takes out nothing that the
// edits themselves wrote: that is an error.
func (s *Schema) Settle(before, tree *configtree.Node, edits []configtree.Edit) (*configtree.Node, error) {
	t := settler{Schema: s, before: before, tree: tree, edits: edits}
	for {
		if _, err := t.object(s.root, nil, before, t.tree); err != nil {
			return nil, err
		}
		if t.fixes == nil {
			if err := t.conditions(); err != nil || t.fixes == nil {
				return t.tree, err
			}
		}
		fixed, err := configtree.Apply(t.tree, t.fixes...)
		if err != nil {
			return nil, configtree.Refusal(err)
		}
		t.tree, t.fixes = fixed, nil
	}
}

// Adopt returns the canonical form of a tree that may be anything, if that is valid.
func (s *Schema) Adopt(tree *configtree.Node) (*configtree.Node, error) {
	edits, err := s.Conform([]configtree.Edit{{Op: configtree.Replace, Value: tree}})
	if err != nil || len(s.modules) == 0 {
		return tree, err
	}
	settled, err := s.Settle(configtree.NewMap(), edits[0].Value, edits)
	if err != nil {
		return nil, err
	}
	return settled, s.Validate(nil, settled)
}

// Conflicts returns those that configtree.Rebase finds, except that a list or a container that
// Settle took out for being empty counts as still there: adding to it is no conflict.
func (s *Schema) Conflicts(base, latest *configtree.Node, edits []configtree.Edit) []configtree.Path {
	var restored []configtree.Edit
	for change := range configtree.Diff(base, latest) {
		if change.After != nil {
			continue
		}
		if to, _ := s.locate(change.Path); to.node != nil && !to.item {
			if empty := to.node.emptied(change.Before); empty != nil {
				restored = append(restored, configtree.Edit{Path: change.Path, Value: empty})
			}
		}
	}
	if padded, err := configtree.Apply(latest, restored...); err == nil {
		latest = padded
	}
	_, conflicts := configtree.Rebase(base, latest, edits)
	return conflicts
}

// emptied returns what is left of a node's value without all that means anything, or nil.
func (n *node) emptied(value *configtree.Node) *configtree.Node {
	if n.keys != nil {
		empty, _ := configtree.NewKeyedList(n.keys) // Only items can fail it.
		return empty
	}
	if n.kind != container || n.presence {
		return nil
	}
	var members []configtree.Member
	for name, member := range value.Members() {
		if empty := n.byMember[name].emptied(member); empty != nil {
			members = append(members, configtree.Member{Name: name, Value: empty})
		}
	}
	return configtree.NewMap(members...)
}

type settler struct {
	*Schema
	before, tree *configtree.Node
	edits        []configtree.Edit
	// written is what the edits alone make, once that is needed.
	written *configtree.Node
	fixes   []configtree.Edit
}

func (t *settler) remove(path configtree.Path) {
	t.fixes = append(t.fixes, configtree.Edit{Op: configtree.Remove, Path: slices.Clone(path)})
}

// leftover reports whether the node at a path is there only because it was before.
func (t *settler) leftover(path configtree.Path) bool {
	if t.written == nil {
		t.written = configtree.NewMap()
		for _, e := range t.edits {
			if e.Value == nil {
				continue
			}
			// An edit by position fails here, but then what it changes differs from before.
			if next, err := configtree.Apply(t.written, configtree.Edit{Path: e.Path, Value: e.Value}); err == nil {
				t.written = next
			}
		}
	}
	was := t.before.Get(path)
	return was != nil && t.written.Get(path) == nil && !configtree.Writes(was, t.tree.Get(path))
}

// object settles the changed members of a container or an item, and reports whether any stay.
func (t *settler) object(n *node, path configtree.Path, was, value *configtree.Node) (filled bool, err error) {
	var gone []*node
	for name, member := range value.Members() {
		m := n.byMember[name]
		if m == nil || member == m.in(was) {
			continue
		}
		stays, err := t.member(m, under(path, name), m.in(was), member)
		if err != nil {
			return false, err
		}
		if !stays {
			t.remove(under(path, name))
			gone = append(gone, m)
		}
	}
	present := func(m *node) bool { return m.in(value) != nil && !slices.Contains(gone, m) }
	return len(gone) < value.Len(), t.choices(n, path, present)
}

func (t *settler) member(n *node, path configtree.Path, was, value *configtree.Node) (stays bool, err error) {
	switch n.kind {
	case container:
		filled, err := t.object(n, path, was, value)
		return filled || n.presence, err
	case list:
		for item, itemWas := range changedItems(was, value) {
			if _, err := t.object(n, append(path, n.stepTo(item)), itemWas, item); err != nil {
				return false, err
			}
		}
	case leaf:
		// An item that a path made has strings for keys, whatever their types.
		if n.isKey() && value.Kind() == configtree.String && !n.valueType.admits("string") {
			if typed, problem := n.valueType.parse(t.textual(value.Text(), n)); problem == nil && !configtree.Equal(typed, value) {
				t.fixes = append(t.fixes, configtree.Edit{Op: configtree.Replace, Path: slices.Clone(path), Value: typed})
			}
		}
		return true, nil
	}
	return value.Len() > 0, nil
}

// choices leaves one case of each choice in parent.
func (t *settler) choices(parent *node, path configtree.Path, present func(*node) bool) error {
	for _, n := range parent.children {
		if n.kind != choice {
			continue
		}
		cases := slices.DeleteFunc(slices.Clone(n.children), func(option *node) bool { return !slices.ContainsFunc(option.members, present) })
		var chosen *node
		for _, option := range cases {
			i := slices.IndexFunc(option.members, func(m *node) bool {
				return present(m) && (len(cases) == 1 || !t.leftover(under(path, m.member)))
			})
			switch {
			case i < 0:
				for _, m := range option.members {
					t.remove(under(path, m.member))
				}
			case chosen != nil:
				return problemf(badElement, "the choice %s takes one case, not both %s and %s", n.name, chosen.name, option.name).
					about(option.members[i].name).at(under(path, option.members[i].member))
			default:
				chosen = option
			}
		}
		if chosen != nil {
			if err := t.choices(chosen, path, present); err != nil {
				return err
			}
		}
	}
	return nil
}

// conditions takes out the leftovers whose when is false. Only if there are none is any other
// false when an error, since their going may make it true.
func (t *settler) conditions() error {
	var refusal error
	c := checker{document: t.document(t.tree), displaced: func(path configtree.Path, when *condition) {
		if t.leftover(path) {
			t.remove(path)
		} else if refusal == nil {
			refusal = whenIsFalse(path, when)
		}
	}}
	if err := c.run(nil); err != nil || t.fixes != nil {
		return err
	}
	return refusal
}
