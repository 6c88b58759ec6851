// Package yamldoc reads YAML or JSON, as people save it, into a tree that
// remembers where each value stood and how it was spelled.
//
// It guesses less than YAML allows: only true and false are booleans, and 007,
// no and 2024-01-02 are strings. Duplicate keys, tags and a second document are
// errors.
package yamldoc

import (
	"bytes"
	"encoding/json"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Kind is the type of a Node.
type Kind uint8

// The kinds are those of JSON.
const (
	Null Kind = iota
	Bool
	Number
	String
	List
	Map
)

// String names the kind as an error message would: "a list".
func (k Kind) String() string {
	return [...]string{"empty", "true or false", "a number", "text", "a list", "a mapping"}[k]
}

// Node is one value. Aliases share nodes, so a tree must not be changed.
type Node struct {
	Kind Kind
	Pos  Pos
	// Text is a scalar as it was spelled, less its quotes and escapes.
	Text string
	// Items are the elements of a List.
	Items []*Node
	// Fields are the entries of a Map, in file order, with distinct keys.
	Fields []Field
}

// Field is one entry of a Map. Pos is that of its key.
type Field struct {
	Key   string
	Pos   Pos
	Value *Node
}

// Get returns the value of key, or nil if n is nil or has no such key.
func (n *Node) Get(key string) *Node {
	if n == nil {
		return nil
	}
	for _, f := range n.Fields {
		if f.Key == key {
			return f.Value
		}
	}
	return nil
}

// IsScalar reports whether n is a Bool, Number or String.
func (n *Node) IsScalar() bool { return n.Kind == Bool || n.Kind == Number || n.Kind == String }

// True reports whether n is the Bool true.
func (n *Node) True() bool { return n != nil && n.Kind == Bool && strings.EqualFold(n.Text, "true") }

// UnknownKeys returns an error, with a suggestion, for each key of n that is not in known.
func (n *Node) UnknownKeys(known ...string) Errors {
	var errs Errors
	for _, f := range n.Fields {
		if !slices.Contains(known, f.Key) && !errs.Full() {
			errs.Addf(f.Pos, "unknown key %q; %s", f.Key, Hint(f.Key, known))
		}
	}
	return errs
}

// JSON encodes n compactly, keys in file order. A number keeps its spelling if JSON allows it.
func (n *Node) JSON() []byte {
	var b bytes.Buffer
	strs := json.NewEncoder(&b)
	strs.SetEscapeHTML(false)
	n.writeJSON(&b, func(s string) {
		_ = strs.Encode(s)      // A string always encodes.
		b.Truncate(b.Len() - 1) // Encode ends with a newline.
	})
	return b.Bytes()
}

func (n *Node) writeJSON(b *bytes.Buffer, quote func(string)) {
	switch n.Kind {
	case Null:
		b.WriteString("null")
	case Bool:
		b.WriteString(strings.ToLower(n.Text))
	case Number:
		b.WriteString(jsonNumber(n.Text))
	case String:
		quote(n.Text)
	case List:
		b.WriteByte('[')
		for i, item := range n.Items {
			if i > 0 {
				b.WriteByte(',')
			}
			item.writeJSON(b, quote)
		}
		b.WriteByte(']')
	case Map:
		b.WriteByte('{')
		for i, f := range n.Fields {
			if i > 0 {
				b.WriteByte(',')
			}
			quote(f.Key)
			b.WriteByte(':')
			f.Value.writeJSON(b, quote)
		}
		b.WriteByte('}')
	}
}

// numberPattern is YAML 1.2's numbers less infinities and leading zeros, which
// readers take as octal, as decimal or as a name.
var numberPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^([-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?|0x[0-9a-fA-F]{1,16}|0o[0-7]{1,22})$`)
})

// IsNumber reports whether text, written without quotes, is a Number.
func IsNumber(text string) bool {
	return text != "" && strings.IndexByte("+-.0123456789", text[0]) >= 0 && numberPattern().MatchString(text)
}

// jsonNumber respells the numbers that YAML has and JSON lacks: +1, .5, 1., 0x1F, 0o17.
func jsonNumber(text string) string {
	if strings.HasPrefix(text, "0x") || strings.HasPrefix(text, "0o") {
		n, _ := new(big.Int).SetString(text, 0)
		return n.String()
	}
	text = strings.TrimPrefix(text, "+")
	whole, rest, dotted := strings.Cut(text, ".")
	if !dotted {
		return text
	}
	if whole == "" || whole == "-" {
		whole += "0"
	}
	if rest == "" || rest[0] > '9' {
		rest = "0" + rest
	}
	return whole + "." + rest
}
