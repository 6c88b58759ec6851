package configtree

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/muster-fleet/muster/internal/limits"
)

// ParseJSON reads one JSON value. Numbers keep their spelling. What could not
// come back as it went in is an error, with its line and column: a duplicate
// key, a string that is not Unicode, or nesting past limits.ConfigDepth.
func ParseJSON(data []byte) (*Node, error) {
	p := parser{data: data}
	if !json.Valid(data) {
		err := json.Unmarshal(data, new(json.RawMessage))
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			p.at = max(int(syntax.Offset)-1, 0)
		}
		return nil, p.errorf("not valid JSON: %v", err)
	}
	return p.value(0)
}

// parser walks JSON that is known to be valid.
type parser struct {
	data []byte
	at   int
}

func (p *parser) errorf(format string, args ...any) error {
	before := p.data[:p.at]
	line := before[bytes.LastIndexByte(before, '\n')+1:]
	return fmt.Errorf("line %d, column %d: %s", bytes.Count(before, []byte{'\n'})+1, utf8.RuneCount(line)+1, fmt.Sprintf(format, args...))
}

// peek moves past spaces and separators, and returns the next byte.
func (p *parser) peek() byte {
	for p.data[p.at] <= ' ' || p.data[p.at] == ',' || p.data[p.at] == ':' {
		p.at++
	}
	return p.data[p.at]
}

func (p *parser) value(depth int) (*Node, error) {
	first := p.peek()
	if depth > limits.ConfigDepth {
		return nil, p.errorf("nested more than %d levels deep", limits.ConfigDepth)
	}
	kind := Number
	switch first {
	case '{':
		return p.object(depth)
	case '[':
		return p.array(depth)
	case '"':
		text, err := p.string()
		return NewScalar(String, text), err
	case 't', 'f':
		kind = Bool
	case 'n':
		kind = Null
	}
	start := p.at
	for p.at < len(p.data) && p.data[p.at] > ' ' && p.data[p.at] != ',' && p.data[p.at] != ']' && p.data[p.at] != '}' {
		p.at++
	}
	return NewScalar(kind, string(p.data[start:p.at])), nil
}

func (p *parser) array(depth int) (*Node, error) {
	var entries []entry
	for p.at++; p.peek() != ']'; {
		item, err := p.value(depth + 1)
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry{node: item})
	}
	p.at++
	return &Node{kind: List, children: buildPages(entries)}, nil
}

func (p *parser) object(depth int) (*Node, error) {
	var entries []entry
	seen := map[string]struct{}{}
	for p.at++; p.peek() != '}'; {
		start := p.at
		key, err := p.string()
		if err != nil {
			return nil, err
		}
		if _, repeated := seen[key]; repeated {
			p.at = start
			return nil, p.errorf("duplicate key %q", key)
		}
		seen[key] = struct{}{}
		value, err := p.value(depth + 1)
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry{key, value})
	}
	p.at++
	return &Node{kind: Map, children: buildPages(sortEntries(entries))}, nil
}

func (p *parser) string() (text string, err error) {
	start, escaped := p.at, false
	for p.at++; p.data[p.at] != '"'; p.at++ {
		if p.data[p.at] != '\\' {
			continue
		}
		escaped = true
		if high := p.escapeAt(p.at); !utf16.IsSurrogate(high) {
			p.at++
		} else if utf16.DecodeRune(high, p.escapeAt(p.at+6)) != unicode.ReplacementChar {
			p.at += 11
		} else {
			return "", p.errorf(`half of a \u surrogate pair`)
		}
	}
	p.at++
	quoted := p.data[start:p.at]
	switch {
	case !utf8.Valid(quoted):
		p.at = start
		return "", p.errorf("this string is not UTF-8 text")
	case !escaped:
		return string(quoted[1 : len(quoted)-1]), nil
	}
	var decoded string
	err = json.Unmarshal(quoted, &decoded)
	return decoded, err
}

// escapeAt returns the code of the \u escape at an offset, or zero.
func (p *parser) escapeAt(offset int) rune {
	if !bytes.HasPrefix(p.data[offset:], []byte(`\u`)) {
		return 0
	}
	code, _ := strconv.ParseUint(string(p.data[offset+2:offset+6]), 16, 16)
	return rune(code)
}

// JSON returns n as compact JSON, with the members of maps in order.
func (n *Node) JSON() []byte { return n.appendJSON(make([]byte, 0, len(n.text)+8)) }

func (n *Node) appendJSON(b []byte) []byte {
	switch n.kind {
	case String:
		return appendQuoted(b, n.text)
	case Map:
		return closeJSON(n.children.appendJSON(append(b, '{'), true), '}')
	case List:
		return closeJSON(n.children.appendJSON(append(b, '['), false), ']')
	}
	return append(b, n.text...)
}

// appendJSON ends each entry with a comma.
func (p *page) appendJSON(b []byte, named bool) []byte {
	if p == nil {
		return b
	}
	for _, e := range p.entries {
		if named {
			b = append(appendQuoted(b, e.key), ':')
		}
		b = append(e.node.appendJSON(b), ',')
	}
	for _, child := range p.pages {
		b = child.appendJSON(b, named)
	}
	return b
}

func closeJSON(b []byte, bracket byte) []byte {
	return append(bytes.TrimSuffix(b, []byte{','}), bracket)
}

// appendQuoted escapes every control character, so the result is safe to show
// on a terminal, and nothing else that JSON allows.
func appendQuoted(b []byte, text string) []byte {
	b = append(b, '"')
	plain := 0
	for i, r := range text {
		if r >= ' ' && r != '"' && r != '\\' && (r < 0x7f || r > 0x9f) {
			continue
		}
		b, plain = append(b, text[plain:i]...), i+utf8.RuneLen(r)
		switch r {
		case '"', '\\':
			b = append(b, '\\', byte(r))
		case '\n':
			b = append(b, `\n`...)
		case '\t':
			b = append(b, `\t`...)
		default:
			b = fmt.Appendf(b, `\u%04x`, r)
		}
	}
	return append(append(b, text[plain:]...), '"')
}
