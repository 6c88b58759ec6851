package yang

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/internal/limits"
)

// expression is the XPath 1.0 of a must, a when or a leafref. Every type in it is known once it is
// parsed, so evaluating it cannot fail.
type expression struct {
	*term
	defined *statement
}

type resultKind uint8

const (
	nodesKind resultKind = iota
	stringKind
	numberKind
	boolKind
)

// term is one node of an expression.
type term struct {
	// op is an operator, the name of a function, or one of those below.
	op   string
	kind resultKind
	args []*term
	// constant is the value of a literal.
	constant result
	// A path takes steps from its argument if it has one, and otherwise from the root or else the
	// context node.
	steps    []*step
	absolute bool
	pattern  *regexp.Regexp
	// What the value depends on besides the tree: current(), the context node, and its position.
	current, contextual, positional bool
}

const (
	opLiteral = "(literal)"
	opNegate  = "(negate)"
	opPath    = "(path)"
	opFilter  = "(filter)" // args[0] under the predicates args[1:]
)

type step struct {
	axis string
	// A step with no name takes any, and one with no module any of those too.
	module     *module
	name       string
	predicates []*term
	// joins are among the predicates, and let an index stand in for a search.
	joins []join
}

// join is a condition such as name = current()/../interface: its key depends only on the node that
// is tested, and what is wanted not on that at all.
type join struct{ key, wanted *term }

func (c *compiler) expression(s *statement, local *module) *expression {
	if len(s.arg) > limits.SchemaExpressionBytes {
		s.fail("the expression is longer than %d bytes, which is the limit", limits.SchemaExpressionBytes)
	}
	c.spend(s, len(s.arg)/64)
	p := xpathParser{c: c, s: s, local: local, rest: s.arg}
	parsed := p.binary(0)
	if p.skipSpace(); p.rest != "" {
		p.fail()
	}
	return &expression{parsed, s}
}

// target returns the node that a leafref's path leads to from a leaf, or nil.
func (e *expression) target(root, from *node) *node {
	if e.op != opPath || e.args != nil {
		e.defined.refuse("the leafref path " + quote(e.defined.arg))
	}
	if e.absolute {
		from = root
	}
	for _, s := range e.steps {
		switch {
		case from == nil:
		case s.axis == "parent":
			from = from.holder
		case s.axis == "child" && s.name != "":
			from = from.child(s.module, s.name)
		default:
			return nil
		}
	}
	return from
}

type xpathParser struct {
	c     *compiler
	s     *statement
	local *module
	rest  string
	depth int
}

func (p *xpathParser) fail() {
	p.s.fail("cannot read the XPath %s at %s", quote(p.s.arg), quote(p.rest))
}

func (p *xpathParser) skipSpace() { p.rest = strings.TrimLeft(p.rest, xmlSpace) }

func (p *xpathParser) peek(token string) bool {
	p.skipSpace()
	return strings.HasPrefix(p.rest, token) && (!isIdentifier(token) || identifierLength(p.rest) == len(token))
}

func (p *xpathParser) take(token string) bool {
	found := p.peek(token)
	if found {
		p.rest = p.rest[len(token):]
	}
	return found
}

func (p *xpathParser) expect(token string) {
	if !p.take(token) {
		p.fail()
	}
}

// nameBefore returns the identifier that comes next if the token follows it.
func (p *xpathParser) nameBefore(token string) string {
	p.skipSpace()
	length := identifierLength(p.rest)
	if !strings.HasPrefix(strings.TrimLeft(p.rest[length:], xmlSpace), token) {
		return ""
	}
	return p.rest[:length]
}

func newTerm(op string, kind resultKind, args ...*term) *term {
	t := &term{op: op, kind: kind, args: args}
	for _, arg := range args {
		t.current, t.contextual, t.positional = t.current || arg.current, t.contextual || arg.contextual, t.positional || arg.positional
	}
	return t
}

func (p *xpathParser) nodes(t *term) *term {
	if t.kind != nodesKind {
		p.s.fail("the XPath %s has a value where it needs nodes", quote(p.s.arg))
	}
	return t
}

// binary reads the operators from a level of precedence upwards.
func (p *xpathParser) binary(level int) *term {
	levels := [...][]string{{"or"}, {"and"}, {"=", "!="}, {"<=", "<", ">=", ">"}, {"+", "-"}, {"*", "div", "mod"}}
	if level == len(levels) {
		return p.unary()
	}
	kind := boolKind
	if level >= 4 {
		kind = numberKind
	}
	left := p.binary(level + 1)
	for {
		i := slices.IndexFunc(levels[level], p.take)
		if i < 0 {
			return left
		}
		left = newTerm(levels[level][i], kind, left, p.binary(level+1))
	}
}

func (p *xpathParser) unary() *term {
	if p.depth++; p.depth > limits.SchemaDepth {
		p.s.fail("the expression nests more than %d deep, which is the limit", limits.SchemaDepth)
	}
	defer func() { p.depth-- }()
	if p.take("-") {
		return newTerm(opNegate, numberKind, p.unary())
	}
	left := p.path()
	for p.take("|") {
		left = newTerm("|", nodesKind, p.nodes(left), p.nodes(p.path()))
	}
	return left
}

func (p *xpathParser) path() *term {
	path := newTerm(opPath, nodesKind)
	if start := p.primary(); start != nil {
		if predicates := p.predicates(); predicates != nil {
			start = &term{
				op: opFilter, args: append([]*term{p.nodes(start)}, predicates...),
				current: start.current || usesCurrent(predicates), contextual: start.contextual, positional: start.positional,
			}
		}
		if !p.peek("/") {
			return start
		}
		path = newTerm(opPath, nodesKind, p.nodes(start))
	} else if path.absolute = p.peek("/"); !path.absolute {
		path.contextual, path.steps = true, []*step{p.step()}
	}
	for p.peek("/") {
		if p.take("//") {
			path.steps = append(path.steps, &step{axis: "descendant-or-self"})
		} else if p.take("/"); path.absolute && path.steps == nil && !p.peek(".") && !p.peek("*") && !p.peek("@") && identifierLength(p.rest) == 0 {
			break
		}
		path.steps = append(path.steps, p.step())
	}
	for _, s := range path.steps {
		path.current = path.current || usesCurrent(s.predicates)
	}
	return path
}

func usesCurrent(terms []*term) bool {
	return slices.ContainsFunc(terms, func(t *term) bool { return t.current })
}

// primary returns nil if a location path comes next.
func (p *xpathParser) primary() *term {
	name := p.nameBefore("(")
	digits := p.rest[:len(p.rest)-len(strings.TrimLeft(p.rest, "0123456789."))]
	switch {
	case p.take("("):
		inner := p.binary(0)
		p.expect(")")
		return inner
	case p.peek("'") || p.peek(`"`):
		text, rest, closed := strings.Cut(p.rest[1:], p.rest[:1])
		if !closed {
			p.fail()
		}
		p.rest = rest
		return &term{op: opLiteral, kind: stringKind, constant: stringResult(text)}
	case strings.Trim(digits, ".") != "":
		value, err := strconv.ParseFloat(digits, 64)
		if err != nil {
			p.fail()
		}
		p.rest = p.rest[len(digits):]
		return &term{op: opLiteral, kind: numberKind, constant: numberResult(value)}
	case p.peek("$"):
		p.s.refuse("an XPath variable")
	case name != "" && name != "node" && name != "text":
		return p.call(name)
	}
	return nil
}

func (p *xpathParser) call(name string) *term {
	kind, least, parameters, known := signature(name)
	if !known {
		p.s.refuse("the XPath function " + name + "()")
	}
	p.expect(name)
	p.expect("(")
	var args []*term
	for !p.take(")") {
		if args != nil {
			p.expect(",")
		}
		args = append(args, p.binary(0))
	}
	if len(args) < least || len(args) > len(parameters) && name != "concat" {
		p.s.fail("%s() has the wrong number of arguments in %s", name, quote(p.s.arg))
	}
	if args == nil && parameters != "" {
		args = []*term{{op: opPath, contextual: true}}
	}
	if strings.HasPrefix(parameters, "n") {
		p.nodes(args[0])
	}
	t := newTerm(name, kind, args...)
	switch name {
	case "current":
		t.current = true
	case "position", "last":
		t.contextual, t.positional = true, true
	case "re-match":
		if args[1].op != opLiteral {
			p.s.refuse("re-match() with a pattern that is not a literal")
		}
		t.pattern = p.c.pattern(p.s, args[1].constant.text)
	case "derived-from", "derived-from-or-self":
		if args[1].op == opLiteral {
			p.s.lookup("identity", args[1].constant.text)
		}
	}
	return t
}

func (p *xpathParser) step() *step {
	switch {
	case p.take(".."):
		return &step{axis: "parent"}
	case p.take("."):
		return &step{axis: "self"}
	case p.peek("@"):
		p.s.refuse("the XPath axis attribute")
	}
	s := &step{axis: "child"}
	switch axis := p.nameBefore("::"); axis {
	case "":
	case "child", "parent", "self", "descendant", "descendant-or-self", "ancestor", "ancestor-or-self", "following-sibling", "preceding-sibling":
		s.axis = axis
		p.expect(axis)
		p.expect("::")
	default:
		p.s.refuse("the XPath axis " + axis)
	}
	p.nodeTest(s)
	s.predicates = p.predicates()
	for _, predicate := range s.predicates {
		if predicate.positional || predicate.kind == numberKind || s.axis != "child" {
			break
		}
		s.joins = appendJoins(s.joins, predicate)
	}
	return s
}

func (p *xpathParser) nodeTest(s *step) {
	if test := p.nameBefore("("); test != "" {
		if test != "node" && (test != "text" || s.axis != "child") {
			p.s.refuse("the XPath test " + test + "()")
		}
		p.expect(test)
		p.expect("(")
		p.expect(")")
		if test == "text" {
			s.axis = "text"
		}
		return
	}
	if prefix := p.rest[:identifierLength(p.rest)]; strings.HasPrefix(p.rest[len(prefix):], ":") {
		s.module, _ = p.s.resolve(prefix+":", nil)
		p.rest = p.rest[len(prefix)+1:]
	}
	if p.take("*") {
		return
	}
	if s.name = p.rest[:identifierLength(p.rest)]; s.name == "" {
		p.fail()
	}
	if p.rest = p.rest[len(s.name):]; s.module == nil {
		s.module = p.local
	}
}

func (p *xpathParser) predicates() (predicates []*term) {
	for p.take("[") {
		predicates = append(predicates, p.binary(0))
		p.expect("]")
	}
	return predicates
}

func appendJoins(joins []join, t *term) []join {
	switch t.op {
	case "and":
		return appendJoins(appendJoins(joins, t.args[0]), t.args[1])
	case "=":
		for i, key := range t.args {
			if wanted := t.args[1-i]; key.kind == nodesKind && !key.current && wanted.kind == nodesKind && !wanted.contextual {
				return append(joins, join{key, wanted})
			}
		}
	}
	return joins
}
