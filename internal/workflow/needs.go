package workflow

import (
	"slices"
	"strings"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/yamldoc"
)

// orderByNeeds arranges the blocks of a list as its steps' needs say.
func (c *compiler) orderByNeeds(steps []*yamldoc.Node, blocks []*block) *block {
	ids := make([]string, len(steps))
	index := make(map[string]int, len(steps))
	for i, step := range steps {
		if id := step.Get("id"); id != nil {
			ids[i], index[id.Text] = id.Text, i
		}
	}
	needs := make([][]int, len(steps))
	for i, step := range steps {
		for _, need := range c.needsOf(step) {
			if !c.spend(need.Pos, 0, 1) || !c.isScalar(need, "an element of needs") {
				continue
			}
			if j, ok := index[need.Text]; ok {
				needs[i] = append(needs[i], j)
			} else if best := yamldoc.Suggest(need.Text, ids); best != "" {
				c.errs.Addf(need.Pos, "no step in this list has the id %.80q; did you mean %q?", need.Text, best)
			} else {
				c.errs.Addf(need.Pos, "no step in this list has the id %.80q; to wait for a step in another list, make its group the one needed", need.Text)
			}
		}
		needs[i] = distinct(needs[i])
	}
	order, cycle := sortByNeeds(needs)
	if cycle != nil {
		names := make([]string, len(cycle))
		for i, step := range cycle {
			names[i] = ids[step]
		}
		c.errs.Addf(steps[cycle[0]].Get("needs").Pos, "these steps need each other in a cycle: %s", strings.Join(names, " -> "))
		return group(api.ControlNode_sequence, nil)
	}
	return dag{blocks, needs}.reorder(order).tree(0)
}

// needsOf allows a single id without brackets.
func (c *compiler) needsOf(step *yamldoc.Node) []*yamldoc.Node {
	n := step.Get("needs")
	if n != nil && n.IsScalar() {
		return []*yamldoc.Node{n}
	}
	return c.items(n, "needs")
}

// sortByNeeds puts each node after those it needs, and otherwise keeps their
// order. If there is no such order it returns a cycle, whose ends are the same node.
func sortByNeeds(needs [][]int) (order, cycle []int) {
	const unseen, onPath, placed = 0, 1, 2
	state := make([]uint8, len(needs))
	var path []int
	var visit func(node int) bool
	visit = func(node int) bool {
		switch state[node] {
		case onPath:
			cycle = slices.Concat(path[slices.Index(path, node):], []int{node})
			return false
		case unseen:
			state[node], path = onPath, append(path, node)
			for _, need := range needs[node] {
				if !visit(need) {
					return false
				}
			}
			state[node], path, order = placed, path[:len(path)-1], append(order, node)
		}
		return true
	}
	for node := range needs {
		if !visit(node) {
			return nil, cycle
		}
	}
	return order, nil
}
