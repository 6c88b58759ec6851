package yamldoc

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/muster-fleet/muster/internal/limits"
)

// nodeWeight is what a node counts toward limits.DocumentAliasBytes, beside its text.
const nodeWeight = 16

func parseYAML(name, text string) (*Node, error) {
	if strings.HasPrefix(strings.TrimSpace(text), "//") {
		return nil, Pos{name, 1, 1}.Errorf("JSON has no comments, and those of YAML start with #")
	}
	r := yamlReader{file: name, anchors: map[*yaml.Node]anchor{}}
	root := &Node{Pos: Pos{name, 1, 1}}
	for documents := yaml.NewDecoder(strings.NewReader(text)); ; {
		var doc yaml.Node
		if err := documents.Decode(&doc); errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			return nil, syntaxError(name, text, err)
		}
		n, err := r.value(doc.Content[0], 0)
		switch {
		case err != nil:
			return nil, err
		case n.Kind == Null: // A stray "---".
		case root.Kind != Null:
			return nil, n.Pos.Errorf("a second document starts here; a file holds only one, so remove the \"---\" above")
		default:
			root = n
		}
	}
}

// syntaxError restates the YAML library's error, naming the usual causes.
func syntaxError(name, text string, err error) error {
	var load *yaml.LoadError
	if !errors.As(err, &load) {
		return Pos{File: name}.Errorf("not valid YAML: %v", err)
	}
	pos, message := Pos{name, load.Mark.Line, max(load.Mark.Column, 1)}, load.Message
	if at := load.ContextMark.Line; load.ContextMsg != "" && at > 0 && at != pos.Line {
		message += fmt.Sprintf(" (%s on line %d)", load.ContextMsg, at)
	}
	var line string
	if lines := strings.Split(text, "\n"); pos.Line > 0 && pos.Line <= len(lines) {
		line = lines[pos.Line-1]
	}
	switch {
	case strings.HasPrefix(message, "unknown anchor"): // The library quotes it, and it may be a password.
		message = "this alias names no anchor; put quotes around a value that starts with *"
	case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
		message += "; indent with spaces, not tabs"
	case strings.HasPrefix(line, "```"):
		message += "; remove the Markdown fence"
	case strings.Contains(text, ":\u00a0"):
		pos = Pos{name, 1, 1}.After(text[:strings.Index(text, ":\u00a0")+1])
		message = "this is a no-break space; replace it with an ordinary one"
	case strings.Contains(line, "${{") && strings.Contains(load.ContextMsg, "flow"):
		message += `; inside [ ] or { }, put quotes around a value that holds ${{ }}`
	case strings.HasPrefix(message, "mapping values are not allowed"):
		message += `; check the indentation, and put quotes around a value that holds ": "`
	}
	return pos.Errorf("not valid YAML: %s", message)
}

// yamlReader converts the library's tree, in which aliases are still pointers.
type yamlReader struct {
	file    string
	anchors map[*yaml.Node]anchor
	// weight is the size of all that was read, with aliases expanded; aliased is their share.
	weight, aliased int
	deepest         int
}

type anchor struct {
	node           *Node
	weight, height int
}

func (r *yamlReader) pos(y *yaml.Node) Pos { return Pos{r.file, y.Line, y.Column} }

func (r *yamlReader) value(y *yaml.Node, depth int) (*Node, error) {
	if err := checkDepth(r.pos(y), depth); err != nil {
		return nil, err
	}
	if y.Kind == yaml.AliasNode {
		return r.alias(y, depth)
	}
	if y.Tag == "!" || y.Style&yaml.TaggedStyle != 0 && y.Tag != "!!str" {
		return nil, r.pos(y).Errorf("tags are not supported; put quotes around a value that starts with !")
	}
	weight, deepest := r.weight, r.deepest
	r.weight += nodeWeight + len(y.Value)
	r.deepest = depth
	n := &Node{Pos: r.pos(y)}
	var err error
	switch y.Kind {
	case yaml.SequenceNode:
		n.Kind = List
		n.Items, err = r.items(y, depth)
	case yaml.MappingNode:
		n.Kind = Map
		n.Fields, err = r.fields(y, depth)
	default:
		n.Kind, n.Text = scalarKind(y), y.Value
	}
	if y.Anchor != "" {
		r.anchors[y] = anchor{n, r.weight - weight, r.deepest - depth}
	}
	r.deepest = max(r.deepest, deepest)
	return n, err
}

func (r *yamlReader) alias(y *yaml.Node, depth int) (*Node, error) {
	a, ok := r.anchors[y.Alias]
	if !ok {
		return nil, r.pos(y).Errorf("the alias *%s is inside the value that it names", y.Value)
	}
	r.weight += a.weight
	r.deepest = max(r.deepest, depth+a.height)
	if r.aliased += a.weight; r.aliased > limits.DocumentAliasBytes {
		return nil, r.pos(y).Errorf("aliases expand to more than %d MiB", limits.DocumentAliasBytes>>20)
	}
	return a.node, checkDepth(r.pos(y), depth+a.height)
}

func scalarKind(y *yaml.Node) Kind {
	if y.Style != 0 {
		return String
	}
	switch y.Value {
	case "", "~", "null", "Null", "NULL":
		return Null
	case "true", "True", "TRUE", "false", "False", "FALSE":
		return Bool
	}
	if IsNumber(y.Value) {
		return Number
	}
	return String
}

func (r *yamlReader) items(y *yaml.Node, depth int) (items []*Node, err error) {
	items = make([]*Node, len(y.Content))
	for i, child := range y.Content {
		if items[i], err = r.value(child, depth+1); err != nil {
			return nil, err
		}
	}
	return items, nil
}

func (r *yamlReader) fields(y *yaml.Node, depth int) ([]Field, error) {
	pairs, err := r.items(y, depth)
	if err != nil {
		return nil, err
	}
	set := fieldSet{fields: make([]Field, 0, len(pairs)/2)}
	var merged []*Node
	for i := 0; i < len(pairs); i += 2 {
		key, value := pairs[i], pairs[i+1]
		isMerge := key.Text == "<<" && y.Content[i].Style == 0
		switch {
		case key.Kind == List || key.Kind == Map:
			return nil, key.Pos.Errorf("a key must be text, not %s; put quotes around a value that starts with {", key.Kind)
		case isMerge && value.Kind == List:
			merged = append(merged, value.Items...)
		case isMerge:
			merged = append(merged, value)
		default:
			if err := set.add(Field{key.Text, key.Pos, value}); err != nil {
				return nil, err
			}
		}
	}
	for _, source := range merged {
		if source.Kind != Map {
			return nil, source.Pos.Errorf("<< merges a mapping, not %s", source.Kind)
		}
		for _, f := range source.Fields {
			if _, overridden := set.find(f.Key); !overridden {
				_ = set.add(f) // Not a duplicate.
			}
		}
	}
	return set.fields, nil
}
