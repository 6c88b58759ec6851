package draw

import (
	"fmt"
	"strings"

	"github.com/muster-fleet/muster/api"
)

// Tree draws a plan's sequence and parallel nodes, one step on each line.
func Tree(plan *api.Plan) string {
	var b strings.Builder
	tree{&b, plan.GetSteps()}.root(plan.GetName())
	if len(plan.GetFinally().GetTree()) > 0 {
		tree{&b, plan.GetFinally()}.root("finally")
	}
	return b.String()
}

type tree struct {
	out   *strings.Builder
	graph *api.StepGraph
}

// root draws the graph under a title, which stands for its top node if that has no id.
func (t tree) root(title string) {
	top := &api.ControlNode{Kind: api.ControlNode_sequence}
	if nodes := t.graph.GetTree(); len(nodes) > 0 {
		top.Children = []uint32{0}
		if nodes[0].GetId() == "" {
			top = nodes[0]
		}
	}
	fmt.Fprintf(t.out, "%s  %s\n", title, order(top))
	t.children(top, "")
}

func (t tree) children(parent *api.ControlNode, indent string) {
	for i, index := range parent.GetChildren() {
		branch, trunk := "├─ ", "│  "
		if i == len(parent.GetChildren())-1 {
			branch, trunk = "└─ ", "   "
		}
		node := t.graph.GetTree()[index]
		fmt.Fprintf(t.out, "%s%s%s\n", indent, branch, t.line(node))
		t.children(node, indent+trunk)
	}
}

func (t tree) line(node *api.ControlNode) string {
	text := order(node)
	var notes, needs []string
	if node.GetKind() == api.ControlNode_step {
		step := t.graph.GetSteps()[node.GetStepIndex()]
		text, notes = action(step), conditions(step)
	}
	for _, need := range node.GetNeeds() {
		needs = append(needs, t.lastIDs(need)...)
	}
	if needs != nil {
		notes = append(notes, "needs "+strings.Join(needs, ", "))
	}
	if notes != nil {
		text += "  [" + strings.Join(notes, "; ") + "]"
	}
	if node.GetId() == "" {
		return text
	}
	return node.GetId() + "  " + text
}

// lastIDs names a node or, if the compiler made it, those with which it ends.
func (t tree) lastIDs(index uint32) (ids []string) {
	node := t.graph.GetTree()[index]
	if node.GetId() != "" {
		return []string{node.GetId()}
	}
	for _, child := range node.GetChildren() {
		if node.GetKind() == api.ControlNode_sequence {
			ids = nil
		}
		ids = append(ids, t.lastIDs(child)...)
	}
	return ids
}

// order says how a group runs its children.
func order(node *api.ControlNode) string {
	switch {
	case len(node.GetChildren()) == 0:
		return "(no steps)"
	case node.GetKind() == api.ControlNode_graph:
		return "(by needs)"
	}
	return "(" + node.GetKind().String() + ")"
}
