// Package apijson prints API messages as both HTTP and the command line show them: the standard
// JSON mapping with snake_case keys, every list present, and 64-bit numbers as numbers. Tokens and
// revisions stay below 2^53, so every JSON reader keeps them exact.
package apijson

import (
	"encoding/json"
	"strconv"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Marshal returns a message as compact JSON. A message that has a MarshalJSON method uses that.
func Marshal(message proto.Message) ([]byte, error) {
	var e encoder
	e.message(message.ProtoReflect())
	return e.out, e.err
}

// MarshalList returns messages as one JSON array.
func MarshalList[M proto.Message](messages []M) ([]byte, error) {
	e := encoder{out: []byte{'['}}
	for _, message := range messages {
		e.separate()
		e.message(message.ProtoReflect())
	}
	return append(e.out, ']'), e.err
}

type encoder struct {
	out []byte
	err error
}

func (e *encoder) message(m protoreflect.Message) {
	if custom, ok := m.Interface().(json.Marshaler); ok {
		e.write(custom.MarshalJSON())
		return
	}
	if m.Descriptor().ParentFile().Package() == "google.protobuf" {
		e.write(protojson.Marshal(m.Interface()))
		return
	}
	e.out = append(e.out, '{')
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); m.Has(field) || !field.HasPresence() {
			e.key(string(field.Name()))
			e.field(field, m.Get(field))
		}
	}
	e.out = append(e.out, '}')
}

func (e *encoder) field(field protoreflect.FieldDescriptor, value protoreflect.Value) {
	switch {
	case field.IsList():
		e.out = append(e.out, '[')
		for i := range value.List().Len() {
			e.separate()
			e.value(field, value.List().Get(i))
		}
		e.out = append(e.out, ']')
	case field.IsMap():
		// The standard encoder sorts the keys.
		entries := map[string]json.RawMessage{}
		for key, entry := range value.Map().Range {
			inner := encoder{err: e.err}
			inner.value(field.MapValue(), entry)
			entries[key.String()], e.err = inner.out, inner.err
		}
		e.write(json.Marshal(entries))
	default:
		e.value(field, value)
	}
}

func (e *encoder) value(field protoreflect.FieldDescriptor, value protoreflect.Value) {
	switch field.Kind() {
	case protoreflect.MessageKind:
		e.message(value.Message())
	case protoreflect.EnumKind:
		if known := field.Enum().Values().ByNumber(value.Enum()); known != nil {
			e.out = strconv.AppendQuote(e.out, string(known.Name()))
		} else {
			e.write(json.Marshal(value.Enum()))
		}
	case protoreflect.BytesKind:
		e.write(json.Marshal(append([]byte{}, value.Bytes()...)))
	default:
		e.write(json.Marshal(value.Interface()))
	}
}

func (e *encoder) key(name string) {
	e.separate()
	e.out = append(strconv.AppendQuote(e.out, name), ':')
}

func (e *encoder) separate() {
	if last := e.out[len(e.out)-1]; last != '{' && last != '[' {
		e.out = append(e.out, ',')
	}
}

func (e *encoder) write(data []byte, err error) {
	e.out = append(e.out, data...)
	if e.err == nil {
		e.err = err
	}
}
