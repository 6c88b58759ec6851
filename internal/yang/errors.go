package yang

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/configtree"
)

// The error tags of RFC 6241, appendix A.
const (
	badAttribute     = "bad-attribute"
	badElement       = "bad-element"
	dataMissing      = "data-missing"
	invalidValue     = "invalid-value"
	missingAttribute = "missing-attribute"
	missingElement   = "missing-element"
	operationFailed  = "operation-failed"
	resourceDenied   = "resource-denied"
	unknownAttribute = "unknown-attribute"
	unknownElement   = "unknown-element"
	unknownNamespace = "unknown-namespace"
)

// problem is what is wrong with some data, wherever that is.
type problem struct {
	tag, appTag, element, attribute string
	message                         string
}

func problemf(tag, format string, args ...any) *problem {
	return &problem{tag: tag, message: fmt.Sprintf(format, args...)}
}

func (p *problem) tagged(appTag string) *problem {
	p.appTag = appTag
	return p
}

// about names the element at fault.
func (p *problem) about(element string) *problem {
	_, p.element = configtree.SplitName(element, "")
	return p
}

// worded uses the message and the app-tag that a must, range, length or pattern gives, if any.
func (p *problem) worded(by *statement) *problem {
	if message := by.sub("error-message"); message != nil {
		p.message = oneLine(message.arg)
	}
	if appTag := by.sub("error-app-tag"); appTag != nil {
		p.appTag = appTag.arg
	}
	return p
}

func (p *problem) at(path configtree.Path) error {
	refusal := &api.Error{
		Code: api.Error_invalid, Message: path.String() + ": " + p.message, Paths: []string{path.String()},
		Violation: &api.Violation{Tag: p.tag, AppTag: p.appTag, Element: p.element, Attribute: p.attribute},
	}
	if p.tag == resourceDenied {
		refusal.Code = api.Error_too_large
	}
	return refusal
}

// quote shows a user's text in a message.
func quote(text string) string {
	const longest = 80
	if len(text) > longest {
		return strconv.Quote(strings.ToValidUTF8(text[:longest], "")) + "..."
	}
	return strconv.Quote(text)
}

// XPath returns the XPath for a path in a store, as errors and diffs give it, and the namespaces
// of the prefixes that it uses.
func (s *Schema) XPath(path string) (xpath string, prefixes map[string]string) {
	steps, err := configtree.ParsePath(path)
	if err != nil || len(steps) == 0 {
		return "/", nil
	}
	var b strings.Builder
	prefixes = map[string]string{}
	prefix := func(m *api.SchemaModule) string {
		name := m.Prefix
		if taken, ok := prefixes[name]; ok && taken != m.Namespace {
			name = m.Name
		}
		prefixes[name] = m.Namespace
		return name + ":"
	}
	if s.root.byMember[steps[0].Name] == nil {
		writeFreeXPath(&b, steps, prefix(Builtin()))
		return b.String(), prefixes
	}
	n := s.root
	for _, step := range steps {
		if next := n.byMember[step.Name]; next != nil {
			n = next
			b.WriteString("/" + prefix(n.module.SchemaModule) + n.name)
		} else if step.Keys == nil {
			break
		}
		writePredicates(&b, step.Keys, prefix(n.module.SchemaModule))
	}
	return b.String(), prefixes
}

func writePredicates(b *strings.Builder, keys []configtree.Key, prefix string) {
	for _, key := range keys {
		literal := "'" + key.Value + "'"
		switch single := strings.Contains(key.Value, "'"); {
		case single && strings.Contains(key.Value, `"`):
			literal = "concat('" + strings.ReplaceAll(key.Value, "'", `', "'", '`) + "')"
		case single:
			literal = `"` + key.Value + `"`
		}
		if key.Name != configtree.Self {
			key.Name = prefix + key.Name
		}
		b.WriteString("[" + key.Name + "=" + literal + "]")
	}
}
