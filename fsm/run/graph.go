package run

import (
	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/hostset"
)

// graph is what follows from a run's spec alone. All versions of the run share it.
type graph struct {
	plan *api.Plan
	// nodes holds the plan's steps, and from firstCleanup on those of its `finally`.
	nodes        []node
	firstCleanup uint32
	// work is how many of the steps count as progress.
	work       int
	everyone   hostset.Set
	narrowings map[string]hostset.Set
	specBytes  int
}

type node struct {
	step       *api.Step
	dependents []uint32
}

func newGraph(spec *statepb.RunSpec) *graph {
	g := &graph{
		plan: spec.Plan, firstCleanup: uint32(len(spec.Plan.GetSteps().GetSteps())),
		everyone: hostset.Range(0, uint32(len(spec.Hosts))), narrowings: map[string]hostset.Set{}, specBytes: spec.SizeVT(),
	}
	for _, narrowing := range spec.Narrowings {
		g.narrowings[narrowing.Selector] = narrowing.Hosts
	}
	for _, part := range []*api.StepGraph{spec.Plan.GetSteps(), spec.Plan.GetFinally()} {
		base := uint32(len(g.nodes))
		for _, step := range part.GetSteps() {
			index := uint32(len(g.nodes))
			g.nodes = append(g.nodes, node{step: step})
			for _, need := range step.Needs {
				g.nodes[base+need].dependents = append(g.nodes[base+need].dependents, index)
			}
			if g.isWork(index) {
				g.work++
			}
		}
	}
	return g
}

// Step returns the step that a word is an attempt at.
func (g *graph) Step(index uint32) *api.Step { return g.nodes[index].step }

// Scope returns the parameters of a step.
func (g *graph) Scope(step *api.Step) *api.Scope { return g.plan.Scopes[step.Scope] }

// IsCleanup reports whether a step is part of the plan's `finally`.
func (g *graph) IsCleanup(index uint32) bool { return index >= g.firstCleanup }

// isWork reports whether a step counts as progress. Those that a resumption redoes do not.
func (g *graph) isWork(index uint32) bool {
	return !g.IsCleanup(index) && g.Step(index).GetJoin() == nil && !ByController(g.Step(index))
}

// narrow returns those of hosts that a step applies to.
func (g *graph) narrow(step *api.Step, hosts hostset.Set) hostset.Set {
	for _, selector := range step.On {
		hosts = hostset.Intersect(hosts, g.narrowings[selector])
	}
	return hosts
}

// wordBytes is about what a word of the step adds to an order.
func (g *graph) wordBytes(step *api.Step) int { return step.SizeVT() + g.Scope(step).SizeVT() }

// ByController reports whether a step is a mute, a drain or the end of one. The controller carries
// these out, and does so again on a resumption, since cleanup may have undone them.
func ByController(step *api.Step) bool {
	return step.GetMute() != nil || step.GetUnmute() != nil || step.GetDrain() != nil || step.GetUndrain() != nil
}

// OnAgents reports whether a word is for agents to execute.
func (g *graph) OnAgents(word *statepb.OpenWord) bool {
	step := g.Step(word.Step)
	return word.Number != 0 && step.GetApprove() == nil && !ByController(step)
}

// Disconnects reports whether a step takes its agent away, so that silence is to be expected.
func Disconnects(step *api.Step) bool {
	return step.GetReboot() != nil || step.GetRestartAgent() != nil
}
