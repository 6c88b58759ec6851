package configtree

import (
	"errors"
	"fmt"
	"strings"

	"github.com/muster-fleet/muster/internal/limits"
)

// Op is what an edit does, as NETCONF defines it (RFC 6241, section 7.2). Its
// values are part of the stored format.
type Op uint8

// The operations. Those that carry a value create the parents it lacks.
const (
	Merge   Op = iota // join maps by name and keyed lists by key; replace anything else
	Replace           // set the node, whatever was there
	Create            // set a node that must not exist
	Delete            // take out a node that must exist
	Remove            // take out a node if it exists
)

// Where says where in its list an edit puts an item.
type Where uint8

// The places of an item.
const (
	InPlace Where = iota // where it is, or last if it is new
	First
	Last
	Before // the edit's Anchor
	After
)

// Edit is one change that is asked for.
type Edit struct {
	Op     Op
	Path   Path
	Value  *Node // nil for Delete and Remove
	Where  Where
	Anchor Step
	// Existing is how many steps of Path must lead to a node that is there already.
	Existing int
}

// Why an edit does not apply, for errors.Is. Any other cause is a malformed edit.
var (
	ErrExists   = errors.New("it already exists")
	ErrMissing  = errors.New("it does not exist")
	ErrNoAnchor = errors.New("the item to place it next to does not exist")
	ErrTooBig   = errors.New("it is past a limit")
)

// EditError reports an edit that does not apply.
type EditError struct {
	Path Path // as far as the edit got
	Err  error
}

func (e *EditError) Error() string { return fmt.Sprintf("cannot change %s: %v", e.Path, e.Err) }

func (e *EditError) Unwrap() error { return e.Err }

// Apply returns the tree that edits make of root, in order, or an *EditError if
// any of them fails. The root is always a map or a list: taking it out leaves an
// empty map.
func Apply(root *Node, edits ...Edit) (*Node, error) { return new(editor).run(root, edits...) }

// editor applies the edits of one request.
type editor struct {
	Edit
	// searched counts the items that selectors have looked through.
	searched int
}

func (e *editor) run(root *Node, edits ...Edit) (*Node, error) {
	before := root.Size()
	for _, e.Edit = range edits {
		if e.Op < Delete && e.Value.deeperThan(limits.ConfigDepth-len(e.Path)) {
			return nil, e.fail(len(e.Path), fmt.Errorf("%w: a store nests at most %d levels deep", ErrTooBig, limits.ConfigDepth))
		}
		var err error
		if root, err = e.apply(root, 0); err != nil {
			return nil, err
		}
		if root == nil {
			root = NewMap()
		}
		if root.IsScalar() {
			return nil, e.fail(0, fmt.Errorf("the top of a store is a map or a list, not a %s", root.kind))
		}
	}
	if root.Size() > max(before, limits.ConfigStoreBytes) {
		return nil, &EditError{Err: fmt.Errorf("%w: a store takes at most %d MiB of memory", ErrTooBig, limits.ConfigStoreBytes>>20)}
	}
	return root, nil
}

func (e *Edit) fail(depth int, err error) error { return &EditError{e.Path[:depth], err} }

// apply returns what becomes of n, the node at the first depth steps of the
// path. Either may be nil.
func (e *editor) apply(n *Node, depth int) (*Node, error) {
	if depth == len(e.Path) || n == nil && e.Op >= Delete {
		return e.operate(n)
	}
	step := e.Path[depth]
	if n == nil {
		n = newParent(step)
	}
	if _, indexed := n.keyed.identityOf(step.Keys); !indexed && step.Keys != nil {
		if e.searched += n.Len(); e.searched > limits.ConfigSearchedItems {
			return nil, e.fail(depth+1, fmt.Errorf("%w: the selectors of one request search at most %d items of lists without keys; name items by position",
				ErrTooBig, limits.ConfigSearchedItems))
		}
	}
	position, old, err := n.locate(step)
	switch {
	case err != nil && e.Op == Remove && n.IsScalar():
		return n, nil
	case err != nil && e.Op == Delete && n.IsScalar():
		return e.operate(nil)
	case err != nil:
		return nil, e.fail(depth+1, err)
	case old == nil && depth < e.Existing:
		return nil, e.fail(depth+1, ErrMissing)
	case old == nil && e.Op < Delete && position > n.Len():
		return nil, e.fail(depth+1, fmt.Errorf("%w: its list has %d items; - appends one", ErrMissing, n.Len()))
	}
	last := depth+1 == len(e.Path)
	start := old
	if old == nil && e.Op < Delete && !last {
		start = withKeys(nil, nil, step.Keys)
	}
	child, err := e.apply(start, depth+1)
	if err != nil {
		return nil, err
	}
	if child != nil && step.Keys != nil {
		if last {
			child = withKeys(child, old, step.Keys)
		}
		if !matches(child, step.Keys) {
			return nil, e.fail(depth+1, errors.New("the edit changes the key that selects the item; delete the item and create another"))
		}
	}
	if last && child != nil && e.Where != InPlace {
		n, err = e.place(n, position, old, child)
	} else {
		n, err = n.put(position, step.Name, old, child)
	}
	if err != nil {
		return nil, e.fail(depth+1, err)
	}
	return n, nil
}

func (e *Edit) operate(n *Node) (*Node, error) {
	switch {
	case e.Op == Create && n != nil:
		return nil, e.fail(len(e.Path), ErrExists)
	case e.Op == Delete && n == nil:
		return nil, e.fail(len(e.Path), ErrMissing)
	case e.Op >= Delete:
		return nil, nil
	case e.Op == Merge:
		return merge(n, e.Value), nil
	}
	return replace(n, e.Value), nil
}

// newParent returns the empty container in which step makes sense.
func newParent(step Step) *Node {
	switch {
	case step.Keys != nil:
		names := make([]string, len(step.Keys))
		for i, key := range step.Keys {
			names[i] = key.Name
		}
		return &Node{kind: List, keyed: &keying{names: names}}
	case step.Name == Append:
		return NewList()
	}
	return NewMap()
}

// withKeys gives an item the keys that it lacks: those of the item it replaces,
// or else strings. Either item may be nil.
func withKeys(item, old *Node, keys []Key) *Node {
	for _, key := range keys {
		if item == nil {
			item = NewMap()
		}
		if item.kind != Map || key.Name == Self {
			continue
		}
		if position, leaf := item.children.search(key.Name); leaf == nil {
			if leaf = old.Get(Path{{Name: key.Name}}); leaf == nil {
				leaf = NewScalar(String, key.Value)
			}
			item = item.putMember(position, key.Name, nil, leaf)
		}
	}
	return item
}

// put replaces the child at position. Either of old and child may be nil.
func (n *Node) put(position int, name string, old, child *Node) (*Node, error) {
	switch {
	case child == old:
		return n, nil
	case child == nil:
		return n.removeItem(position), nil
	case n.kind == Map:
		return n.putMember(position, name, old, child), nil
	case old == nil:
		return n.insertItem(position, child)
	}
	return n.replaceItem(position, child)
}

func (n *Node) putMember(position int, name string, old, child *Node) *Node {
	if old == nil {
		// The name may be a small part of a large request.
		return n.withChildren(n.children.insert(position, entry{strings.Clone(name), child}))
	}
	return n.withChildren(n.children.set(position, entry{n.children.at(position).key, child}))
}

// place puts item where the edit says, taking out old if the list had it.
func (e *Edit) place(list *Node, position int, old, item *Node) (*Node, error) {
	if list.kind != List {
		return nil, errors.New("only the item of a list can be placed")
	}
	target := 0
	switch e.Where {
	case Last:
		target = list.Len()
	case Before, After:
		at, anchor, _ := list.locate(e.Anchor)
		if anchor == nil {
			return nil, ErrNoAnchor
		}
		if target = at; e.Where == After {
			target++
		}
	}
	if old != nil {
		if list = list.removeItem(position); target > position {
			target--
		}
	}
	return list.insertItem(target, item)
}
