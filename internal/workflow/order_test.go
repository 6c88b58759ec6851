package workflow_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/workflow"
)

// order is a set of pairs: the first step precedes the second.
type order map[[2]string]bool

func (o order) link(before, after []string) {
	for _, a := range before {
		for _, b := range after {
			o[[2]string{a, b}] = true
		}
	}
}

// closure adds the pairs that follow from others, and keeps only those among real steps.
func (o order) closure(nodes []string) order {
	for _, via := range nodes {
		for _, a := range nodes {
			for _, b := range nodes {
				if o[[2]string{a, via}] && o[[2]string{via, b}] {
					o[[2]string{a, b}] = true
				}
			}
		}
	}
	maps.DeleteFunc(o, func(pair [2]string, _ bool) bool { return pair[0][0] == '#' || pair[1][0] == '#' })
	return o
}

// generator writes a random workflow, and notes the order that its text asks for.
type generator struct {
	t     *rapid.T
	order order
	nodes []string
}

// list returns the text of a list, and its nodes. An empty loop is a node whose name starts with #.
func (g *generator) list(parallel bool, depth int) (text string, nodes []string) {
	n := rapid.IntRange(1, 8-3*depth).Draw(g.t, "length")
	byNeeds := rapid.Bool().Draw(g.t, "by needs")
	ids, texts, members := make([]string, n), make([]string, n), make([][]string, n)
	for i := range n {
		ids[i] = fmt.Sprint("s", len(g.nodes))
		g.nodes = append(g.nodes, ids[i], "#"+ids[i])
		body := "run: [x]"
		members[i] = []string{ids[i]}
		switch kind := rapid.IntRange(0, 9).Draw(g.t, "kind"); {
		case kind == 9:
			body, members[i] = "for_each: [], run: [x]", []string{"#" + ids[i]}
		case kind > 6 && depth < 2:
			body, members[i] = g.list(kind == 7, depth+1)
			body = map[bool]string{true: "parallel: ", false: "sequence: "}[kind == 7] + body
		}
		var needs []string
		for j := range i {
			if byNeeds && rapid.IntRange(0, 2).Draw(g.t, "edge") == 0 || !byNeeds && !parallel {
				needs = append(needs, ids[j])
				g.order.link(members[j], members[i])
			}
		}
		if byNeeds {
			body += ", needs: [" + strings.Join(needs, ", ") + "]"
		}
		texts[i] = "{id: " + ids[i] + ", " + body + "}"
	}
	if byNeeds {
		texts = rapid.Permutation(texts).Draw(g.t, "file order")
	}
	return "[" + strings.Join(texts, ",\n") + "]", slices.Concat(members...)
}

// runOrder is the order in which the steps of graph would run.
func runOrder(t rapid.TB, graph *api.StepGraph) order {
	o := order{}
	var nodes []string
	for i, step := range graph.GetSteps() {
		if nodes = append(nodes, step.GetId()); step.GetJoin() != nil {
			nodes[i] = fmt.Sprint("#", i)
		}
		for _, need := range step.GetNeeds() {
			if int(need) >= i {
				t.Fatalf("step %d needs the later step %d", i, need)
			}
			o[[2]string{nodes[need], nodes[i]}] = true
		}
	}
	return o.closure(nodes)
}

// shownOrder is the order that the tree of graph claims.
func shownOrder(graph *api.StepGraph) order {
	o, members := order{}, make([][]string, len(graph.GetTree()))
	for i, node := range slices.Backward(graph.GetTree()) {
		if node.GetKind() == api.ControlNode_step {
			members[i] = []string{graph.GetSteps()[node.GetStepIndex()].GetId()}
		} else if len(node.GetChildren()) == 0 {
			members[i] = []string{fmt.Sprint("#", i)}
		}
		for _, child := range node.GetChildren() {
			if node.GetKind() == api.ControlNode_sequence {
				o.link(members[i], members[child])
			}
			for _, need := range graph.GetTree()[child].GetNeeds() {
				o.link(members[need], members[child])
			}
			members[i] = append(members[i], members[child]...)
		}
	}
	return o.closure(members[0])
}

func TestPlanAndTreeHaveExactlyTheOrderAskedFor(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := generator{t: t, order: order{}}
		text, nodes := g.list(false, 0)
		graph := compile(t, "steps: "+text, workflow.Options{}).Plan.GetSteps()
		want := g.order.closure(nodes)
		if got := runOrder(t, graph); !maps.Equal(got, want) {
			t.Fatalf("%s\nruns in order %v, want %v", text, got, want)
		}
		if got := shownOrder(graph); !maps.Equal(got, want) {
			t.Fatalf("%s\nis shown in order %v, want %v", text, got, want)
		}
	})
}

// An order is series-parallel exactly when no four of its members form an N.
func TestDependenciesRemainOnlyWhereNestingCannotExpressThem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text, o := "steps:\n", order{}
		var ids []string
		for i := range rapid.IntRange(1, 8).Draw(t, "steps") {
			id := fmt.Sprint("s", i)
			needs := slices.DeleteFunc(slices.Clone(ids), func(string) bool { return rapid.Bool().Draw(t, "no edge") })
			text += fmt.Sprintf("- {id: %s, run: [x], needs: [%s]}\n", id, strings.Join(needs, ","))
			o.link(needs, []string{id})
			ids = append(ids, id)
		}
		o.closure(ids)
		apart := func(a, b string) bool { return a != b && !o[[2]string{a, b}] && !o[[2]string{b, a}] }
		hasN := false
		for left := range o {
			for right := range o {
				hasN = hasN || o[[2]string{right[0], left[1]}] && apart(left[0], right[0]) && apart(left[1], right[1]) && apart(left[0], right[1])
			}
		}
		tree := compile(t, text, workflow.Options{}).Plan.GetSteps().GetTree()
		if hasGraph := slices.ContainsFunc(tree, func(n *api.ControlNode) bool { return n.GetKind() == api.ControlNode_graph }); hasGraph != hasN {
			t.Fatalf("%s\nhas a graph node: %v; has an N: %v", text, hasGraph, hasN)
		}
	})
}

// largeShapes write workflows of about n steps.
var largeShapes = map[string]func(n int) string{
	"sequence": func(n int) string { return numbered(n, func(int) string { return "" }) },
	"chain":    func(n int) string { return numbered(n, func(i int) string { return fmt.Sprintf(", needs: s%d", i-1) }) },
	"comb": func(n int) string {
		return numbered(n, func(i int) string { return fmt.Sprintf(", needs: s%d", (i-1)&^1) })
	},
	"mesh": func(n int) string {
		return numbered(n, func(i int) string { return fmt.Sprintf(", needs: [s%d, s%d]", i/2, i/3) })
	},
	"two wide loops": func(n int) string {
		items := strings.Trim(strings.Repeat("x,", n/2), ",")
		loop := "- {for_each: {items: '${{ params.all }}', parallel: true}, run: [x, '${{ item }}']}\n"
		return "params: {all: {type: list, default: [" + items + "]}}\nsteps:\n" + loop + loop
	},
}

func numbered(n int, needs func(i int) string) string {
	var b strings.Builder
	b.WriteString("steps:\n- {id: s0, run: [x]}\n")
	for i := 1; i < n; i++ {
		fmt.Fprintf(&b, "- {id: s%d, run: [x]%s}\n", i, needs(i))
	}
	return b.String()
}

// A join stands for two steps or more.
func TestLargePlansStayLinear(t *testing.T) {
	const n = 10_000
	for name, write := range largeShapes {
		plan := compile(t, write(n), workflow.Options{}).Plan
		edges := 0
		for _, step := range plan.GetSteps().GetSteps() {
			edges += len(step.GetNeeds())
		}
		if steps := len(plan.GetSteps().GetSteps()); steps < n || steps > n+n/2 || edges > 2*n || plan.SizeVT() > 150*n {
			t.Errorf("%s: %d steps, %d edges, %d bytes", name, steps, edges, plan.SizeVT())
		}
	}
}

func BenchmarkCompile(b *testing.B) {
	for name, write := range largeShapes {
		for _, n := range []int{1000, 10_000, 50_000} {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				text := write(n)
				b.ReportAllocs()
				for b.Loop() {
					compile(b, text, workflow.Options{})
				}
			})
		}
	}
}
