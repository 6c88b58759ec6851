// Package workflow compiles workflow files into plans.
//
// One pass checks a file and expands it. To check a workflow that has no
// parameters yet, the pass runs with their values unknown and skips only the
// tests that need them, so checking and running cannot disagree.
package workflow

import (
	"cmp"
	_ "embed"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/workflow/plantext"
	"github.com/muster-fleet/muster/internal/yamldoc"
)

// DefaultTimeout limits a step that sets no timeout.
const DefaultTimeout = time.Hour

// Schema is the JSON Schema of a workflow file, for editors.
//
//go:embed schema.json
var Schema string

// commandID names the plan and the step of an ad hoc command.
const commandID = "exec"

// Source is a workflow file and the files around it.
type Source struct {
	// Name is what errors call the file.
	Name  string
	Text  string
	Files Files
	// Template and Version are set if the workflow is stored in the cluster.
	Template string
	Version  uint64
}

// Cluster is what a workflow may read of the cluster.
type Cluster interface {
	// Template returns a stored workflow; version 0 is the newest.
	Template(name string, version uint64) (Source, error)
	// Config returns the running value at a path, as JSON.
	Config(store, path string) ([]byte, error)
}

// Options are the inputs of Compile, beside the source.
type Options struct {
	// Params are values as typed after -p. They win over ParamsFile, a YAML or JSON mapping.
	Params     map[string]string
	ParamsFile *yamldoc.Node
	// Cluster may be nil; stored workflows and config values are then unknown.
	Cluster Cluster
	// Draft leaves missing parameters unknown instead of refusing them.
	Draft bool
	// ConfigLater leaves config values unknown even with a Cluster.
	ConfigLater bool
}

// OptionsOf returns the parameters of a call as Options.
func OptionsOf(call *api.Invocation) (options Options, err error) {
	options.Params = call.GetParams()
	options.ParamsFile, err = yamldoc.Parse(cmp.Or(call.GetParamsFileName(), "params_file"), []byte(call.GetParamsFile()))
	return options, err
}

// Compiled is a checked and expanded workflow.
type Compiled struct {
	// Plan shows an unknown value as the expression that names it. It can be
	// run only if it was compiled with a Cluster and not as a Draft.
	Plan *api.Plan
	// Secrets holds the values of secret parameters, by name.
	Secrets     map[string]string
	Description string
	// Params are the workflow's own, as declared.
	Params []*api.WorkflowParam
	// NeedsCluster is set if something went unchecked for want of a Cluster.
	NeedsCluster bool
	// OpenFiles holds an error for each file that could not be named because
	// its path depends on an unknown value.
	OpenFiles yamldoc.Errors
}

// Compile checks a workflow and expands it. The error is a yamldoc.Errors,
// unless the cluster failed to answer.
func Compile(source Source, options Options) (*Compiled, error) {
	c := &compiler{
		Options:   options,
		out:       Compiled{Plan: &api.Plan{Template: source.Template, TemplateVersion: source.Version}, Secrets: map[string]string{}},
		documents: map[string]*yamldoc.Node{},
		templates: map[string][]placedSpan{},
		ids:       map[string]int{},
		digests:   map[string]bool{},
	}
	if doc := c.open(source); doc != nil {
		c.workflow(doc)
	}
	if c.outage != nil {
		return nil, c.outage
	}
	if err := c.errs.Err(); err != nil {
		return nil, err
	}
	return &c.out, nil
}

// Command returns the plan of one step that runs argv as it is.
func Command(argv []string, timeout time.Duration) *api.Plan {
	run := &api.RunAction{}
	for _, arg := range argv {
		run.Argv = append(run.Argv, plantext.Literal(arg))
	}
	step := &api.Step{Id: commandID, Timeout: durationpb.New(timeout), Attempts: 1, Action: &api.Step_Run{Run: run}}
	return &api.Plan{
		Name:    commandID,
		Steps:   lower(&block{id: step.GetId(), step: step}),
		Finally: &api.StepGraph{},
		Rollout: &api.Rollout{},
		Scopes:  []*api.Scope{{Workflow: commandID}},
	}
}

// compiler is the state of one Compile. It carries on after a mistake, with a
// stand-in value, to report the others too.
type compiler struct {
	Options
	out  Compiled
	errs yamldoc.Errors
	// outage is a failure to read the cluster, which is no fault of the file.
	outage error

	// documents and templates hold each file once it is read, by display name.
	documents map[string]*yamldoc.Node
	templates map[string][]placedSpan
	// ids counts the instances that asked for each id.
	ids map[string]int
	// digests are those of Plan.Files.
	digests map[string]bool
	// cleanups are the guarded copies of used workflows' finally lists.
	cleanups []*block

	// nodes and bytes measure the plan so far, and read the source gone through.
	nodes, bytes, read int
	exhausted          bool
}

// document is one instance of a workflow file: the top one, or one use of another.
type document struct {
	source Source
	root   *yamldoc.Node
	// folder is the file's own, within source.Files.
	folder string
	// top is the Source that the files belong to: this one, unless it is one of them.
	top Source
	// user is the document that uses this one.
	user *document

	params map[string]value
	scope  uint32
	// oversized are the variables of parameters too long for the environment.
	oversized []string
	stepIDs   map[string]yamldoc.Pos
	// ordinals number the steps from 1, for those without an id.
	ordinals map[*yamldoc.Node]int
}

var workflowKeys = []string{"name", "description", "params", "rollout", "prepare", "steps", "finally"}

// open parses a workflow file, or returns nil.
func (c *compiler) open(source Source) *document {
	root, parsed := c.documents[source.Name]
	if !parsed {
		root = c.parse(source)
		c.documents[source.Name] = root
	}
	if root == nil {
		return nil
	}
	return &document{source: source, root: root, folder: ".", top: source, stepIDs: map[string]yamldoc.Pos{}, ordinals: map[*yamldoc.Node]int{}}
}

func (c *compiler) parse(source Source) *yamldoc.Node {
	whole := yamldoc.Pos{File: source.Name}
	if len(source.Text) > limits.WorkflowBytes {
		c.errs.Addf(whole, "a workflow file may hold at most %d MiB", limits.WorkflowBytes>>20)
		return nil
	}
	root, err := yamldoc.Parse(source.Name, []byte(source.Text))
	if mistake, ok := errors.AsType[*yamldoc.Error](err); ok {
		c.errs.Add(mistake)
		return nil
	}
	if !c.mapping(root, "a workflow", workflowKeys) {
		return nil
	}
	c.require(root, "a workflow", "steps")
	return root
}

// workflow compiles the top document.
func (c *compiler) workflow(doc *document) {
	plan := c.out.Plan
	plan.Name = c.workflowName(doc)
	c.out.Description = c.description(doc.root)
	declared := c.declare(doc)
	for _, p := range declared {
		c.out.Params = append(c.out.Params, p.WorkflowParam)
	}
	c.bind(doc, declared, c.arguments(declared), doc.root.Pos)

	top := place{doc: doc}
	plan.Rollout = c.rollout(top, doc.root.Get("rollout"))
	prepare := c.list(top, doc.root.Get("prepare"), "prepare", api.ControlNode_sequence)
	steps := c.list(top, doc.root.Get("steps"), "steps", api.ControlNode_sequence)
	top.cleanup = true
	finally := c.list(top, doc.root.Get("finally"), "finally", api.ControlNode_sequence)
	if len(c.errs) > 0 {
		return
	}
	if !prepare.isEmpty() {
		plan.Preparation = uint32(len(lower(prepare).Steps))
		steps = group(api.ControlNode_sequence, []*block{prepare.named(c.instanceID(top, "prepare")), steps})
	}
	plan.Steps = lower(steps)
	plan.Finally = lower(group(api.ControlNode_sequence, append(c.cleanups, finally)))
	c.bytes = 0
	c.spend(doc.root.Pos, 0, plan.SizeVT())
}

// spend counts work against the plan's limits, and reports whether to go on.
func (c *compiler) spend(pos yamldoc.Pos, nodes, bytes int) bool {
	c.nodes += nodes
	c.bytes += bytes
	switch {
	case c.exhausted || c.errs.Full() || c.outage != nil:
	case c.nodes > limits.PlanNodes:
		c.errs.Addf(pos, "the workflow expands to more than %d steps; split it into several runs", limits.PlanNodes)
	case c.bytes > limits.PlanBytes || c.read > limits.WorkflowReadBytes:
		c.errs.Addf(pos, "the workflow expands to more than %d MiB; move long text into scripts, or split it into several runs", limits.PlanBytes>>20)
	default:
		return true
	}
	c.exhausted = true
	return false
}

// lookupFailed records why a file, template or config value could not be had.
func (c *compiler) lookupFailed(pos yamldoc.Pos, err error) {
	if e, ok := errors.AsType[*api.Error](err); ok && e.GetCode().Transient() {
		c.outage = err
		return
	}
	c.errs.Addf(pos, "%v", err)
}
