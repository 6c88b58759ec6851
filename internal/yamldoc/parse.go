package yamldoc

import (
	"encoding/json"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/muster-fleet/muster/internal/limits"
)

// ReadFile returns the file's bytes for Parse or Decode. It reads no more of an
// oversized file than they need to refuse it.
func ReadFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, limits.DocumentBytes+1))
}

// ReadText is ReadFile and Decode. Every error is an *Error.
func ReadText(path string) (string, error) {
	data, err := ReadFile(path)
	if err != nil {
		return "", &Error{Message: err.Error()}
	}
	return Decode(path, data)
}

// Parse reads one YAML or JSON document; an empty one is a Null node. name is
// what positions call the file. Every error is an *Error.
func Parse(name string, data []byte) (*Node, error) {
	text, err := Decode(name, data)
	if err != nil {
		return nil, err
	}
	// YAML is nearly a superset of JSON, but lacks surrogate pairs and long keys.
	if json.Valid([]byte(text)) {
		return parseJSON(name, text)
	}
	return parseYAML(name, text)
}

// Decode returns a file's text. It is UTF-8 unless a byte-order mark says UTF-16.
func Decode(name string, data []byte) (string, error) {
	if len(data) > limits.DocumentBytes {
		return "", Pos{File: name}.Errorf("the file is larger than %d MiB", limits.DocumentBytes>>20)
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return "", Pos{File: name}.Errorf("%v; save the file as UTF-8", err)
	}
	text := string(data)
	for i, r := range text {
		if r == 0 || r == utf8.RuneError && !utf8.ValidString(text[i:min(i+3, len(text))]) {
			return "", Pos{name, 1, 1}.After(text[:i]).Errorf("byte 0x%02X is not UTF-8 text; save the file as UTF-8", text[i])
		}
	}
	return text, nil
}

// fieldSet builds the fields of a Map.
type fieldSet struct {
	fields []Field
	// index exists once the map is too large to search.
	index map[string]int
}

func (s *fieldSet) find(key string) (Field, bool) {
	if s.index != nil {
		i, ok := s.index[key]
		return s.fields[i], ok
	}
	for _, f := range s.fields {
		if f.Key == key {
			return f, true
		}
	}
	return Field{}, false
}

func (s *fieldSet) add(f Field) error {
	if first, ok := s.find(f.Key); ok {
		return f.Pos.Errorf("duplicate key %q; it is already on line %d", f.Key, first.Pos.Line)
	}
	s.fields = append(s.fields, f)
	if s.index == nil && len(s.fields) > 16 {
		s.index = make(map[string]int)
	}
	for i := len(s.index); s.index != nil && i < len(s.fields); i++ {
		s.index[s.fields[i].Key] = i
	}
	return nil
}

func checkDepth(pos Pos, depth int) error {
	if depth > limits.DocumentDepth {
		return pos.Errorf("nested more than %d levels deep", limits.DocumentDepth)
	}
	return nil
}
