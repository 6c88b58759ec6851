package poolcmd

import (
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/routing"
	"github.com/muster-fleet/muster/internal/yamldoc"
)

func readFile(path string) (*api.PoolSpec, error) {
	if path == "-" {
		path = "/dev/stdin"
	}
	data, err := yamldoc.ReadFile(path)
	if err != nil {
		return nil, &yamldoc.Error{Message: err.Error()}
	}
	return parseFile(path, data)
}

// parseFile reads a pool file. Each mistake comes with its position.
func parseFile(name string, data []byte) (*api.PoolSpec, error) {
	document, err := yamldoc.Parse(name, data)
	if err != nil {
		return nil, err
	}
	var r reader
	spec := r.spec(document)
	if len(r.mistakes) == 0 {
		for _, fault := range routing.Prepare(spec) {
			r.mistakes.Addf(locate(document, fault.Path), "%s", fault.Message)
		}
	}
	return spec, r.mistakes.Err()
}

// locate follows a fault's path as far as the file has it.
func locate(n *yamldoc.Node, path string) yamldoc.Pos {
	for step := range strings.SplitSeq(path, ".") {
		next := n.Get(step)
		if index, err := strconv.Atoi(step); err == nil && index < len(items(n)) {
			next = items(n)[index]
		}
		if next == nil {
			break
		}
		n = next
	}
	return n.Pos
}

// items takes one value for a list of one.
func items(n *yamldoc.Node) []*yamldoc.Node {
	switch {
	case absent(n):
		return nil
	case n.Kind == yamldoc.List:
		return n.Items
	default:
		return []*yamldoc.Node{n}
	}
}

func absent(n *yamldoc.Node) bool { return n == nil || n.Kind == yamldoc.Null }

type reader struct{ mistakes yamldoc.Errors }

func (r *reader) spec(n *yamldoc.Node) *api.PoolSpec {
	r.mapping(n, "a pool file", "name", "workers", "selector", "port", "port_label", "codes", "initial", "health", "on_failure", "pin_idle", "max_pins")
	spec := &api.PoolSpec{
		Name: r.text(n, "name"), Selector: r.text(n, "selector"), Port: r.count(n, "port"), PortLabel: r.text(n, "port_label"),
		OnFailure: api.PoolSpec_OnFailure(r.choice(n, "on_failure", "failover", "strict")),
		PinIdle:   r.duration(n, "pin_idle"), MaxPins: r.count(n, "max_pins"),
	}
	if limit := n.Get("max_pins"); !absent(limit) && limit.Text == "0" {
		r.mistakes.Addf(limit.Pos, "max_pins must be at least 1; without pins no code could fail over or move")
	}
	for _, w := range items(n.Get("workers")) {
		r.mapping(w, "a worker", "number", "address", "host")
		r.require(w, "a worker", "number", "address")
		spec.Workers = append(spec.Workers, &api.WorkerSpec{Number: r.count(w, "number"), Address: r.text(w, "address"), Host: r.text(w, "host")})
	}
	for _, code := range items(n.Get("codes")) {
		spec.Codes = append(spec.Codes, r.code(code))
	}
	for _, initial := range items(n.Get("initial")) {
		r.mapping(initial, "initial", "path", "method")
		r.require(initial, "initial", "path")
		spec.Initial = append(spec.Initial, &api.InitialRequest{Path: r.text(initial, "path"), Method: r.text(initial, "method")})
	}
	if health := n.Get("health"); !absent(health) {
		r.mapping(health, "health", "path", "interval", "timeout")
		spec.Health = &api.HealthCheck{Path: r.text(health, "path"), Interval: r.duration(health, "interval"), Timeout: r.duration(health, "timeout")}
	}
	return spec
}

func (r *reader) code(n *yamldoc.Node) *api.PoolCode {
	r.mapping(n, "a code", "name", "from", "issuer", "number", "format", "match")
	r.require(n, "a code", "name", "from", "issuer")
	code := &api.PoolCode{
		Name: r.text(n, "name"), Match: r.text(n, "match"),
		Issuer: api.PoolCode_Issuer(r.choice(n, "issuer", "external", "worker")), Format: api.PoolCode_Format(r.choice(n, "format", "decimal", "hex")),
	}
	for _, place := range items(n.Get("from")) {
		if !place.IsScalar() {
			r.mistakes.Addf(place.Pos, `a place is text in quotes, such as "header:X-Txn", not %s`, place.Kind)
		}
		code.From = append(code.From, strings.TrimSpace(place.Text))
	}
	if number := n.Get("number"); !absent(number) {
		r.mapping(number, "number", "last_digits", "first_digits", "bits")
		code.Number = &api.CodeNumber{LastDigits: r.count(number, "last_digits"), FirstDigits: r.count(number, "first_digits")}
		if bits := number.Get("bits"); !absent(bits) {
			r.mapping(bits, "bits", "offset", "width")
			r.require(bits, "bits", "width")
			code.Number.Bits = &api.CodeBits{Offset: r.count(bits, "offset"), Width: r.count(bits, "width")}
		}
	}
	return code
}

func (r *reader) mapping(n *yamldoc.Node, what string, keys ...string) {
	if n.Kind != yamldoc.Map {
		r.mistakes.Addf(n.Pos, "%s is a mapping with the keys %s; this is %s", what, strings.Join(keys, ", "), n.Kind)
	}
	r.mistakes.Add(n.UnknownKeys(keys...)...)
}

func (r *reader) require(n *yamldoc.Node, what string, keys ...string) {
	for _, key := range keys {
		if n.Kind == yamldoc.Map && absent(n.Get(key)) {
			r.mistakes.Addf(n.Pos, "%s needs the key %q", what, key)
		}
	}
}

// scalar calls use with the value of a key, if it has one, and records the mistake that it returns.
func (r *reader) scalar(in *yamldoc.Node, key string, use func(text string) (wanted string)) {
	switch n := in.Get(key); {
	case absent(n):
	case !n.IsScalar():
		r.mistakes.Addf(n.Pos, "%s takes one value, not %s", key, n.Kind)
	default:
		if wanted := use(strings.TrimSpace(n.Text)); wanted != "" {
			r.mistakes.Addf(n.Pos, "%s is %s, not %.80q", key, wanted, n.Text)
		}
	}
}

func (r *reader) text(in *yamldoc.Node, key string) (value string) {
	r.scalar(in, key, func(text string) string { value = text; return "" })
	return value
}

func (r *reader) count(in *yamldoc.Node, key string) (value uint32) {
	r.scalar(in, key, func(text string) string {
		number, err := strconv.ParseUint(text, 10, 32)
		if value = uint32(number); err != nil {
			return "a whole number from 0 to 4294967295"
		}
		return ""
	})
	return value
}

func (r *reader) duration(in *yamldoc.Node, key string) (value *durationpb.Duration) {
	r.scalar(in, key, func(text string) string {
		d, err := time.ParseDuration(strings.ReplaceAll(text, " ", ""))
		if value = durationpb.New(d); err != nil {
			return "a time with its unit, such as 500ms, 30s, 30m or 2h"
		}
		return ""
	})
	return value
}

// choice returns the index of a key's value among the choices; the first is the default.
func (r *reader) choice(in *yamldoc.Node, key string, choices ...string) (index int32) {
	r.scalar(in, key, func(text string) string {
		for i, choice := range choices {
			if strings.EqualFold(text, choice) {
				index = int32(i)
				return ""
			}
		}
		return strings.Join(choices, " or ")
	})
	return index
}
