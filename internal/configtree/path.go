package configtree

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Append is the step name for the place after a list's last item.
const Append = "-"

// Path leads from the root of a tree to one node. The empty path is the root.
//
// Its text is a JSON Pointer (RFC 6901) with selectors, such as
// /interfaces/interface[name=eth0]/mtu. In a name, ~0 stands for ~, ~1 for /
// and ~2 for [; the empty name is ~_. A selector's value may be quoted. The
// first and the last slash are optional.
type Path []Step

// Step selects a list's item by Keys if it has any. Otherwise Name is a member
// of a map, or in a list a position from 0 or Append.
type Step struct {
	Name string
	Keys []Key
}

// Key asks for a member with this text, whether it is a string or a number.
type Key struct{ Name, Value string }

var (
	escaper   = strings.NewReplacer("~", "~0", "/", "~1", "[", "~2")
	unescaper = strings.NewReplacer("~0", "~", "~1", "/", "~2", "[", "~_", "")
)

// ParsePath reads the text of a path.
func ParsePath(text string) (Path, error) {
	if !utf8.ValidString(text) {
		return nil, fmt.Errorf("path %q is not valid UTF-8", text)
	}
	var path Path
	for rest := strings.TrimPrefix(text, "/"); rest != ""; rest = strings.TrimPrefix(rest, "/") {
		end := strings.IndexAny(rest, "/[")
		if end < 0 {
			end = len(rest)
		}
		name := rest[:end]
		if strings.Contains(name, "~") {
			name = unescaper.Replace(name)
		}
		if end > 0 {
			path = append(path, Step{Name: name})
		}
		keys, after, err := parseKeys(rest[end:])
		switch {
		case err != nil:
			return nil, fmt.Errorf("path %q: %w (for a [ that is part of a name, write ~2)", text, err)
		case keys != nil:
			path = append(path, Step{Keys: keys})
		case end == 0:
			return nil, fmt.Errorf("path %q has two slashes in a row (for a / that is part of a name, write ~1)", text)
		}
		rest = after
	}
	return path, nil
}

// parseKeys reads the selectors, if any, with which text starts.
func parseKeys(text string) (keys []Key, rest string, err error) {
	for strings.HasPrefix(text, "[") {
		name, value, ok := strings.Cut(text[1:], "=")
		if !ok || name == "" || strings.ContainsAny(name, "[]/") {
			return nil, "", errors.New("select a list's item as in /users[name=ada], or by position as in /users/0")
		}
		if slices.ContainsFunc(keys, func(key Key) bool { return key.Name == name }) {
			return nil, "", fmt.Errorf("the key %q is given twice", name)
		}
		if value, text, ok = cutKeyValue(value); !ok {
			return nil, "", fmt.Errorf("the value of %q is not closed", name)
		}
		keys = append(keys, Key{name, value})
	}
	if text != "" && text[0] != '/' {
		return nil, "", errors.New("a / must follow the ]")
	}
	return keys, text, nil
}

func cutKeyValue(text string) (value, rest string, ok bool) {
	switch {
	case strings.HasPrefix(text, "'"):
		return strings.Cut(text[1:], "']")
	case strings.HasPrefix(text, `"`):
		quoted, err := strconv.QuotedPrefix(text)
		value, _ = strconv.Unquote(quoted)
		rest, ok = strings.CutPrefix(text[len(quoted):], "]")
		return value, rest, ok && err == nil && utf8.ValidString(value)
	}
	return strings.Cut(text, "]")
}

// String returns the text that ParsePath reads back as p.
func (p Path) String() string {
	if len(p) == 0 {
		return "/"
	}
	var b strings.Builder
	for i, step := range p {
		if step.Keys == nil || i == 0 || p[i-1].Keys != nil {
			b.WriteByte('/')
		}
		if step.Keys == nil && step.Name == "" {
			b.WriteString("~_")
		}
		b.WriteString(escaper.Replace(step.Name))
		for _, key := range step.Keys {
			value := key.Value
			if strings.ContainsAny(value, `]'"`) {
				value = strconv.Quote(value)
			}
			b.WriteString("[" + key.Name + "=" + value + "]")
		}
	}
	return b.String()
}

func positionStep(position int) Step { return Step{Name: strconv.Itoa(position)} }

// locate returns the child that step selects and its position, or nil and the
// position where it would go. It fails if the step makes no sense in n.
func (n *Node) locate(step Step) (int, *Node, error) {
	switch {
	case n.IsScalar():
		return 0, nil, fmt.Errorf("its parent is a %s, which has nothing under it", n.kind)
	case n.kind == Map && step.Keys != nil:
		return 0, nil, errors.New("its parent is a map, not a list")
	case n.kind == Map:
		position, child := n.children.search(step.Name)
		return position, child, nil
	case step.Keys != nil:
		return n.selectItem(step.Keys)
	case step.Name == Append:
		return n.Len(), nil, nil
	}
	position, err := strconv.Atoi(step.Name)
	if err != nil || position < 0 || strconv.Itoa(position) != step.Name {
		return 0, nil, errors.New("its parent is a list: give a position from 0, - to append, or [key=value]")
	}
	return position, n.children.at(position).node, nil
}
