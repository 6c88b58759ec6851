package configtree

import (
	"iter"
	"slices"
)

// changeOverhead is about the memory of the pages that one change copies.
const changeOverhead = 1024

// Change is one difference between two trees. Changes apply in order: the
// positions in one count the items as those before it left them.
type Change struct {
	Path     Path
	Before   *Node // nil if the node was added
	After    *Node // nil if the node was taken out
	Position int   // in its list, of an item that was added
}

// Diff yields the changes that turn before into after. Either may be nil. What
// the trees share is not looked at. An item that moved is taken out and added.
func Diff(before, after *Node) iter.Seq[Change] {
	return func(yield func(Change) bool) {
		d := differ{yield: func(c Change) bool {
			c.Path = slices.Clone(c.Path)
			return yield(c)
		}}
		d.nodes(before, after)
	}
}

// Writes reports whether after has anything that before, which may be nil, does not.
func Writes(before, after *Node) bool {
	for change := range Diff(before, after) {
		if change.After != nil {
			return true
		}
	}
	return false
}

// Cost estimates the memory that keeping before takes beside after. It is zero
// only if they are equal.
func Cost(before, after *Node) int {
	cost := 0
	d := differ{yield: func(c Change) bool {
		cost += c.cost()
		return true
	}}
	d.nodes(before, after)
	return cost
}

func (c Change) cost() int { return c.Before.Size() + changeOverhead*(1+len(c.Path)/4) }

// Patch makes changes that Diff found. Of each it reads only Path, After,
// Position and whether Before is nil. Root and the result may be nil.
func Patch(root *Node, changes ...Change) (*Node, error) {
	for _, c := range changes {
		var err error
		if root, err = c.patch(root, 0); err != nil {
			return nil, &EditError{c.Path, err}
		}
	}
	return root, nil
}

func (c *Change) patch(n *Node, depth int) (*Node, error) {
	if depth == len(c.Path) {
		return c.After, nil
	}
	if n == nil {
		return nil, ErrMissing
	}
	step := c.Path[depth]
	if n.kind == List && c.Before == nil && depth+1 == len(c.Path) {
		if c.Position > n.Len() || c.After == nil {
			return nil, ErrNoAnchor
		}
		return n.insertItem(c.Position, c.After)
	}
	position, old, err := n.locate(step)
	if err != nil {
		return nil, err
	}
	if old == nil && c.Before != nil {
		return nil, ErrMissing
	}
	child, err := c.patch(old, depth+1)
	if err != nil {
		return nil, err
	}
	return n.put(position, step.Name, old, child)
}

type differ struct {
	yield   func(Change) bool // must copy the path to keep it
	path    Path
	stopped bool
}

func (d *differ) emit(c Change) { d.stopped = d.stopped || !d.yield(c) }

func (d *differ) nodes(a, b *Node) {
	switch {
	case a == b:
	case a == nil || b == nil || a.IsScalar() || !sameShape(a, b):
		if !Equal(a, b) {
			d.emit(Change{Path: d.path, Before: a, After: b})
		}
	case a.kind == Map:
		d.maps(a, b)
	case a.keyed != nil:
		d.keyedLists(a, b)
	default:
		d.lists(a, b)
	}
}

func (d *differ) under(step Step, a, b *Node) {
	d.path = append(d.path, step)
	d.nodes(a, b)
	d.path = d.path[:len(d.path)-1]
}

func (d *differ) added(step Step, position int, item *Node) {
	d.emit(Change{Path: append(d.path, step), After: item, Position: position})
}

// more steps over what is shared, and reports whether there is more to compare.
func (d *differ) more(x, y *cursor) bool {
	skipShared(x, y)
	return !d.stopped && (!x.done() || !y.done())
}

func (d *differ) maps(a, b *Node) {
	x, y := newCursor(a.children), newCursor(b.children)
	for d.more(&x, &y) {
		switch {
		case y.done() || !x.done() && x.peek().key < y.peek().key:
			e := x.next()
			d.under(Step{Name: e.key}, e.node, nil)
		case x.done() || x.peek().key > y.peek().key:
			e := y.next()
			d.under(Step{Name: e.key}, nil, e.node)
		default:
			e := x.next()
			d.under(Step{Name: e.key}, e.node, y.next().node)
		}
	}
}

// lists is greedy: it finds single changes and whole runs of added or removed
// items exactly, and is always right, but not always the shortest.
func (d *differ) lists(a, b *Node) {
	x, y := newCursor(a.children), newCursor(b.children)
	for d.more(&x, &y) {
		if !x.done() && !y.done() && Equal(x.peek().node, y.peek().node) {
			x.next()
			y.next()
			continue
		}
		shift := realign(a, b, &x, &y)
		if shift == 0 {
			step := positionStep(y.position)
			d.under(step, x.next().node, y.next().node)
		}
		for ; shift > 0; shift-- {
			d.under(positionStep(y.position), x.next().node, nil)
		}
		for ; shift < 0; shift++ {
			position := y.position
			d.added(positionStep(position), position, y.next().node)
		}
	}
}

// realign guesses, where two lists differ, how many items a lost (above zero)
// or b gained (below zero). Zero means that the item itself changed.
func realign(a, b *Node, x, y *cursor) int {
	surplus := x.remaining() - y.remaining()
	if x.done() || y.done() {
		return surplus
	}
	agree := func(i, j int) bool {
		return Equal(a.children.at(x.position+i).node, b.children.at(y.position+j).node)
	}
	switch {
	case surplus != 0 && agree(max(surplus, 0), max(-surplus, 0)):
		return surplus
	case agree(1, 1):
		return 0
	case agree(1, 0):
		return 1
	case agree(0, 1):
		return -1
	}
	return 0
}

func (d *differ) keyedLists(a, b *Node) {
	keyed := a.keyed
	find := func(list, item *Node) (int, *Node) {
		id, _ := identity(item, keyed.names)
		return list.lookup(id)
	}
	x, y := newCursor(a.children), newCursor(b.children)
	pulled := map[int]bool{} // positions in a of items that moved forward
	for d.more(&x, &y) {
		if !x.done() && pulled[x.position] {
			x.next()
			continue
		}
		var inB, inA int // where each side's next item is on the other side
		var kept, known *Node
		if !x.done() {
			inB, kept = find(b, x.peek().node)
		}
		if !y.done() {
			inA, known = find(a, y.peek().node)
		}
		switch position := y.position; {
		case kept != nil && inB == position:
			d.under(keyed.stepTo(kept), x.next().node, y.next().node)
		case !y.done() && (known == nil || inA < x.position):
			item := y.next().node
			d.added(keyed.stepTo(item), position, item)
		case kept == nil || inB-position >= inA-x.position:
			item := x.next().node
			d.under(keyed.stepTo(item), item, nil)
		default:
			pulled[inA] = true
			d.under(keyed.stepTo(known), known, nil)
			d.added(keyed.stepTo(known), position, y.next().node)
		}
	}
}
