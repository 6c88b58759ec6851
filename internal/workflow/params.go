package workflow

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/workflow/plantext"
	"github.com/muster-fleet/muster/internal/yamldoc"
)

const (
	typeString = "string"
	typeNumber = "number"
	typeBool   = "bool"
	typeList   = "list"
)

var (
	paramKeys  = []string{"type", "default", "required", "enum", "secret", "description"}
	paramTypes = []string{typeString, typeNumber, typeBool, typeList}
)

// param is a declared parameter.
type param struct {
	*api.WorkflowParam
	pos      yamldoc.Pos
	fallback *value
}

// argument is a value given for a parameter.
type argument struct {
	name  string
	pos   yamldoc.Pos
	value value
}

// declare reads a workflow's params.
func (c *compiler) declare(doc *document) []param {
	fields := c.entries(doc.root.Get("params"), "params")
	if len(fields) > limits.WorkflowParams {
		c.errs.Addf(fields[limits.WorkflowParams].Pos, "a workflow may declare at most %d parameters", limits.WorkflowParams)
		return nil
	}
	var declared []param
	variables := map[string]string{}
	for _, f := range fields {
		variable := plantext.ParamVariable(f.Key)
		if !isWord(f.Key, "_-") || len(f.Key) > limits.WorkflowNameBytes {
			c.errs.Addf(f.Pos, "%.80q is not a valid parameter name; use up to %d letters, digits, _ and -", f.Key, limits.WorkflowNameBytes)
		} else if other, taken := variables[variable]; taken {
			c.errs.Addf(f.Pos, "parameters %q and %q would both be %s; rename one", other, f.Key, variable)
		}
		variables[variable] = f.Key
		declared = append(declared, c.param(doc, f))
	}
	return declared
}

func (c *compiler) param(doc *document, f yamldoc.Field) param {
	p := param{WorkflowParam: &api.WorkflowParam{Name: f.Key, Type: typeString, Required: true}, pos: f.Pos}
	n, at := f.Value, place{doc: doc}
	if n.Kind == yamldoc.Null || !c.mapping(n, "a parameter", paramKeys) {
		p.Required = n.Kind == yamldoc.Null // A broken declaration is not also reported as missing.
		return p
	}
	if kind := n.Get("type"); c.isScalar(kind, "type") {
		if p.Type = strings.ToLower(kind.Text); !slices.Contains(paramTypes, p.GetType()) {
			c.errs.Addf(kind.Pos, "unknown type %.40q; %s", kind.Text, yamldoc.Hint(kind.Text, paramTypes))
		}
	}
	p.Description = c.description(n)
	p.Secret = c.flag(at, n.Get("secret"), "secret")
	fallback, required, enum := n.Get("default"), n.Get("required"), n.Get("enum")
	p.Required = c.flag(at, required, "required") || required == nil && fallback == nil
	for _, choice := range c.items(enum, "enum") {
		p.Enum = append(p.Enum, c.scalar(choice, "an element of enum"))
	}
	switch {
	case enum != nil && enum.Kind == yamldoc.List && (len(enum.Items) == 0 || len(enum.Items) > limits.WorkflowEnumValues):
		c.errs.Addf(enum.Pos, "enum must list from 1 to %d values", limits.WorkflowEnumValues)
		p.Enum = nil
	case p.GetSecret() && (p.GetType() != typeString || enum != nil || fallback != nil):
		c.errs.Addf(f.Pos, "the secret parameter %q must be a string with no default or enum, since those are shown with the workflow", f.Key)
	case fallback != nil && p.GetRequired():
		c.errs.Addf(required.Pos, "a required parameter's default would never be used; remove one of them")
	case fallback != nil:
		v := c.conform(p, argument{f.Key, fallback.Pos, c.given(fallback, f.Key)})
		p.fallback, p.Default = &v, new(fallback.Text)
		if v.isList {
			p.Default = new(string(fallback.JSON()))
		}
	}
	return p
}

// given reads a default, or a value in a params file. Neither holds expressions.
func (c *compiler) given(n *yamldoc.Node, name string) value {
	what := "parameter " + strconv.Quote(name)
	if n.Kind != yamldoc.List {
		if !c.isScalar(n, what) {
			return unknownValue("")
		}
		return literal(n.Text)
	}
	list := value{isList: true}
	for _, item := range n.Items {
		list.items = append(list.items, literal(c.scalar(item, "an element of "+what)))
	}
	return list
}

// arguments gathers the values given for the top workflow.
func (c *compiler) arguments(declared []param) []argument {
	var args []argument
	for _, f := range c.entries(c.ParamsFile, "a params file") {
		if _, overridden := c.Params[f.Key]; !overridden {
			args = append(args, argument{f.Key, f.Pos, c.given(f.Value, f.Key)})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Params)) {
		text := c.Params[name]
		arg := argument{name: name, value: literal(text)}
		if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
			c.errs.Addf(arg.pos, "parameter %q must be UTF-8 text without NUL characters", name)
		} else if slices.ContainsFunc(declared, func(p param) bool { return p.GetName() == name && p.GetType() == typeList }) {
			arg.value = c.typedList(name, text)
		}
		args = append(args, arg)
	}
	return args
}

// typedList reads a list from a command line: a,b,c or ["a", "b,c"].
func (c *compiler) typedList(name, text string) value {
	list := value{isList: true}
	switch text = strings.TrimSpace(text); {
	case strings.HasPrefix(text, "["):
		n, err := yamldoc.Parse("parameter "+name, []byte(text))
		if err != nil {
			c.errs.Addf(yamldoc.Pos{}, "%v", err)
			return list
		}
		return c.given(n, name)
	case text != "":
		for item := range strings.SplitSeq(text, ",") {
			if item = strings.TrimSpace(item); item == "" {
				c.errs.Addf(yamldoc.Pos{}, `parameter %q has an empty item; remove the stray comma, or write the list as ["a", ""]`, name)
			}
			list.items = append(list.items, literal(item))
		}
	}
	return list
}

// conform checks a value against its declaration.
func (c *compiler) conform(p param, arg argument) value {
	v, name := arg.value, p.GetName()
	switch isList := p.GetType() == typeList; {
	case v.unknown:
		return v
	case isList && !v.isList:
		c.errs.Addf(arg.pos, "parameter %q is a list; write its value as [a, b]", name)
		return unknownValue("")
	case v.isList && !isList:
		c.errs.Addf(arg.pos, "parameter %q is a %s, not a list", name, p.GetType())
		return unknownValue("")
	case isList:
		for _, item := range v.items {
			c.conformScalar(p, arg.pos, item)
		}
		return v
	}
	c.argument(v, arg.pos, "parameter "+strconv.Quote(name))
	return c.conformScalar(p, arg.pos, v)
}

func (c *compiler) conformScalar(p param, pos yamldoc.Pos, v value) value {
	text, fixed := v.fixed()
	name := p.GetName()
	switch {
	case v.unknown:
		return v
	case !fixed && (p.GetType() == typeNumber || p.GetType() == typeBool || p.GetEnum() != nil):
		c.errs.Addf(pos, "parameter %q is checked before the run, so it cannot depend on the host or on a secret", name)
		return v
	case p.GetType() == typeNumber:
		if text = strings.TrimSpace(text); !yamldoc.IsNumber(text) {
			c.errs.Addf(pos, "parameter %q must be a number such as 3 or 0.5, without leading zeros, not %.40q", name, text)
		}
		v = literal(text)
	case p.GetType() == typeBool:
		on, ok := parseBool(text)
		if !ok {
			c.errs.Addf(pos, "parameter %q must be true or false, not %.40q", name, text)
		}
		text = strconv.FormatBool(on)
		v = literal(text)
	}
	if p.GetEnum() != nil && !slices.Contains(p.GetEnum(), text) {
		c.errs.Addf(pos, "parameter %q must be one of %s, not %.40q", name, strings.Join(p.GetEnum(), ", "), text)
	}
	return v
}

// bind gives each parameter of doc its value, and adds the scope to the plan.
// caller is where the values were, or should have been, given.
func (c *compiler) bind(doc *document, declared []param, args []argument, caller yamldoc.Pos) {
	var names []string
	for _, p := range declared {
		names = append(names, p.GetName())
	}
	scope := &api.Scope{Workflow: c.workflowName(doc)}
	given := map[string]argument{}
	for _, arg := range args {
		if given[arg.name] = arg; !slices.Contains(names, arg.name) && !c.errs.Full() {
			c.errs.Addf(arg.pos, "workflow %s has no parameter %.80q; %s", scope.GetWorkflow(), arg.name, yamldoc.Hint(arg.name, names))
		}
	}
	doc.params = map[string]value{}
	for _, p := range declared {
		var v value
		switch arg, ok := given[p.GetName()]; {
		case ok:
			v = c.conceal(doc, p, arg.pos, c.conform(p, arg))
		case p.fallback != nil:
			v = *p.fallback
		case p.GetRequired():
			v = c.missing(doc, p, caller)
		default:
			doc.params[p.GetName()] = value{isList: p.GetType() == typeList}
			continue
		}
		doc.params[p.GetName()] = v
		text := v.lines().text()
		if c.spend(caller, 0, text.SizeVT()) && text.SizeVT() > limits.ArgumentBytes {
			doc.oversized = append(doc.oversized, plantext.ParamVariable(p.GetName()))
			continue
		}
		scope.Params = append(scope.Params, &api.PlanParam{Name: p.GetName(), Value: text, Secret: p.GetSecret()})
	}
	doc.scope = uint32(len(c.out.Plan.GetScopes()))
	c.out.Plan.Scopes = append(c.out.Plan.Scopes, scope)
}

// conceal moves the value of a secret parameter out of the plan.
func (c *compiler) conceal(doc *document, p param, pos yamldoc.Pos, v value) value {
	if !p.GetSecret() || v.unknown {
		return v
	}
	text, fixed := v.fixed()
	if doc.user == nil {
		c.out.Secrets[p.GetName()] = text
		return secret(p.GetName())
	}
	if !v.hasSecret() && (!fixed || text != "") {
		c.errs.Addf(pos, "parameter %q is secret, so its value must come from a secret parameter of this workflow", p.GetName())
	}
	return v
}

func secret(name string) value {
	return value{parts: []*api.TextPart{{Part: &api.TextPart_Secret{Secret: name}}}}
}

// missing stands in for a required parameter that was not given.
func (c *compiler) missing(doc *document, p param, caller yamldoc.Pos) value {
	name := p.GetName()
	switch {
	case doc.user != nil:
		c.errs.Addf(caller, "%s needs the parameter %q; add it under `with`", doc.source.Name, name)
	case !c.Draft:
		c.errs.Addf(p.pos, "missing parameter %q; give it with -p %s=VALUE or in --params-file", name, name)
	}
	if p.GetSecret() {
		return secret(name)
	}
	v := unknownValue(opening + " params." + name + " " + closing)
	if p.GetType() == typeList {
		return value{isList: true, items: []value{v}}
	}
	return v
}
