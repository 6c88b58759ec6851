package workflow

import (
	"slices"

	"github.com/muster-fleet/muster/api"
)

// block is a node of the control tree while it is being built.
type block struct {
	kind api.ControlNode_Kind
	id   string

	children []*block
	// needs holds, for each child of a graph, the earlier children that it waits for.
	needs [][]int

	// step is set on a leaf, and index once the leaf is lowered.
	step  *api.Step
	index uint32
	// entered and twin are the leaves that the step's CleanupGuard names.
	entered, twin *block
}

// group makes a sequence or parallel node. It absorbs nameless children of its
// own kind, and is no more than its child if it has only one.
func group(kind api.ControlNode_Kind, children []*block) *block {
	b := &block{kind: kind}
	for _, child := range children {
		if child.id == "" && (child.kind == kind || child.isEmpty()) {
			b.children = append(b.children, child.children...)
		} else {
			b.children = append(b.children, child)
		}
	}
	if len(b.children) == 1 {
		return b.children[0]
	}
	return b
}

func (b *block) isEmpty() bool { return b.step == nil && len(b.children) == 0 }

// named gives b an id, or a parent with that id if it has one already.
func (b *block) named(id string) *block {
	switch {
	case id == "":
	case b.id == "":
		b.id = id
	default:
		return &block{kind: api.ControlNode_sequence, id: id, children: []*block{b}}
	}
	return b
}

func joinStep() *api.Step {
	return &api.Step{Attempts: 1, Action: &api.Step_Join{Join: &api.JoinAction{}}}
}

// lower flattens a tree into steps that name their direct dependencies.
func lower(root *block) *api.StepGraph {
	var l lowering
	l.place(root, nil)
	if root.id != "" || !root.isEmpty() {
		l.draw(root)
	}
	return &api.StepGraph{Steps: l.steps, Tree: l.tree}
}

type lowering struct {
	steps []*api.Step
	tree  []*api.ControlNode
}

// place appends the steps of b, which wait for those in after, and returns the
// steps whose end is the end of b.
func (l *lowering) place(b *block, after []uint32) (last []uint32) {
	switch {
	case b.step != nil:
		if b.twin != nil {
			b.step.Guard = &api.CleanupGuard{Entered: b.entered.index, Twin: b.twin.index}
		}
		b.index = l.add(b.step, after)
		return []uint32{b.index}
	case b.kind == api.ControlNode_sequence || b.isEmpty():
		for _, child := range b.children {
			after = l.place(child, after)
		}
		return after
	}
	return l.placeBranches(b, l.join(after))
}

// placeBranches places the children of a parallel or graph node.
func (l *lowering) placeBranches(b *block, after []uint32) (last []uint32) {
	ends := make([][]uint32, len(b.children))
	awaited := make([]bool, len(b.children))
	for i, child := range b.children {
		start := after
		if b.needs != nil && len(b.needs[i]) > 0 {
			start = nil
			for _, need := range b.needs[i] {
				ends[need], awaited[need] = l.join(ends[need]), true
				start = append(start, ends[need]...)
			}
		}
		ends[i] = l.place(child, distinct(start))
	}
	for i, end := range ends {
		if !awaited[i] {
			last = append(last, end...)
		}
	}
	return distinct(last)
}

// join returns at most one step that ends when all of steps have.
func (l *lowering) join(steps []uint32) []uint32 {
	if len(steps) <= 1 {
		return steps
	}
	return []uint32{l.add(joinStep(), steps)}
}

func (l *lowering) add(step *api.Step, needs []uint32) uint32 {
	step.Needs = needs
	l.steps = append(l.steps, step)
	return uint32(len(l.steps) - 1)
}

func distinct[I int | uint32](indexes []I) []I {
	return slices.Compact(slices.Sorted(slices.Values(indexes)))
}

// draw appends b and what is under it to the tree, and returns its index.
func (l *lowering) draw(b *block) uint32 {
	node := &api.ControlNode{Kind: b.kind, Id: b.id, StepIndex: b.index}
	index := uint32(len(l.tree))
	l.tree = append(l.tree, node)
	for i, child := range b.children {
		if child.step.GetJoin() != nil { // Only ever in a sequence, where nothing refers to it.
			continue
		}
		drawn := l.draw(child)
		node.Children = append(node.Children, drawn)
		if b.needs != nil {
			for _, need := range b.needs[i] {
				l.tree[drawn].Needs = append(l.tree[drawn].Needs, node.GetChildren()[need])
			}
		}
	}
	return index
}
