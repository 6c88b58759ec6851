package workflow

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/selector"
	"github.com/muster-fleet/muster/internal/yamldoc"
)

const (
	defaultRetryDelay = time.Second
	defaultSeverity   = "critical"
	// itemIDLength is how many characters of a loop's item appear in an id.
	itemIDLength = 48
)

var (
	// commonKeys go with every kind of step, and optionKeys with some.
	commonKeys = []string{"id", "description", "needs", "for_each", "on", "alert"}
	optionKeys = []string{"once", "timeout", "retry", "idempotent", "user", "dir", "env", "with"}
	stepKeys   = slices.Concat(commonKeys, kindNames(), optionKeys)

	loopKeys  = []string{"items", "parallel"}
	retryKeys = []string{"attempts", "delay"}
	alertKeys = []string{"severity", "summary"}
)

// place is where in the workflow a step stands: what it can name, and what it
// inherits from the groups around it.
type place struct {
	doc  *document
	item *value
	// prefix and suffix make a step's id that of this instance.
	prefix, suffix string
	// cleanup is set inside a finally list.
	cleanup bool

	on        []string
	user, dir *api.Text
	env       map[string]*api.Text
	alert     *api.StepAlert
}

// list compiles a list of steps. They are ordered as `order` says, unless one of them has needs.
func (c *compiler) list(at place, n *yamldoc.Node, what string, order api.ControlNode_Kind) *block {
	if n == nil || what == "finally" && n.Kind == yamldoc.Null {
		return group(order, nil)
	}
	steps := c.items(n, what)
	if n.Kind == yamldoc.List && len(steps) == 0 && what != "finally" {
		c.errs.Addf(n.Pos, "%s has no steps", what)
	}
	blocks := make([]*block, len(steps))
	for i, step := range steps {
		blocks[i] = c.step(at, step)
	}
	if slices.ContainsFunc(steps, func(step *yamldoc.Node) bool { return step.Get("needs") != nil }) {
		return c.orderByNeeds(steps, blocks)
	}
	return group(order, blocks)
}

// step compiles one entry of a list.
func (c *compiler) step(at place, n *yamldoc.Node) *block {
	failed := group(api.ControlNode_sequence, nil)
	if !c.spend(n.Pos, 0, 1) {
		return failed
	}
	if n.Kind != yamldoc.Map {
		c.errs.Addf(n.Pos, "a step must be a mapping such as {id: hello, shell: echo hello}, but it is %s", n.Kind)
		return failed
	}
	c.errs.Add(n.UnknownKeys(stepKeys...)...)
	c.description(n)
	if at.doc.ordinals[n] == 0 {
		at.doc.ordinals[n] = len(at.doc.ordinals) + 1
	}
	id := c.stepID(at.doc, n.Get("id"))
	kind, ok := c.kindOf(n)
	if !ok {
		return failed
	}
	if id == "" && (!kind.isGroup() || n.Get("for_each") != nil) {
		id = kind.name + "-" + strconv.Itoa(at.doc.ordinals[n])
	}
	if n.Get("for_each") == nil {
		return c.instance(at, n, kind, id)
	}
	return c.loop(at, n, kind, id)
}

// stepID reads an id, which must be the only one of its spelling in its file.
func (c *compiler) stepID(doc *document, n *yamldoc.Node) string {
	id := c.name(n, "id")
	if id == "" {
		return ""
	}
	if first, seen := doc.stepIDs[id]; seen && first != n.Pos {
		c.errs.Addf(n.Pos, "the id %q is already used on line %d; ids are unique in a file", id, first.Line)
	} else {
		doc.stepIDs[id] = n.Pos
	}
	return id
}

// kindOf finds the one key that says what a step does, and refuses options that it would ignore.
func (c *compiler) kindOf(n *yamldoc.Node) (found kind, ok bool) {
	for _, f := range n.Fields {
		i := slices.IndexFunc(kinds, func(k kind) bool { return k.name == f.Key })
		switch {
		case i < 0:
		case f.Key == "parallel" && f.Value.Kind == yamldoc.Bool && n.Get("for_each") != nil:
			c.errs.Addf(f.Pos, "to run a loop's items at once, write for_each: {items: …, parallel: true}")
		case ok:
			c.errs.Addf(f.Pos, "a step does one thing, but this one has both %q and %q; make it two steps, each starting with \"-\"", found.name, f.Key)
		default:
			found, ok = kinds[i], true
		}
	}
	if !ok {
		if len(n.UnknownKeys(stepKeys...)) == 0 {
			c.errs.Addf(n.Pos, "this step does nothing; give it one of %s", strings.Join(kindNames(), ", "))
		}
		return found, false
	}
	options := found.optionsFor(n.Get(found.name))
	for _, f := range n.Fields {
		if slices.Contains(optionKeys, f.Key) && !slices.Contains(options, f.Key) {
			c.errs.Addf(f.Pos, "%q would have no effect on this %s step, which takes %s", f.Key, found.name,
				strings.Join(slices.Concat(commonKeys, options), ", "))
		}
	}
	return found, true
}

// loop compiles a step once for each of its items.
func (c *compiler) loop(at place, n *yamldoc.Node, kind kind, id string) *block {
	source, order := n.Get("for_each"), api.ControlNode_sequence
	if source.Kind == yamldoc.Map {
		c.mapping(source, "for_each", loopKeys)
		if c.flag(at, source.Get("parallel"), "parallel") {
			order = api.ControlNode_parallel
		}
		source = c.require(source, "for_each", "items")
	}
	loop := &block{kind: order, id: c.instanceID(at, id)}
	items := c.values(at, source, "for_each").items
	if len(items) == 0 {
		c.checkOnly(at, n, kind, id)
	}
	for _, item := range items {
		if len(c.errs) > 0 && len(loop.children) > 0 {
			break // There will be no plan, and further items would mostly repeat the mistakes of the first.
		}
		text, _ := c.settle(item, source, "an item of for_each")
		inner := at
		inner.item, inner.suffix = &item, at.suffix+"["+itemID(text)+"]"
		loop.children = append(loop.children, c.instance(inner, n, kind, id))
	}
	return loop
}

// checkOnly reports the mistakes in a loop that has no items, and adds nothing to the plan.
func (c *compiler) checkOnly(at place, n *yamldoc.Node, kind kind, id string) {
	plan := c.out.Plan
	scopes, cleanups, open := plan.GetScopes(), c.cleanups, c.out.OpenFiles
	at.item, at.suffix = new(unknownValue(opening+" item "+closing)), at.suffix+"[]"
	c.instance(at, n, kind, id)
	plan.Scopes, c.cleanups, c.out.OpenFiles = scopes, cleanups, open
}

// itemID spells an item briefly and on one line.
func itemID(item string) string {
	if runes := []rune(item); len(runes) > itemIDLength {
		item = string(runes[:itemIDLength]) + "…"
	}
	quoted := strconv.Quote(item)
	return quoted[1 : len(quoted)-1]
}

// instanceID makes id unique in the plan.
func (c *compiler) instanceID(at place, id string) string {
	if id == "" {
		return ""
	}
	id = at.prefix + id + at.suffix
	if c.ids[id]++; c.ids[id] > 1 {
		return c.instanceID(place{}, fmt.Sprintf("%s#%d", id, c.ids[id]))
	}
	return id
}

// instance compiles a step for one item, or one that has no loop.
func (c *compiler) instance(at place, n *yamldoc.Node, kind kind, id string) *block {
	id = c.instanceID(at, id)
	if !c.spend(n.Pos, 1, len(id)) {
		return group(api.ControlNode_sequence, nil)
	}
	at = c.inherit(at, n)
	body := n.Get(kind.name)
	switch kind.name {
	case "sequence":
		return c.list(at, body, kind.name, api.ControlNode_sequence).named(id)
	case "parallel":
		return c.list(at, body, kind.name, api.ControlNode_parallel).named(id)
	case "use":
		return c.use(at, n, id).named(id)
	}
	step := &api.Step{
		Id: id, On: at.on, Alert: at.alert, Scope: at.doc.scope, Attempts: 1,
		Once:       c.flag(at, n.Get("once"), "once"),
		Idempotent: c.flag(at, n.Get("idempotent"), "idempotent"),
		Timeout:    c.duration(at, n.Get("timeout"), "timeout", time.Millisecond),
	}
	if step.GetTimeout() == nil && kind.timeout > 0 {
		step.Timeout = durationpb.New(kind.timeout)
	}
	c.retry(at, n.Get("retry"), step)
	at.equip(step, kind.optionsFor(body))
	kind.compile(c, at, body, step)
	c.spend(n.Pos, 0, step.SizeVT())
	return &block{id: id, step: step}
}

// inherit adds the options of n that pass down to the steps inside it.
func (c *compiler) inherit(at place, n *yamldoc.Node) place {
	if on := n.Get("on"); on != nil {
		text, known := c.constant(at, on, "on")
		if _, err := selector.Parse(text); known && err != nil {
			c.errs.Addf(on.Pos, "%v", err)
		}
		at.on = append(slices.Clip(at.on), text)
	}
	at.user = cmp.Or(c.visible(at, n.Get("user"), "user"), at.user)
	at.dir = cmp.Or(c.visible(at, n.Get("dir"), "dir"), at.dir)
	if alert := n.Get("alert"); alert != nil {
		at.alert = c.alert(at, alert)
	}
	if fields := c.entries(n.Get("env"), "env"); len(fields) > 0 && c.spend(n.Pos, 0, len(at.env)+len(fields)) {
		env := map[string]*api.Text{}
		maps.Copy(env, at.env)
		for _, f := range fields {
			switch {
			case !isWord(f.Key, "_") || f.Key[0] <= '9':
				c.errs.Addf(f.Pos, "%.80q cannot name an environment variable; use letters, digits and _, and no digit first", f.Key)
			case strings.HasPrefix(f.Key, "MUSTER_"):
				c.errs.Addf(f.Pos, "variables that start with MUSTER_ are set by Muster; choose another name")
			}
			env[f.Key] = c.argument(c.single(at, f.Value, f.Key), f.Value.Pos, f.Key)
		}
		at.env = env
	}
	return at
}

// equip gives a step those inherited options that its kind takes.
func (at place) equip(step *api.Step, options []string) {
	if slices.Contains(options, "dir") {
		step.User, step.Dir = at.user, at.dir
	}
	if !slices.Contains(options, "env") {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(at.env)) {
		step.Env = append(step.Env, &api.EnvVar{Name: name, Value: at.env[name]})
	}
	if at.item != nil {
		item, _ := at.item.fixed()
		step.Item = &item
	}
}

func (c *compiler) retry(at place, n *yamldoc.Node, step *api.Step) {
	if !c.mapping(n, "retry", retryKeys) {
		return
	}
	step.Attempts = c.number(at, c.require(n, "retry", "attempts"), "attempts", 1, limits.StepAttempts)
	step.RetryDelay = cmp.Or(c.duration(at, n.Get("delay"), "delay", 0), durationpb.New(defaultRetryDelay))
}

func (c *compiler) alert(at place, n *yamldoc.Node) *api.StepAlert {
	alert := &api.StepAlert{Severity: defaultSeverity}
	if n.Kind != yamldoc.Map {
		if !c.flag(at, n, "alert") {
			return nil
		}
		return alert
	}
	c.mapping(n, "alert", alertKeys)
	if severity, _ := c.constant(at, n.Get("severity"), "severity"); severity != "" {
		alert.Severity = severity
	}
	alert.Summary, _ = c.constant(at, n.Get("summary"), "summary")
	return alert
}
