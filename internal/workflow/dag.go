package workflow

import (
	"fmt"
	"slices"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
)

// dag is blocks and the order among them. needs[i] lists, without repeats,
// what blocks[i] waits for.
type dag struct {
	blocks []*block
	needs  [][]int
}

// tree nests sequence and parallel nodes as far as they express exactly the
// order of g, and leaves the rest as a graph node. Every block of g must come
// after those it needs.
//
// Both ways of splitting leave no path between two members of a part that goes
// through another part, so each part's own edges still give its whole order.
func (g dag) tree(depth int) *block {
	if len(g.blocks) == 1 {
		return g.blocks[0]
	}
	kind, part := api.ControlNode_parallel, g.islands()
	if part == nil {
		kind, part = api.ControlNode_sequence, g.stages()
	}
	if part == nil || depth == limits.WorkflowTreeDepth {
		return g.tangle(depth)
	}
	var children []*block
	for _, piece := range g.split(part) {
		children = append(children, piece.tree(depth+1))
	}
	return group(kind, children)
}

// tangle makes the graph node of a dag that cannot be split. Chains inside it
// still become sequences, and twins parallel nodes.
func (g dag) tangle(depth int) *block {
	for size := 0; size != len(g.blocks) && depth < limits.WorkflowTreeDepth; depth += 2 {
		size = len(g.blocks)
		g = g.merge(api.ControlNode_sequence, g.chains())
		g = g.merge(api.ControlNode_parallel, g.twins())
	}
	return &block{kind: api.ControlNode_graph, children: g.blocks, needs: g.needs}
}

// chains gives each block the first of its chain, in which each is all that
// the next needs and is needed by nothing else.
func (g dag) chains() []int {
	neededBy, first := g.neededBy(), make([]int, len(g.needs))
	for i, needs := range g.needs {
		if first[i] = i; len(needs) == 1 && len(neededBy[needs[0]]) == 1 {
			first[i] = first[needs[0]]
		}
	}
	return first
}

// twins gives each block the first that needs, and is needed by, the same others.
func (g dag) twins() []int {
	neededBy, first, seen := g.neededBy(), make([]int, len(g.needs)), map[string]int{}
	for i, needs := range g.needs {
		neighbours := fmt.Sprint(slices.Sorted(slices.Values(needs)), neededBy[i])
		if _, ok := seen[neighbours]; !ok {
			seen[neighbours] = i
		}
		first[i] = seen[neighbours]
	}
	return first
}

// merge makes one block of those that share a first, with that one's needs.
func (g dag) merge(kind api.ControlNode_Kind, first []int) (merged dag) {
	var members [][]*block
	place := make([]int, len(first))
	for i, b := range g.blocks {
		if place[i] = place[first[i]]; first[i] == i {
			var needs []int
			for _, need := range g.needs[i] {
				needs = append(needs, place[need])
			}
			place[i] = len(members)
			members, merged.needs = append(members, nil), append(merged.needs, distinct(needs))
		}
		members[place[i]] = append(members[place[i]], b)
	}
	for _, blocks := range members {
		merged.blocks = append(merged.blocks, group(kind, blocks))
	}
	return merged
}

func (g dag) neededBy() [][]int {
	neededBy := make([][]int, len(g.needs))
	for i, needs := range g.needs {
		for _, need := range needs {
			neededBy[need] = append(neededBy[need], i)
		}
	}
	return neededBy
}

// reorder returns g with its blocks in the given order.
func (g dag) reorder(order []int) dag {
	place := make([]int, len(order))
	for to, from := range order {
		place[from] = to
	}
	sorted := dag{make([]*block, len(order)), make([][]int, len(order))}
	for to, from := range order {
		sorted.blocks[to] = g.blocks[from]
		for _, need := range g.needs[from] {
			sorted.needs[to] = append(sorted.needs[to], place[need])
		}
	}
	return sorted
}

// split cuts g into the parts that part numbers, in order of first appearance, dropping the edges between them.
func (g dag) split(part []int) []dag {
	var pieces []dag
	place := make([]int, len(part))
	for i, p := range part {
		if p == len(pieces) {
			pieces = append(pieces, dag{})
		}
		var needs []int
		for _, need := range g.needs[i] {
			if part[need] == p {
				needs = append(needs, place[need])
			}
		}
		piece := &pieces[p]
		place[i] = len(piece.blocks)
		piece.blocks, piece.needs = append(piece.blocks, g.blocks[i]), append(piece.needs, needs)
	}
	return pieces
}

// islands numbers the connected components of g, or returns nil if there is only one.
func (g dag) islands() []int {
	// A union-find whose roots are the first members of their sets.
	parent := make([]int, len(g.needs))
	root := func(i int) int {
		for parent[i] != i {
			parent[i] = parent[parent[i]]
			i = parent[i]
		}
		return i
	}
	for i, needs := range g.needs {
		parent[i] = i
		for _, need := range needs {
			a, b := root(i), root(need)
			parent[max(a, b)] = min(a, b)
		}
	}
	part, count := make([]int, len(parent)), 0
	for i := range part {
		if first := root(i); first < i {
			part[i] = part[first]
		} else {
			part[i] = count
			count++
		}
	}
	if count == 1 {
		return nil
	}
	return part
}

// stages numbers the stretches of g between cuts, or returns nil if it has no
// cut. A cut is a point where all that is before precedes all that is after.
//
// That holds exactly when each last block before the point (one that nothing
// before the point needs) has an edge to each first block after it (one that
// needs nothing after the point), as no longer path can join such a pair. So
// one sweep keeps the two sets and counts the edges between them.
func (g dag) stages() []int {
	n := len(g.needs)
	neededBy := g.neededBy()
	waiting := make([]int, n) // How many of its needs are after the point.
	first, last := newFrontier(n), newFrontier(n)
	for i, needs := range g.needs {
		waiting[i] = len(needs)
		first.set(i, len(needs) == 0)
	}
	part, edges := make([]int, n), 0
	for i := range n - 1 {
		first.set(i, false)
		edges -= last.count(g.needs[i])
		for _, need := range g.needs[i] {
			if last.has[need] {
				last.set(need, false)
				edges -= first.count(neededBy[need])
			}
		}
		last.set(i, true)
		for _, next := range neededBy[i] {
			if waiting[next]--; waiting[next] == 0 {
				first.set(next, true)
				edges += last.count(g.needs[next])
			}
		}
		if part[i+1] = part[i]; edges == first.size*last.size {
			part[i+1]++
		}
	}
	if part[n-1] == 0 {
		return nil
	}
	return part
}

// frontier is a set of blocks, by index.
type frontier struct {
	has  []bool
	size int
}

func newFrontier(n int) *frontier { return &frontier{has: make([]bool, n)} }

func (f *frontier) set(i int, member bool) {
	if member && !f.has[i] {
		f.size++
	} else if !member && f.has[i] {
		f.size--
	}
	f.has[i] = member
}

// count returns how many of blocks are in f.
func (f *frontier) count(blocks []int) (members int) {
	for _, i := range blocks {
		if f.has[i] {
			members++
		}
	}
	return members
}
