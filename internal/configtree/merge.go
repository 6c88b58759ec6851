package configtree

import "slices"

func merge(old, value *Node) *Node {
	if old == nil || !sameShape(old, value) || old.kind != Map && old.keyed == nil || old.Len() == 0 {
		return replace(old, value)
	}
	value.children.each(func(e entry) bool {
		if old.kind == Map {
			position, child := old.children.search(e.key)
			if merged := merge(child, e.node); merged != child {
				old = old.putMember(position, e.key, child, merged)
			}
			return true
		}
		id, _ := identity(e.node, old.keyed.names)
		position, item := old.lookup(id)
		old, _ = old.put(position, "", item, merge(item, e.node)) // cannot fail: both have these keys
		return true
	})
	return old
}

func replace(old, value *Node) *Node { return Share(old, adoptKeys(old, value)) }

// Share returns a tree equal to value that shares what it can with old, so that
// history does not hold a copy of a document each time one leaf of it changes.
func Share(old, value *Node) *Node {
	if old == nil || old.IsScalar() && !Equal(old, value) {
		return value
	}
	var changes []Change
	budget := old.Size()
	for change := range Diff(old, value) {
		if budget -= change.cost(); budget < 0 {
			return value
		}
		changes = append(changes, change)
	}
	old, _ = Patch(old, changes...) // cannot fail: a difference applies to its origin
	return old
}

// adoptKeys gives the lists in value the keys that they have in old, where their
// items allow. JSON cannot spell keys, and reading a tree and writing it back
// must change nothing.
func adoptKeys(old, value *Node) *Node {
	if old == nil || old == value || old.kind != value.kind || value.IsScalar() {
		return value
	}
	if old.keyed != nil && value.keyed == nil {
		if keyed, err := NewKeyedList(old.keyed.names, slices.Collect(value.Items())...); err == nil {
			value = keyed
		}
	}
	position := -1
	value.children.each(func(e entry) bool {
		if position++; e.node.IsScalar() {
			return true
		}
		var counterpart *Node
		switch {
		case value.kind == Map:
			counterpart = old.Member(e.key)
		case value.keyed != nil:
			counterpart = old.counterpart(e.node)
		default:
			counterpart = old.children.at(position).node
		}
		if adopted := adoptKeys(counterpart, e.node); adopted != e.node {
			value = value.withChildren(value.children.set(position, entry{e.key, adopted}))
		}
		return true
	})
	return value
}

// counterpart returns the item of a keyed list that has the keys of item, or nil.
func (n *Node) counterpart(item *Node) *Node {
	id, ok := identity(item, n.Keys())
	if !ok || n.keyed == nil {
		return nil
	}
	_, found := n.lookup(id)
	return found
}
