package netconf

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/beevik/etree"

	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/yang"
)

const (
	baseNamespace         = "urn:ietf:params:xml:ns:netconf:base:1.0"
	notificationNamespace = "urn:ietf:params:xml:ns:netconf:notification:1.0"
	streamsNamespace      = "urn:ietf:params:xml:ns:netmod:notification"
	eventsNamespace       = "urn:ietf:params:xml:ns:yang:ietf-netconf-notifications"
	monitoringNamespace   = "urn:ietf:params:xml:ns:yang:ietf-netconf-monitoring"
	libraryNamespace      = "urn:ietf:params:xml:ns:yang:ietf-yang-library"
	lockEventsNamespace   = "urn:muster:yang:lock-events"
	// extensionNamespace, followed by the name of a lock capability, is its URI and its namespace.
	extensionNamespace = "urn:fiberhome:yang:"

	xmlSpace = " \t\r\n"
)

// parse reads a message within the limits, which etree's own reader does not have. With an error
// it returns what it had read, if anything, for the sake of the message-id.
func parse(text []byte) (root *etree.Element, err error) {
	decoder := xml.NewDecoder(bytes.NewReader(bytes.TrimPrefix(text, []byte("\ufeff"))))
	decoder.CharsetReader = func(string, io.Reader) (io.Reader, error) { return nil, errors.New("NETCONF is always UTF-8") }
	var open *etree.Element
	for depth, nodes := 0, 0; nodes <= limits.NetconfNodes; {
		token, err := decoder.RawToken()
		switch {
		case errors.Is(err, io.EOF) && root != nil && open == nil:
			return root, nil
		case errors.Is(err, io.EOF):
			return root, malformed("it ends too soon")
		case err != nil:
			return root, malformed(err.Error())
		}
		switch token := token.(type) {
		case xml.StartElement:
			if depth++; depth > limits.NetconfDepth || len(token.Attr) > limits.NetconfAttributes {
				return root, failure(tooBig, "a message nests at most %d elements, each with at most %d attributes", limits.NetconfDepth, limits.NetconfAttributes)
			}
			el, err := newElement(token)
			switch {
			case err != nil:
				return root, err
			case open != nil:
				open.AddChild(el)
			case root != nil:
				return root, malformed("it has a second root element")
			default:
				root = el
			}
			open, nodes = el, nodes+1+len(token.Attr)
		case xml.EndElement:
			if open == nil || open.Space != token.Name.Space || open.Tag != token.Name.Local {
				return root, malformed("</" + token.Name.Local + "> closes no element of that name")
			}
			open, depth = open.Parent(), depth-1
		case xml.CharData:
			// Indentation is dropped, but for the first in each element, which may be a leaf's value.
			if blank := len(bytes.Trim(token, xmlSpace)) == 0; open == nil && !blank {
				return root, malformed("it has text outside its root element")
			} else if open != nil && (!blank || !endsInElement(open)) {
				open.CreateText(string(token))
				nodes++
			}
		case xml.Directive:
			return root, malformed("NETCONF allows no DTD")
		}
	}
	return root, failure(tooBig, "a message has at most %d elements, attributes and texts", limits.NetconfNodes)
}

func newElement(start xml.StartElement) (*etree.Element, error) {
	el := etree.NewElement(start.Name.Local)
	el.Space = start.Name.Space
	for i, attribute := range start.Attr {
		name := attribute.Name.Local
		if attribute.Name.Space != "" {
			name = attribute.Name.Space + ":" + name
		}
		if el.CreateAttr(name, attribute.Value); len(el.Attr) == i {
			return nil, malformed("it repeats the attribute " + name)
		}
	}
	return el, nil
}

func endsInElement(el *etree.Element) (ends bool) {
	if len(el.Child) > 0 {
		_, ends = el.Child[len(el.Child)-1].(*etree.Element)
	}
	return ends
}

func malformed(why string) error {
	return failure(malformedMessage, "the message is not well-formed XML: %s", why)
}

func trimmed(el *etree.Element) string { return strings.Trim(el.Text(), xmlSpace) }

// unqualified reports whether a client left a namespace out, as many do: the element then has none,
// or has inherited that of <rpc>.
func unqualified(namespace string) bool { return namespace == "" || namespace == baseNamespace }

// element is XML that the server writes.
type element struct {
	name, text string
	// namespace is written only where it differs from the parent's.
	namespace string
	declares  bool
	// prefixes gives the namespaces that the text uses.
	prefixes map[string]string
	key      bool
	children []*element
}

func leaf[T string | uint64](name string, value T) *element {
	return &element{name: name, text: fmt.Sprint(value)}
}

func timeLeaf(name string, wall int64) *element {
	return leaf(name, time.Unix(0, wall).UTC().Format("2006-01-02T15:04:05.000Z"))
}

func key[T string | uint64](name string, value T) *element {
	e := leaf(name, value)
	e.key = true
	return e
}

func branch(name string, children ...*element) *element {
	return &element{name: name, children: children}
}

func (e *element) add(children ...*element) *element {
	e.children = append(e.children, children...)
	return e
}

// in puts a finished element, and all under it, in a namespace.
func (e *element) in(namespace string) *element {
	for _, child := range e.children {
		child.in(namespace).declares = false
	}
	e.namespace, e.declares = namespace, true
	return e
}

func (e *element) Name() string                 { return e.name }
func (e *element) Namespace() string            { return e.namespace }
func (e *element) IsKey() bool                  { return e.key }
func (e *element) IsLeaf() bool                 { return len(e.children) == 0 }
func (e *element) Children() iter.Seq[*element] { return slices.Values(e.children) }

func (e *element) Matches(filter *etree.Element) bool {
	return e.IsLeaf() && e.text == trimmed(filter)
}

func (e *element) AppendStart(b []byte) []byte {
	if b = append(append(b, '<'), e.name...); e.declares {
		b = appendAttribute(b, "xmlns", e.namespace)
	}
	for prefix, namespace := range e.prefixes {
		b = appendAttribute(b, "xmlns:"+prefix, namespace)
	}
	return append(b, '>')
}

func (e *element) AppendEnd(b []byte) []byte {
	return append(append(append(b, "</"...), e.name...), '>')
}

func (e *element) AppendXML(b []byte) []byte {
	if e.text == "" && e.IsLeaf() {
		b = e.AppendStart(b)
		return append(b[:len(b)-1], "/>"...)
	}
	b = yang.AppendEscaped(e.AppendStart(b), e.text)
	for _, child := range e.children {
		b = child.AppendXML(b)
	}
	return e.AppendEnd(b)
}

func appendAttribute(b []byte, name, value string) []byte {
	b = append(append(append(b, ' '), name...), `="`...)
	return append(yang.AppendEscaped(b, value), '"')
}
