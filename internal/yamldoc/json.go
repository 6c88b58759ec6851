package yamldoc

import (
	"encoding/json"
	"strconv"
	"strings"
)

// jsonReader walks text that is known to be valid JSON.
type jsonReader struct {
	text   string
	tokens *json.Decoder
	// pos is the position of text[offset].
	offset int
	pos    Pos
	err    error
}

func parseJSON(name, text string) (*Node, error) {
	r := jsonReader{text: text, tokens: json.NewDecoder(strings.NewReader(text)), pos: Pos{name, 1, 1}}
	r.tokens.UseNumber()
	n, err := r.value(0)
	if r.err != nil {
		return nil, r.err
	}
	return n, err
}

// hasLoneSurrogate reports whether decoding put replacement characters in a string that spelled fewer.
func hasLoneSurrogate(decoded, spelled string) bool {
	n := strings.Count(decoded, "\ufffd")
	return n > 0 && n > strings.Count(spelled, "\ufffd")+strings.Count(strings.ToLower(spelled), `\ufffd`)
}

// next returns the next token and where it starts.
func (r *jsonReader) next() (json.Token, Pos) {
	start := len(r.text) - len(strings.TrimLeft(r.text[r.tokens.InputOffset():], " \t\r\n,:"))
	r.pos, r.offset = r.pos.After(r.text[r.offset:start]), start
	token, _ := r.tokens.Token() // The text is valid.
	if s, ok := token.(string); ok && r.err == nil && hasLoneSurrogate(s, r.text[start:r.tokens.InputOffset()]) {
		r.err = r.pos.Errorf(`this string has half of a \u surrogate pair`)
	}
	return token, r.pos
}

func (r *jsonReader) value(depth int) (*Node, error) {
	token, pos := r.next()
	if err := checkDepth(pos, depth); err != nil {
		return nil, err
	}
	switch t := token.(type) {
	case bool:
		return &Node{Kind: Bool, Pos: pos, Text: strconv.FormatBool(t)}, nil
	case json.Number:
		return &Node{Kind: Number, Pos: pos, Text: t.String()}, nil
	case string:
		return &Node{Kind: String, Pos: pos, Text: t}, nil
	case json.Delim:
		defer r.next() // The closing bracket.
		if t == '[' {
			return r.list(pos, depth)
		}
		return r.object(pos, depth)
	}
	return &Node{Kind: Null, Pos: pos, Text: "null"}, nil
}

func (r *jsonReader) list(pos Pos, depth int) (*Node, error) {
	n := &Node{Kind: List, Pos: pos}
	for r.tokens.More() {
		item, err := r.value(depth + 1)
		if err != nil {
			return nil, err
		}
		n.Items = append(n.Items, item)
	}
	return n, nil
}

func (r *jsonReader) object(pos Pos, depth int) (*Node, error) {
	var set fieldSet
	for r.tokens.More() {
		token, keyPos := r.next()
		key, _ := token.(string)
		value, err := r.value(depth + 1)
		if err != nil {
			return nil, err
		}
		if err := set.add(Field{key, keyPos, value}); err != nil {
			return nil, err
		}
	}
	return &Node{Kind: Map, Pos: pos, Fields: set.fields}, nil
}
