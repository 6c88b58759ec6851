package configtree

import (
	"encoding/binary"
	"errors"

	"github.com/muster-fleet/muster/internal/limits"
)

// The binary form is for the log and for snapshots, whose version covers it.
// Counts are unsigned varints, and a text is its length and its bytes.
//
//	node:   absent | scalar-kind text | Map count (text node)* | List count text* count node*
//	step:   text count (text text)*
//	path:   count step*
//	edit:   op where step existing path node
//	change: path existed position node

const absent = 0xff

// ErrCorrupt reports bytes that are not the binary form that was asked for.
var ErrCorrupt = errors.New("corrupt configuration data")

// AppendEdits appends the binary form of edits.
func AppendEdits(b []byte, edits ...Edit) []byte {
	for _, e := range edits {
		b = appendStep(append(b, byte(e.Op), byte(e.Where)), e.Anchor)
		b = appendNode(appendPath(appendCount(b, e.Existing), e.Path), e.Value)
	}
	return b
}

// DecodeEdits is the inverse of AppendEdits.
func DecodeEdits(b []byte) ([]Edit, error) {
	var edits []Edit
	d := decoder{rest: b}
	for len(d.rest) > 0 {
		e := Edit{Op: Op(d.byte()), Where: Where(d.byte()), Anchor: d.step(), Existing: d.number(), Path: d.path(), Value: d.node(0)}
		if d.failed || e.Op > Remove || e.Where > After || (e.Value == nil) != (e.Op >= Delete) {
			return nil, ErrCorrupt
		}
		edits = append(edits, e)
	}
	return edits, nil
}

// AppendPatch appends the binary form of what turns before, which may be nil,
// into after.
func AppendPatch(b []byte, before, after *Node) []byte {
	for c := range Diff(before, after) {
		existed := 0
		if c.Before != nil {
			existed = 1
		}
		b = appendCount(appendCount(appendPath(b, c.Path), existed), c.Position)
		b = appendNode(b, c.After)
	}
	return b
}

// DecodePatch returns the tree that AppendPatch was given as after. It shares
// all that it can with before.
func DecodePatch(b []byte, before *Node) (*Node, error) {
	d := decoder{rest: b}
	for len(d.rest) > 0 {
		c := Change{Path: d.path()}
		if d.byte() == 1 {
			c.Before = NewMap()
		}
		c.Position, c.After = d.number(), d.node(0)
		var err error
		if before, err = Patch(before, c); err != nil || d.failed {
			return nil, ErrCorrupt
		}
	}
	return before, nil
}

func appendCount(b []byte, n int) []byte { return binary.AppendUvarint(b, uint64(n)) }

func appendText(b []byte, text string) []byte { return append(appendCount(b, len(text)), text...) }

func appendStep(b []byte, step Step) []byte {
	b = appendCount(appendText(b, step.Name), len(step.Keys))
	for _, key := range step.Keys {
		b = appendText(appendText(b, key.Name), key.Value)
	}
	return b
}

func appendPath(b []byte, path Path) []byte {
	b = appendCount(b, len(path))
	for _, step := range path {
		b = appendStep(b, step)
	}
	return b
}

func appendNode(b []byte, n *Node) []byte {
	if n == nil {
		return append(b, absent)
	}
	if b = append(b, byte(n.kind)); n.IsScalar() {
		return appendText(b, n.text)
	}
	if n.kind == List {
		b = appendCount(b, len(n.Keys()))
		for _, name := range n.Keys() {
			b = appendText(b, name)
		}
	}
	return appendChildren(appendCount(b, n.Len()), n.children, n.kind)
}

func appendChildren(b []byte, p *page, kind Kind) []byte {
	if p == nil {
		return b
	}
	for _, e := range p.entries {
		if kind == Map {
			b = appendText(b, e.key)
		}
		b = appendNode(b, e.node)
	}
	for _, child := range p.pages {
		b = appendChildren(b, child, kind)
	}
	return b
}

// decoder returns zero values once it has failed.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) fail() { d.rest, d.failed = nil, true }

func (d *decoder) byte() byte {
	if len(d.rest) == 0 {
		d.fail()
		return absent
	}
	b := d.rest[0]
	d.rest = d.rest[1:]
	return b
}

func (d *decoder) number() int {
	n, width := binary.Uvarint(d.rest)
	if width <= 0 || n > limits.ConfigStoreBytes {
		d.fail()
		return 0
	}
	d.rest = d.rest[width:]
	return int(n)
}

// count reads the number of things that follow, each at least a byte long.
func (d *decoder) count() int {
	n := d.number()
	if n > len(d.rest) {
		d.fail()
		return 0
	}
	return n
}

func (d *decoder) text() string {
	n := d.count()
	text := string(d.rest[:n])
	d.rest = d.rest[n:]
	return text
}

func (d *decoder) step() Step {
	step := Step{Name: d.text()}
	for range d.count() {
		step.Keys = append(step.Keys, Key{d.text(), d.text()})
	}
	return step
}

func (d *decoder) path() Path {
	path := make(Path, d.count())
	for i := range path {
		path[i] = d.step()
	}
	return path
}

func (d *decoder) node(depth int) *Node {
	switch kind := Kind(d.byte()); {
	case kind == absent && depth == 0:
		return nil
	case kind < Map:
		return NewScalar(kind, d.text())
	case kind == Map && depth <= limits.ConfigDepth:
		return d.mapNode(depth)
	case kind == List && depth <= limits.ConfigDepth:
		return d.listNode(depth)
	}
	d.fail()
	return NewMap()
}

func (d *decoder) mapNode(depth int) *Node {
	entries := make([]entry, d.count())
	for i := range entries {
		entries[i] = entry{d.text(), d.node(depth + 1)}
		if d.failed || i > 0 && entries[i].key <= entries[i-1].key {
			d.fail()
			return NewMap()
		}
	}
	return &Node{kind: Map, children: buildPages(entries)}
}

func (d *decoder) listNode(depth int) *Node {
	names := make([]string, d.count())
	for i := range names {
		names[i] = d.text()
	}
	items := make([]*Node, d.count())
	for i := range items {
		items[i] = d.node(depth + 1)
	}
	if len(names) == 0 {
		return NewList(items...)
	}
	list, err := NewKeyedList(names, items...)
	if err != nil {
		d.fail()
		return NewList()
	}
	return list
}
