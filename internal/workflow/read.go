package workflow

import (
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/yamldoc"
)

// nodeBytes is what a value counts toward limits.WorkflowReadBytes, beside its text.
const nodeBytes = 16

// The readers in this file take nil for a key that is absent, and return a zero
// value for it. `what` names the value in errors.

// mapping reports whether n is a mapping, and checks its keys unless known is nil.
func (c *compiler) mapping(n *yamldoc.Node, what string, known []string) bool {
	switch {
	case n == nil:
		return false
	case n.Kind != yamldoc.Map && known == nil:
		c.errs.Addf(n.Pos, "%s must be a mapping of names to values, but it is %s", what, n.Kind)
	case n.Kind != yamldoc.Map:
		c.errs.Addf(n.Pos, "%s must be a mapping with keys such as %s, but it is %s", what, strings.Join(known[:min(len(known), 5)], ", "), n.Kind)
	case known != nil:
		c.errs.Add(n.UnknownKeys(known...)...)
	}
	return n.Kind == yamldoc.Map
}

// entries returns the fields of a mapping whose keys are the user's own.
func (c *compiler) entries(n *yamldoc.Node, what string) []yamldoc.Field {
	if n == nil || n.Kind == yamldoc.Null || !c.mapping(n, what, nil) {
		return nil
	}
	return n.Fields
}

// require returns the value of a key that must be there. A misspelling of it is reported only as that.
func (c *compiler) require(n *yamldoc.Node, what, key string) *yamldoc.Node {
	found := n.Get(key)
	if found == nil && !misspells(n, key) {
		c.errs.Addf(n.Pos, "%s needs %q", what, key)
	}
	return found
}

func misspells(n *yamldoc.Node, keys ...string) bool {
	for _, f := range n.Fields {
		if yamldoc.Suggest(f.Key, keys) != "" {
			return true
		}
	}
	return false
}

func (c *compiler) items(n *yamldoc.Node, what string) []*yamldoc.Node {
	if n == nil {
		return nil
	}
	if n.Kind != yamldoc.List {
		c.errs.Addf(n.Pos, "%s must be a list, but it is %s", what, n.Kind)
	}
	return n.Items
}

// isScalar reports whether n is present and has a spelling.
func (c *compiler) isScalar(n *yamldoc.Node, what string) bool {
	switch {
	case n == nil:
	case n.Kind == yamldoc.Null:
		c.errs.Addf(n.Pos, "%s has no value; for the text %q, put it in quotes", what, n.Text)
	case !n.IsScalar():
		c.errs.Addf(n.Pos, "%s must be a single value, but it is %s; put quotes around text that starts with [ or { or holds \": \"", what, n.Kind)
	case strings.ContainsRune(n.Text, 0):
		c.errs.Addf(n.Pos, "%s holds a NUL character, which no command can receive", what)
	default:
		c.read += nodeBytes + len(n.Text)
		return true
	}
	return false
}

// scalar returns n as it was spelled, with nothing substituted.
func (c *compiler) scalar(n *yamldoc.Node, what string) string {
	if !c.isScalar(n, what) {
		return ""
	}
	return n.Text
}

// description reads that of a workflow, parameter or step. It may be left blank.
func (c *compiler) description(of *yamldoc.Node) string {
	if n := of.Get("description"); n != nil && n.Kind != yamldoc.Null {
		return c.scalar(n, "description")
	}
	return ""
}

// name reads the name of a workflow, step or parameter.
func (c *compiler) name(n *yamldoc.Node, what string) string {
	if !c.isScalar(n, what) {
		return ""
	}
	if err := CheckName(n.Text); err != nil {
		c.errs.Addf(n.Pos, "%s: %v", what, err)
	}
	return n.Text
}

// CheckName refuses what cannot name a workflow or a step.
func CheckName(name string) error {
	if !isWord(name, "_-.") || name[0] == '-' || name[0] == '.' || len(name) > limits.WorkflowNameBytes {
		return fmt.Errorf("%.80q is not a valid name; use up to %d letters, digits, and _ - or . between them", name, limits.WorkflowNameBytes)
	}
	return nil
}

// isWord reports whether s is not empty and has only ASCII letters, digits and the extra characters.
func isWord(s, extra string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune(extra, r)
	})
}

// workflowName falls back on the name of the file.
func (c *compiler) workflowName(doc *document) string {
	if n := doc.root.Get("name"); n != nil {
		return c.name(n, "name")
	}
	if doc.source.Template != "" {
		return doc.source.Template
	}
	base := path.Base(doc.source.Name)
	if name := strings.TrimSuffix(base, path.Ext(base)); CheckName(name) == nil {
		return name
	}
	return "workflow"
}

func parseBool(text string) (on, ok bool) {
	text = strings.ToLower(strings.TrimSpace(text))
	return text == "true", text == "true" || text == "false"
}

func (c *compiler) flag(at place, n *yamldoc.Node, what string) bool {
	text, known := c.constant(at, n, what)
	on, ok := parseBool(text)
	if known && !ok {
		c.errs.Addf(n.Pos, "%s must be true or false, not %.40q", what, text)
	}
	return on
}

// duration reads a length of time of at least `least`. It is nil if absent, unknown or wrong.
func (c *compiler) duration(at place, n *yamldoc.Node, what string, least time.Duration) *durationpb.Duration {
	text, known := c.constant(at, n, what)
	if !known {
		return nil
	}
	d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
	switch {
	case err != nil:
		c.errs.Addf(n.Pos, "%s must be a duration with a unit (ms, s, m or h), such as 30s or 1h30m, not %.40q", what, text)
	case d < least || d > limits.WorkflowDuration:
		c.errs.Addf(n.Pos, "%s must be from %v to %vh, not %s", what, least, limits.WorkflowDuration.Hours(), text)
	default:
		return durationpb.New(d)
	}
	return nil
}

// number reads a whole number from least to most. It is least if absent, unknown or wrong.
func (c *compiler) number(at place, n *yamldoc.Node, what string, least, most uint32) uint32 {
	text, known := c.constant(at, n, what)
	number, ok := parseNumber(text, least, most)
	if known && !ok {
		c.errs.Addf(n.Pos, "%s must be a whole number from %d to %d, not %.40q", what, least, most, text)
	}
	return number
}

func parseNumber(text string, least, most uint32) (uint32, bool) {
	number, err := strconv.ParseUint(strings.TrimSpace(text), 10, 32)
	if err != nil || uint32(number) < least || uint32(number) > most {
		return least, false
	}
	return uint32(number), true
}
