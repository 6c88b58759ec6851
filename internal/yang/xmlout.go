package yang

import (
	"iter"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/beevik/etree"

	"github.com/muster-fleet/muster/internal/configtree"
)

const xmlSpace = " \t\r\n"

// Element is a node of a tree as XML shows it. It is a view, and costs nothing until it is written.
type Element struct {
	schema *Schema
	value  *configtree.Node
	// node is nil for data that has no schema. There, name is the member's name, role what else it
	// may be, and keys those of the list that it is an item of.
	node *node
	name string
	role freeRole
	keys []string
}

// Root returns the element that stands for <data>: it has no tags of its own.
func (s *Schema) Root(tree *configtree.Node) Element {
	return Element{schema: s, value: tree, node: s.root}
}

// Name returns the local name.
func (e Element) Name() string {
	if e.node == nil {
		return e.freeName()
	}
	return e.node.name
}

// Namespace returns the URI of the element's module.
func (e Element) Namespace() string {
	switch {
	case e.node == nil:
		return freeNamespace
	case e.node.module == nil:
		return ""
	}
	return e.node.module.Namespace
}

// IsLeaf reports whether the element holds text, not elements.
func (e Element) IsLeaf() bool {
	if e.node == nil {
		return e.value.IsScalar()
	}
	return e.node.valueType != nil
}

// IsKey reports whether the element is a key of its list.
func (e Element) IsKey() bool {
	return e.role == freeKey || e.node != nil && e.node.kind == leaf && e.node.isKey()
}

// Children yields the child elements in the order of the schema, keys first.
func (e Element) Children() iter.Seq[Element] { return e.children }

func (e Element) children(yield func(Element) bool) {
	if e.node == nil {
		e.freeChildren(yield)
		return
	}
	remaining := e.value.Len()
	for _, n := range e.node.members {
		if remaining == 0 {
			return
		}
		value := n.in(e.value)
		if value == nil {
			continue
		}
		if remaining--; n.keys == nil {
			if !yield(Element{schema: e.schema, value: value, node: n}) {
				return
			}
			continue
		}
		for item := range value.Items() {
			if !yield(Element{schema: e.schema, value: item, node: n}) {
				return
			}
		}
	}
	if e.node == e.schema.root && (remaining > 0 || e.value.Kind() == configtree.List) {
		yield(Element{schema: e.schema, value: e.value, role: freeTop})
	}
}

// Matches reports whether the element is a leaf with the value that a filter's element gives.
func (e Element) Matches(filter *etree.Element) bool {
	text := strings.Trim(textOf(filter), xmlSpace)
	switch {
	case !e.IsLeaf():
		return false
	case e.node == nil || e.node.valueType.builtin == "string" && e.node.valueType.canonical == nil:
		return strings.Trim(e.value.Text(), xmlSpace) == text
	}
	value, problem := e.node.valueType.parse(e.schema.inXML(text, filter))
	return problem == nil && value.Text() == e.value.Text()
}

// AppendXML appends the element with all that is under it.
func (e Element) AppendXML(b []byte) []byte {
	if !e.IsLeaf() {
		b = e.AppendStart(b)
		for child := range e.children {
			b = child.AppendXML(b)
		}
		return e.AppendEnd(b)
	}
	b, text := e.appendTag(b), e.value.Text()
	switch {
	case e.node == nil:
		b, text = appendFreeType(b, e.value)
	case e.node.valueType.admits("identityref") && e.schema.typeOf(e.node, e.value).builtin == "identityref":
		name, local := configtree.SplitName(text, "")
		m := e.schema.modules[name]
		b, text = appendAttribute(b, "xmlns:"+m.Prefix, m.Namespace), m.Prefix+":"+local
	}
	return e.AppendEnd(AppendEscaped(append(b, '>'), text))
}

// AppendStart appends the start tag of an element that is not a leaf.
func (e Element) AppendStart(b []byte) []byte {
	if e.node == e.schema.root {
		return b
	}
	return append(e.appendTag(b), '>')
}

// AppendEnd appends the end tag.
func (e Element) AppendEnd(b []byte) []byte {
	if e.node == e.schema.root {
		return b
	}
	return append(append(append(b, "</"...), e.Name()...), '>')
}

// appendTag leaves the start tag open.
func (e Element) appendTag(b []byte) []byte {
	b = append(append(b, '<'), e.Name()...)
	switch {
	case e.node == nil:
		return e.appendFreeAttributes(b)
	case e.node.module != e.node.holder.module:
		return appendAttribute(b, "xmlns", e.node.module.Namespace)
	}
	return b
}

func appendAttribute(b []byte, name, value string) []byte {
	b = append(append(append(b, ' '), name...), `="`...)
	return append(AppendEscaped(b, value), '"')
}

// AppendEscaped appends text so that it reads the same as content or as an attribute's value. The
// result is ASCII, as some clients fail when a read ends inside a character. A character that XML
// cannot hold becomes U+FFFD.
func AppendEscaped(b []byte, text string) []byte {
	for _, c := range text {
		switch {
		case c == '<':
			b = append(b, "&lt;"...)
		case c == '>':
			b = append(b, "&gt;"...)
		case c == '&':
			b = append(b, "&amp;"...)
		case c == '"':
			b = append(b, "&quot;"...)
		case c >= ' ' && c < 0x7f:
			b = append(b, byte(c))
		default:
			if !isXMLChar(c) {
				c = utf8.RuneError
			}
			b = append(strconv.AppendInt(append(b, "&#x"...), int64(c), 16), ';')
		}
	}
	return b
}

func isXMLChar(c rune) bool {
	return c >= ' ' && c != 0xfffe && c != 0xffff || c == '\t' || c == '\n' || c == '\r'
}

func isXMLText(text string) bool {
	return !strings.ContainsFunc(text, func(c rune) bool { return !isXMLChar(c) })
}
