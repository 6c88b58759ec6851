package workflow

import (
	"encoding/json"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/workflow/plantext"
	"github.com/muster-fleet/muster/internal/yamldoc"
)

const opening, closing = "${{", "}}"

// value is text, or a list of texts, on its way into the plan. Once a string
// is in a value it is never searched for expressions.
type value struct {
	parts []*api.TextPart
	// isList says that the value is items, not parts.
	isList bool
	items  []value
	// unknown marks a stand-in, which passes every check.
	unknown bool
}

func literal(s string) value { return value{parts: plantext.Literal(s).GetParts()} }

func unknownValue(spelling string) value {
	v := literal(spelling)
	v.unknown = true
	return v
}

func (v value) text() *api.Text { return &api.Text{Parts: v.parts} }

// fixed returns v if it is the same on every host and no secret.
func (v value) fixed() (string, bool) {
	switch len(v.parts) {
	case 0:
		return "", true
	case 1:
		_, ok := v.parts[0].GetPart().(*api.TextPart_Literal)
		return v.parts[0].GetLiteral(), ok
	}
	return "", false
}

func (v value) hasSecret() bool {
	return slices.ContainsFunc(v.parts, func(p *api.TextPart) bool { return p.GetSecret() != "" }) ||
		slices.ContainsFunc(v.items, value.hasSecret)
}

// lines turns a list into text with one item on each line.
func (v value) lines() value {
	if !v.isList {
		return v
	}
	var b textBuilder
	for i, item := range v.items {
		if i > 0 {
			b.literal.WriteByte('\n')
		}
		b.add(item)
	}
	return b.value()
}

// textBuilder joins values, merging neighbouring literals.
type textBuilder struct {
	done    value
	literal strings.Builder
}

func (b *textBuilder) add(v value) {
	b.done.unknown = b.done.unknown || v.unknown
	for _, part := range v.parts {
		if p, ok := part.GetPart().(*api.TextPart_Literal); ok {
			b.literal.WriteString(p.Literal)
			continue
		}
		b.flush()
		b.done.parts = append(b.done.parts, part)
	}
}

func (b *textBuilder) flush() {
	if b.literal.Len() > 0 {
		b.done.parts = append(b.done.parts, literal(b.literal.String()).parts...)
		b.literal.Reset()
	}
}

func (b *textBuilder) value() value {
	b.flush()
	return b.done
}

// span is one ${{ … }} in a string. If it is never closed, it runs to the end.
type span struct {
	start, end int
	closed     bool
	expression string
}

func spans(s string) iter.Seq[span] {
	return func(yield func(span) bool) {
		for end := 0; ; {
			i := strings.Index(s[end:], opening)
			if i < 0 {
				return
			}
			start := end + i
			inside, rest, closed := strings.Cut(s[start+len(opening):], closing)
			end = len(s) - len(rest)
			if !yield(span{start, end, closed, strings.TrimSpace(inside)}) {
				return
			}
		}
	}
}

// escape spells s so that it reads back as itself.
func escape(s string) string {
	return strings.ReplaceAll(s, opening, opening+" '"+opening+"' "+closing)
}

// evaluate returns what one span stands for.
func (c *compiler) evaluate(at place, pos yamldoc.Pos, s span) value {
	stand := unknownValue(opening + " " + s.expression + " " + closing)
	root, rest, _ := strings.Cut(s.expression, ".")
	label, isLabel := strings.CutPrefix(s.expression, "host.labels.")
	switch {
	case !s.closed:
		c.errs.Addf(pos, "this ${{ has no closing }}; for the characters themselves, write %s", escape(opening))
	case s.expression == "'"+opening+"'":
		return literal(opening)
	case s.expression == "item" && at.item != nil:
		return *at.item
	case s.expression == "item":
		c.errs.Addf(pos, "${{ item }} has a value only in a step with for_each")
	case s.expression == "host.name":
		return value{parts: []*api.TextPart{{Part: &api.TextPart_HostName{HostName: true}}}}
	case isLabel && isWord(label, "_-./"):
		return value{parts: []*api.TextPart{{Part: &api.TextPart_HostLabel{HostLabel: label}}}}
	case root == "params":
		if v, ok := at.doc.params[rest]; ok {
			return v
		}
		c.errs.Addf(pos, "no parameter %.80q is declared under params; %s", rest, yamldoc.Hint(rest, slices.Sorted(maps.Keys(at.doc.params))))
	case root == "config":
		return c.config(pos, rest, stand)
	default:
		choices := []string{"params." + rest, "item", "host.name", "host.labels." + rest[strings.LastIndexByte(rest, '.')+1:]}
		if best := yamldoc.Suggest(s.expression, choices); best != "" {
			c.errs.Addf(pos, "unknown expression %.80q; did you mean %q?", s.expression, best)
			break
		}
		c.errs.Addf(pos, "unknown expression %.80q; ${{ }} takes params.NAME, item, host.name, host.labels.NAME or config.STORE/PATH", s.expression)
	}
	return stand
}

// config reads STORE/PATH. A string is its text; anything else is its JSON.
func (c *compiler) config(pos yamldoc.Pos, reference string, stand value) value {
	if c.Cluster == nil || c.ConfigLater {
		c.out.NeedsCluster = true
		return stand
	}
	store, path, _ := strings.Cut(reference, "/")
	data, err := c.Cluster.Config(store, "/"+path)
	if err != nil {
		c.lookupFailed(pos, err)
		return stand
	}
	text := string(data)
	if strings.HasPrefix(text, `"`) {
		_ = json.Unmarshal(data, &text) // The store holds valid JSON.
	}
	return literal(text)
}

// substitute reads a scalar and fills in its expressions. One that is nothing
// but an expression may be a list.
func (c *compiler) substitute(at place, n *yamldoc.Node, what string) value {
	if !c.isScalar(n, what) {
		return unknownValue("")
	}
	var b textBuilder
	end := 0
	for s := range spans(n.Text) {
		v := c.evaluate(at, n.Pos, s)
		if s.start == 0 && s.end == len(n.Text) {
			return v
		}
		if v.isList {
			c.errs.Addf(n.Pos, "%s is a list, so it cannot be part of other text; loop over it with for_each, or make it a whole argument", s.expression)
		}
		if !c.spend(n.Pos, 0, v.text().SizeVT()) {
			return unknownValue("")
		}
		b.literal.WriteString(n.Text[end:s.start])
		b.add(v)
		end = s.end
	}
	b.literal.WriteString(n.Text[end:])
	return b.value()
}

// single is substitute for a place that cannot take a list.
func (c *compiler) single(at place, n *yamldoc.Node, what string) value {
	v := c.substitute(at, n, what)
	if v.isList {
		c.errs.Addf(n.Pos, "%s must be a single value, but %s is a list", what, n.Text)
		return unknownValue(n.Text)
	}
	return v
}

// values reads a list. An element that names a list adds all its items.
func (c *compiler) values(at place, n *yamldoc.Node, what string) value {
	list := value{isList: true}
	if n == nil {
		return list
	}
	elements := []*yamldoc.Node{n}
	if n.Kind != yamldoc.String || !strings.HasPrefix(n.Text, opening) {
		elements = c.items(n, what)
	}
	for _, element := range elements {
		v := c.substitute(at, element, "an element of "+what)
		if element == n && !v.isList && !v.unknown {
			c.errs.Addf(n.Pos, "%s must be a list, but %s is a single value", what, n.Text)
		}
		if !v.isList {
			v.items = []value{v}
		}
		if !c.spend(element.Pos, 0, len(v.items)) {
			break
		}
		list.items = append(list.items, v.items...)
	}
	return list
}

// constant reads a scalar that must be settled before the run starts. known is
// false if it is absent, unknown or wrong.
func (c *compiler) constant(at place, n *yamldoc.Node, what string) (text string, known bool) {
	return c.settle(c.single(at, n, what), n, what)
}

func (c *compiler) settle(v value, n *yamldoc.Node, what string) (text string, known bool) {
	text, ok := v.fixed()
	if !ok && !v.unknown {
		c.errs.Addf(n.Pos, "%s cannot depend on the host or on a secret", what)
	}
	return text, ok && !v.unknown
}

// visible reads text that may differ by host and that errors may show, such as a path.
func (c *compiler) visible(at place, n *yamldoc.Node, what string) *api.Text {
	if n == nil {
		return nil
	}
	v := c.single(at, n, what)
	if v.hasSecret() {
		c.errs.Addf(n.Pos, "%s cannot hold a secret; secrets go in arguments, env and pushed templates", what)
	}
	if text, ok := v.fixed(); ok && text == "" && !v.unknown {
		c.errs.Addf(n.Pos, "%s is empty", what)
	}
	return v.text()
}

// argument checks that v fits in a command line or an environment.
func (c *compiler) argument(v value, pos yamldoc.Pos, what string) *api.Text {
	text := v.text()
	if text.SizeVT() > limits.ArgumentBytes {
		c.errs.Addf(pos, "%s is longer than the %d KiB that a command can receive; push it as a file", what, limits.ArgumentBytes>>10)
	}
	return text
}

func (c *compiler) argv(at place, n *yamldoc.Node, what string) []*api.Text {
	var argv []*api.Text
	for _, v := range c.values(at, n, what).items {
		argv = append(argv, c.argument(v, n.Pos, "an element of "+what))
	}
	return argv
}
