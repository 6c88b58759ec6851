package yang

import (
	_ "embed" // for the built-in module
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/configtree"
)

// Data that has no schema is called free here. The built-in module says how XML spells it.
const (
	freeNamespace  = "urn:muster:yang:store"
	freeTopName    = "store"
	freeItemName   = "item"
	freeMemberName = "member"
)

//go:embed muster-store.yang
var builtinText string

// Builtin returns the module under which data with no schema appears.
func Builtin() *api.SchemaModule {
	return &api.SchemaModule{
		File: "muster-store.yang", Text: builtinText,
		Name: "muster-store", Revision: "2027-01-02", Namespace: freeNamespace, Prefix: "ms", YangVersion: "1",
	}
}

type freeRole uint8

const (
	freeMember freeRole = iota
	freeKey
	freeItem
	freeTop
)

func (e Element) freeName() string {
	switch {
	case e.role == freeTop:
		return freeTopName
	case e.role == freeItem:
		return freeItemName
	case isIdentifier(e.name):
		return e.name
	}
	return freeMemberName
}

func (e Element) freeChildren(yield func(Element) bool) {
	if e.value.Kind() == configtree.List {
		e.value.Items()(func(item *configtree.Node) bool {
			return yield(Element{schema: e.schema, value: item, role: freeItem, keys: e.value.Keys()})
		})
		return
	}
	for _, name := range e.keys {
		if key := e.value.Member(name); key != nil && !yield(Element{schema: e.schema, value: key, name: name, role: freeKey}) {
			return
		}
	}
	for name, member := range e.value.Members() {
		elsewhere := slices.Contains(e.keys, name) || e.role == freeTop && e.schema.root.byMember[name] != nil
		if !elsewhere && !yield(Element{schema: e.schema, value: member, name: name}) {
			return
		}
	}
}

func (e Element) appendFreeAttributes(b []byte) []byte {
	if e.role == freeTop {
		b = appendAttribute(b, "xmlns", freeNamespace)
	} else if e.role != freeItem && !isIdentifier(e.name) {
		quoted := jsonText(configtree.NewScalar(configtree.String, e.name))
		b = appendAttribute(b, "name", quoted[1:len(quoted)-1])
	}
	switch keys := e.value.Keys(); {
	case keys != nil && !slices.ContainsFunc(keys, func(key string) bool { return key != configtree.Self && !isIdentifier(key) }):
		return appendAttribute(appendAttribute(b, "type", "list"), "key", strings.Join(keys, " "))
	case e.value.Kind() == configtree.List:
		return appendAttribute(b, "type", "list")
	case e.value.Kind() == configtree.Map && e.value.Len() == 0:
		return appendAttribute(b, "type", "map")
	}
	return b
}

// appendFreeType appends the attribute that a scalar needs, if any, and returns its text.
func appendFreeType(b []byte, value *configtree.Node) (_ []byte, text string) {
	switch text = value.Text(); {
	case value.Kind() == configtree.Null || !isXMLText(text):
		return appendAttribute(b, "type", "json"), jsonText(value)
	case guess(text).Kind() != value.Kind():
		return appendAttribute(b, "type", "string"), text
	}
	return b, text
}

// jsonText is JSON that XML can hold.
func jsonText(value *configtree.Node) string {
	return strings.ReplaceAll(strings.ReplaceAll(string(value.JSON()), "\ufffe", `\ufffe`), "\uffff", `\uffff`)
}

func guess(text string) *configtree.Node {
	switch trimmed := strings.Trim(text, xmlSpace); {
	case trimmed == "true" || trimmed == "false":
		return configtree.NewScalar(configtree.Bool, trimmed)
	case strings.IndexAny(trimmed, "-0123456789") == 0 && json.Valid([]byte(trimmed)):
		return configtree.NewScalar(configtree.Number, trimmed)
	}
	return configtree.NewScalar(configtree.String, text)
}

func writeFreeXPath(b *strings.Builder, steps configtree.Path, prefix string) {
	b.WriteString("/" + prefix + freeTopName)
	for _, step := range steps {
		position, err := strconv.Atoi(step.Name)
		switch {
		case slices.ContainsFunc(step.Keys, func(key configtree.Key) bool { return key.Name != configtree.Self && !isIdentifier(key.Name) }):
			return
		case step.Keys != nil:
			b.WriteString("/" + prefix + freeItemName)
			writePredicates(b, step.Keys, prefix)
		case err == nil:
			b.WriteString("/" + prefix + freeItemName + "[" + strconv.Itoa(position+1) + "]")
		case isIdentifier(step.Name):
			b.WriteString("/" + prefix + step.Name)
		default:
			return
		}
	}
}
