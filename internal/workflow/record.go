package workflow

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/workflow/plantext"
)

// PastRun is what Record needs of a run that is over.
type PastRun struct {
	ID, Selector   string
	Plan           *api.Plan
	Started, Ended time.Time
}

// Record writes the workflow that repeats runs, and lists the files it names.
// A run follows those that had ended when it started, and is parallel to the
// rest. Values stay as they were.
func Record(name string, runs []PastRun) (source string, files []*api.WorkflowFile, err error) {
	runs = slices.Clone(runs)
	slices.SortStableFunc(runs, func(a, b PastRun) int { return a.Started.Compare(b.Started) })
	r := &recorder{
		params: &yaml.Node{Kind: yaml.MappingNode}, values: map[string]*api.PlanParam{},
		files: map[string]*api.WorkflowFile{}, ids: map[string]bool{}, leaves: map[*block]*yaml.Node{}, on: map[*block][]string{},
		sameHosts: !slices.ContainsFunc(runs, func(run PastRun) bool { return run.Selector != runs[0].Selector }),
	}
	order := dag{needs: make([][]int, len(runs))}
	var ids []string
	var finally []*block
	for i, run := range runs {
		for j, earlier := range runs[:i] {
			if !earlier.Ended.After(run.Started) {
				order.needs[i] = append(order.needs[i], j)
			}
		}
		// Only a run that nothing followed can leave its cleanup to the very end.
		last := runs[len(runs)-1]
		steps, cleanup := r.run(run, i == len(runs)-1 || run.Ended.After(last.Started))
		order.blocks, finally, ids = append(order.blocks, steps), append(finally, cleanup), append(ids, run.ID)
	}
	description := "Recorded from " + strings.Join(ids, ", ")
	if r.sameHosts {
		description += " on " + runs[0].Selector
	}
	top := mapping(key{"name", text(name)}, key{"description", text(description)})
	steps := r.list(order.tree(0))
	cleanup := r.list(group(api.ControlNode_sequence, finally))
	add(top, "params", r.params)
	if len(runs) == 1 {
		add(top, "rollout", rolloutNode(runs[0].Plan.GetRollout()))
	}
	add(top, "steps", steps)
	add(top, "finally", cleanup)
	if r.err != nil {
		return "", nil, r.err
	}
	data, err := yaml.Dump(top, yaml.WithIndent(2), yaml.WithCompactSeqIndent(false), yaml.WithLineWidth(-1))
	for _, name := range slices.Sorted(maps.Keys(r.files)) {
		files = append(files, r.files[name])
	}
	return string(data), files, err
}

// recorder turns plans back into blocks whose leaves are YAML.
type recorder struct {
	sameHosts bool
	params    *yaml.Node
	// values are the declared parameters, by environment variable.
	values map[string]*api.PlanParam
	files  map[string]*api.WorkflowFile
	ids    map[string]bool
	leaves map[*block]*yaml.Node
	on     map[*block][]string
	err    error
}

// run returns the steps of a run and, if asked to keep it apart, its finally list.
func (r *recorder) run(run PastRun, cleanupApart bool) (steps, cleanup *block) {
	renamed := make([]map[string]string, len(run.Plan.GetScopes()))
	for i, scope := range run.Plan.GetScopes() {
		renamed[i] = r.scope(run, scope)
	}
	convert := func(graph *api.StepGraph) *block {
		if len(graph.GetTree()) == 0 {
			return group(api.ControlNode_sequence, nil)
		}
		return r.node(graph, 0, func(step *api.Step) *yaml.Node { return r.step(run, step, renamed[step.GetScope()]) })
	}
	narrow := func(b *block) *block {
		if r.sameHosts || run.Selector == "all" || b.isEmpty() {
			return b
		}
		if b.id == "" {
			b.id = r.id(run.Plan.GetName())
		}
		r.on[b] = slices.Insert(r.on[b], 0, run.Selector)
		return b
	}
	steps, cleanup = convert(run.Plan.GetSteps()), convert(run.Plan.GetFinally())
	if cleanupApart {
		return narrow(steps), narrow(cleanup)
	}
	return narrow(group(api.ControlNode_sequence, []*block{steps, cleanup})), group(api.ControlNode_sequence, nil)
}

// scope declares the parameters that commands saw in their environment. Each is pinned to its
// value, which is also written out in arguments. It returns the variables that it had to rename.
func (r *recorder) scope(run PastRun, scope *api.Scope) (renamed map[string]string) {
	renamed = map[string]string{}
	for _, p := range scope.GetParams() {
		name := p.GetName()
		for n := 2; ; n++ {
			if other := r.values[plantext.ParamVariable(name)]; other == nil || other.EqualVT(&api.PlanParam{Name: name, Value: p.GetValue(), Secret: p.GetSecret()}) {
				break
			}
			name = fmt.Sprintf("%s_%d", p.GetName(), n)
			renamed[plantext.ParamVariable(p.GetName())] = plantext.ParamVariable(name)
		}
		variable := plantext.ParamVariable(name)
		if r.values[variable] != nil {
			continue
		}
		r.values[variable] = &api.PlanParam{Name: name, Value: p.GetValue(), Secret: p.GetSecret()}
		switch fixed, ok := (value{parts: p.GetValue().GetParts()}).fixed(); {
		case ok:
			add(r.params, name, flow(mapping(key{"default", text(fixed)}, key{"enum", sequence(text(fixed))})))
		case p.GetSecret():
			add(r.params, name, flow(mapping(key{"secret", plain(true)})))
		default:
			r.err = fmt.Errorf("run %s gave %s a value that differs by host, which a recording cannot hold; `use` its workflow instead", run.ID, p.GetName())
		}
	}
	return renamed
}

func (r *recorder) node(graph *api.StepGraph, index uint32, leaf func(*api.Step) *yaml.Node) *block {
	node := graph.GetTree()[index]
	if node.GetKind() == api.ControlNode_step {
		step := graph.GetSteps()[node.GetStepIndex()]
		if step.GetGuard() != nil { // Its twin is among the steps.
			return group(api.ControlNode_sequence, nil)
		}
		id := step.GetId()
		if argv := step.GetRun().GetArgv(); id == commandID && argv != nil {
			id = path.Base(plantext.Show(argv[0]))
		}
		b := &block{id: r.id(id), step: step}
		r.leaves[b], r.on[b] = leaf(step), slices.Clone(step.GetOn())
		return b
	}
	b := &block{kind: node.GetKind()}
	for _, child := range node.GetChildren() {
		b.children = append(b.children, r.node(graph, child, leaf))
		var needs []int
		for _, need := range graph.GetTree()[child].GetNeeds() {
			sibling, _ := slices.BinarySearch(node.GetChildren(), need)
			needs = append(needs, sibling)
		}
		b.needs = append(b.needs, needs)
	}
	if b.kind != api.ControlNode_graph {
		b = group(b.kind, b.children)
	}
	if b.id == "" && node.GetId() != "" && !b.isEmpty() {
		b.id = r.id(node.GetId())
	}
	return b
}

// id makes a valid, unused id that resembles like.
func (r *recorder) id(like string) string {
	base := strings.Join(strings.FieldsFunc(like, func(c rune) bool { return !isWord(string(c), "_") }), "-")
	base = cmp.Or(base[:min(len(base), limits.WorkflowNameBytes-8)], "step")
	id := base
	for n := 2; r.ids[id]; n++ {
		id = fmt.Sprintf("%s-%d", base, n)
	}
	r.ids[id] = true
	return id
}

// list writes b as a list of steps.
func (r *recorder) list(b *block) *yaml.Node {
	if b.id == "" && b.kind != api.ControlNode_parallel {
		return r.children(b)
	}
	return sequence(r.entry(b, nil))
}

func (r *recorder) children(b *block) *yaml.Node {
	list := sequence()
	for i, child := range b.children {
		var needs *yaml.Node
		if b.kind == api.ControlNode_graph {
			if child.id == "" {
				child.id = r.id("group")
			}
			needs = flow(sequence())
			for _, need := range b.needs[i] {
				needs.Content = append(needs.Content, text(b.children[need].id))
			}
		}
		list.Content = append(list.Content, r.entry(child, needs))
	}
	return list
}

// entry writes b as one step. Each selector beyond the first takes a group of its own.
func (r *recorder) entry(b *block, needs *yaml.Node) *yaml.Node {
	body := r.leaves[b]
	switch {
	case body != nil:
	case b.isEmpty(): // Others wait for it, so it must stay.
		body = mapping(key{"wait", text("0s")})
	case b.kind == api.ControlNode_parallel:
		body = mapping(key{"parallel", r.children(b)})
	default:
		body = mapping(key{"sequence", r.children(b)})
	}
	for i, on := range slices.Backward(r.on[b]) {
		if i < len(r.on[b])-1 {
			body = mapping(key{"sequence", sequence(body)})
		}
		body.Content = append(mapping(key{"on", escaped(on)}).Content, body.Content...)
	}
	entry := mapping(key{"id", optional(b.id)}, key{"needs", needs})
	entry.Content = append(entry.Content, body.Content...)
	return entry
}

// file names one for the recording. Two of one name get different folders.
func (r *recorder) file(file *api.PlanFile) *yaml.Node {
	name := file.GetName()
	for n := 2; r.files[name] != nil && r.files[name].GetSha256() != file.GetSha256(); n++ {
		name = path.Join(fmt.Sprint(n), path.Base(file.GetName()))
	}
	r.files[name] = &api.WorkflowFile{Name: name, Sha256: file.GetSha256(), Size: file.GetSize()}
	return escaped(name)
}
