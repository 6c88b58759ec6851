package draw

import (
	"fmt"
	"strings"

	"github.com/muster-fleet/muster/api"
)

// notation is the syntax of a diagram language, as formats.
type notation struct {
	header, footer string
	// group and step take a node's name and its label; join takes a name, and edge two.
	group, groupEnd, step, join, edge string
	lineBreak                         string
	escapes                           []string
}

// Mermaid draws a plan as a Mermaid flowchart: an arrow for each dependency, a box for each group.
func Mermaid(plan *api.Plan) string {
	return notation{
		header: "flowchart TD\n",
		group:  `subgraph %s ["%s"]`, groupEnd: "end",
		step: `%s["%s"]`, join: `%s((" "))`, edge: "%s --> %s",
		lineBreak: "<br/>",
		escapes: []string{
			"#", "#35;", `"`, "#34;", "<", "#60;", ">", "#62;", "&", "#38;", "`", "#96;",
			"%", "#37;", "$", "#36;", `\`, "#92;", "*", "#42;",
		},
	}.draw(plan)
}

// DOT draws a plan for Graphviz: an arrow for each dependency, a box for each group.
func DOT(plan *api.Plan) string {
	return notation{
		header: "digraph workflow {\n  node [shape=box, style=rounded];\n", footer: "}\n",
		group: `subgraph cluster_%s { label="%s";`, groupEnd: "}",
		step: `%s [label="%s"];`, join: "%s [shape=point];", edge: "%s -> %s;",
		lineBreak: `\n`,
		escapes:   []string{`\`, `\\`, `"`, `\"`, "&", "&amp;"},
	}.draw(plan)
}

func (n notation) draw(plan *api.Plan) string {
	d := diagram{notation: n, escape: strings.NewReplacer(n.escapes...)}
	d.out.WriteString(n.header)
	d.section("s", plan.GetName(), plan.GetSteps())
	if len(plan.GetFinally().GetTree()) > 0 {
		d.section("f", "finally", plan.GetFinally())
	}
	return d.out.String() + n.footer
}

// diagram names its nodes by prefix and index, so that users' text appears only in labels.
type diagram struct {
	notation
	escape *strings.Replacer
	out    strings.Builder
	prefix string
	graph  *api.StepGraph
}

func (d *diagram) line(depth int, format string, args ...any) {
	fmt.Fprintf(&d.out, strings.Repeat("  ", depth)+format+"\n", args...)
}

func (d *diagram) name(step uint32) string { return fmt.Sprint(d.prefix, step) }

func (d *diagram) section(prefix, title string, graph *api.StepGraph) {
	d.prefix, d.graph = prefix, graph
	d.line(1, d.group, prefix, d.escape.Replace(title))
	if len(graph.GetTree()) > 0 {
		d.node(0, 2)
	}
	for i, step := range graph.GetSteps() {
		if step.GetJoin() != nil {
			d.line(2, d.join, d.name(uint32(i)))
		}
	}
	d.line(1, d.groupEnd)
	for i, step := range graph.GetSteps() {
		for _, need := range step.GetNeeds() {
			d.line(1, d.edge, d.name(need), d.name(uint32(i)))
		}
	}
}

func (d *diagram) node(index uint32, depth int) {
	node := d.graph.GetTree()[index]
	if node.GetKind() == api.ControlNode_step {
		step := d.graph.GetSteps()[node.GetStepIndex()]
		lines := append([]string{step.GetId(), action(step)}, conditions(step)...)
		for i, line := range lines {
			lines[i] = d.escape.Replace(line)
		}
		d.line(depth, d.step, d.name(node.GetStepIndex()), strings.Join(lines, d.lineBreak))
		return
	}
	d.line(depth, d.group, fmt.Sprint(d.prefix, "g", index), d.escape.Replace(strings.TrimSpace(node.GetId()+" "+order(node))))
	for _, child := range node.GetChildren() {
		d.node(child, depth+1)
	}
	d.line(depth, d.groupEnd)
}
