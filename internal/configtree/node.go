// Package configtree is the data of a configuration store: an immutable tree,
// paths into it, edits, differences and conflicts.
//
// An edit returns a new tree that shares all it did not touch with the old one,
// so it costs time and memory in proportion to the depth of its path and the
// logarithm of the containers on the way. Sharing only ever saves work: every
// result depends on the content of the trees alone, so replicas agree however
// they came by theirs.
//
// A tree holds what JSON holds, and two things that modelled data needs. A list
// may be keyed, which makes its entries addressable, mergeable and comparable
// by key. A member may be in a namespace, which its name spells as RFC 7951
// does: "module:name" wherever the module differs from its parent's.
package configtree

import (
	"iter"
	"slices"
	"strings"
)

// Kind is the type of a node. Its values are part of the stored format.
type Kind uint8

// The kinds of node.
const (
	Null Kind = iota
	Bool
	Number
	String
	Map
	List
)

func (k Kind) String() string {
	return [...]string{"null", "boolean", "number", "string", "map", "list"}[k]
}

// What a node adds to Size besides its text: about the memory it takes.
const (
	scalarOverhead    = 96
	containerOverhead = 192
)

// Node is an immutable value. A nil *Node means that there is none.
type Node struct {
	kind     Kind
	text     string
	children *page   // a map's by name; a list's in order
	keyed    *keying // nil unless this is a keyed list
}

// Member is one name of a map, with its value.
type Member struct {
	Name  string
	Value *Node
}

// NewScalar returns a leaf. The text of any kind but String must be valid JSON
// of that kind, and keeps its spelling.
func NewScalar(kind Kind, text string) *Node { return &Node{kind: kind, text: text} }

// NewMap returns a map of members, whose names must differ.
func NewMap(members ...Member) *Node {
	entries := make([]entry, len(members))
	for i, m := range members {
		entries[i] = entry{m.Name, m.Value}
	}
	return &Node{kind: Map, children: buildPages(sortEntries(entries))}
}

// NewList returns a list without keys.
func NewList(items ...*Node) *Node {
	entries := make([]entry, len(items))
	for i, item := range items {
		entries[i].node = item
	}
	return &Node{kind: List, children: buildPages(entries)}
}

// Kind returns the node's type.
func (n *Node) Kind() Kind { return n.kind }

// Text returns a string's content, or the spelling of another scalar.
func (n *Node) Text() string { return n.text }

// IsScalar reports whether n is neither a map nor a list.
func (n *Node) IsScalar() bool { return n.kind < Map }

// Len returns the number of a map's members or a list's items.
func (n *Node) Len() int { return n.children.len() }

// Size estimates the bytes of memory that the subtree takes. It costs nothing,
// and is the same for equal trees.
func (n *Node) Size() int {
	switch {
	case n == nil:
		return 0
	case n.IsScalar():
		return scalarOverhead + len(n.text)
	case n.keyed != nil:
		return containerOverhead + n.children.size() + n.keyed.ranks.size()
	}
	return containerOverhead + n.children.size()
}

// Members yields a map's members in the order of their names.
func (n *Node) Members() iter.Seq2[string, *Node] {
	return func(yield func(string, *Node) bool) {
		n.children.each(func(e entry) bool { return yield(e.key, e.node) })
	}
}

// Items yields a list's items in order.
func (n *Node) Items() iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		n.children.each(func(e entry) bool { return yield(e.node) })
	}
}

// Member returns the value that a map holds under name, or nil.
func (n *Node) Member(name string) *Node {
	if n.kind != Map {
		return nil
	}
	_, child := n.children.search(name)
	return child
}

// Get returns the node at path, or nil.
func (n *Node) Get(path Path) *Node {
	for _, step := range path {
		if n == nil {
			break
		}
		_, n, _ = n.locate(step)
	}
	return n
}

// Equal reports whether two trees have the same content and the same keys.
func Equal(a, b *Node) bool {
	if a == b {
		return true
	}
	if a == nil || b == nil || !sameShape(a, b) || a.text != b.text || a.Len() != b.Len() || a.Size() != b.Size() {
		return false
	}
	if a.IsScalar() {
		return true
	}
	x, y := newCursor(a.children), newCursor(b.children)
	for skipShared(&x, &y); !x.done(); skipShared(&x, &y) {
		p, q := x.next(), y.next()
		if a.kind == Map && p.key != q.key || !Equal(p.node, q.node) {
			return false
		}
	}
	return true
}

// SplitName separates a member's name into its module and its local name. A
// name that is not qualified is in the module of its parent.
func SplitName(name, parentModule string) (module, local string) {
	if module, local, ok := strings.Cut(name, ":"); ok {
		return module, local
	}
	return parentModule, name
}

// JoinName is the inverse of SplitName, and gives each member its one name.
func JoinName(module, local, parentModule string) string {
	if module == parentModule {
		return local
	}
	return module + ":" + local
}

func sameShape(a, b *Node) bool { return a.kind == b.kind && slices.Equal(a.Keys(), b.Keys()) }

func (n *Node) withChildren(children *page) *Node {
	return &Node{kind: n.kind, children: children, keyed: n.keyed}
}

// deeperThan reports whether any node is more than depth steps below n.
func (n *Node) deeperThan(depth int) bool {
	return depth < 0 || !n.children.each(func(e entry) bool { return !e.node.deeperThan(depth - 1) })
}
