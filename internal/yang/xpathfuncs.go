package yang

import (
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

// signature describes the functions of XPath 1.0 and of RFC 7950, section 10. A parameter is n if
// it must be nodes. A sole one that is left out is the context node.
func signature(name string) (kind resultKind, least int, parameters string, known bool) {
	switch name {
	case "current":
		return nodesKind, 0, "", true
	case "deref":
		return nodesKind, 1, "n", true
	case "string", "normalize-space":
		return stringKind, 0, "v", true
	case "local-name", "namespace-uri":
		return stringKind, 0, "n", true
	case "concat", "substring-before", "substring-after":
		return stringKind, 2, "vv", true
	case "substring":
		return stringKind, 2, "vvv", true
	case "translate":
		return stringKind, 3, "vvv", true
	case "position", "last":
		return numberKind, 0, "", true
	case "number", "string-length":
		return numberKind, 0, "v", true
	case "floor", "ceiling", "round":
		return numberKind, 1, "v", true
	case "count", "sum", "enum-value":
		return numberKind, 1, "n", true
	case "true", "false":
		return boolKind, 0, "", true
	case "boolean", "not":
		return boolKind, 1, "v", true
	case "starts-with", "contains", "re-match":
		return boolKind, 2, "vv", true
	case "derived-from", "derived-from-or-self", "bit-is-set":
		return boolKind, 2, "nv", true
	}
	return 0, 0, "", false
}

func (e evaluation) nodesFunction(t *term, args []result) []*instance {
	if t.op == "current" {
		return []*instance{e.current}
	}
	if !args[0].holds() {
		return nil
	}
	reference := args[0].nodes.all[0]
	if valueType := reference.schema.valueType; valueType != nil && valueType.path != nil {
		return e.targets(valueType, reference)
	}
	return nil
}

func (e evaluation) stringFunction(t *term, args []result) string {
	if t.op == "local-name" || t.op == "namespace-uri" {
		switch nodes := args[0].nodes.all; {
		case len(nodes) == 0 || nodes[0] == e.root:
			return ""
		case t.op == "local-name":
			return nodes[0].schema.name
		default:
			return nodes[0].schema.module.Namespace
		}
	}
	text := e.string(args[0])
	switch t.op {
	case "normalize-space":
		return strings.Join(strings.FieldsFunc(text, func(c rune) bool { return strings.ContainsRune(xmlSpace, c) }), " ")
	case "concat":
		parts := make([]string, len(args))
		for i, arg := range args {
			parts[i] = e.string(arg)
		}
		joined := strings.Join(parts, "")
		e.spend(len(joined) / 64)
		return joined
	case "substring-before":
		return text[:max(strings.Index(text, e.string(args[1])), 0)]
	case "substring-after":
		_, after, _ := strings.Cut(text, e.string(args[1]))
		return after
	case "substring":
		start, end, position := round(e.number(args[1])), math.Inf(1), 0.0
		if len(args) == 3 {
			end = start + round(e.number(args[2]))
		}
		return strings.Map(func(c rune) rune {
			if position++; position >= start && position < end {
				return c
			}
			return -1
		}, text)
	case "translate":
		from, to := []rune(e.string(args[1])), []rune(e.string(args[2]))
		e.spend(len(text) * len(from) / 64)
		return strings.Map(func(c rune) rune {
			switch i := slices.Index(from, c); {
			case i < 0:
				return c
			case i < len(to):
				return to[i]
			}
			return -1
		}, text)
	}
	return text
}

func round(number float64) float64 { return math.Floor(number + 0.5) }

func (e evaluation) numberFunction(t *term, args []result, f focus) float64 {
	switch t.op {
	case "position":
		return float64(f.position)
	case "last":
		return float64(f.size)
	case "count":
		return float64(len(args[0].nodes.all))
	case "string-length":
		return float64(utf8.RuneCountInString(e.string(args[0])))
	case "sum":
		sum := 0.0
		for _, i := range args[0].nodes.all {
			sum += e.number(stringResult(e.textOf(i)))
		}
		return sum
	case "enum-value":
		if args[0].holds() {
			if first := args[0].nodes.all[0]; e.builtinOf(first) == "enumeration" {
				return float64(e.typeOf(first.schema, first.value).names[first.value.Text()])
			}
		}
		return math.NaN()
	}
	return arithmetic(t.op, e.number(args[0]), e.number(args[len(args)-1]))
}

func arithmetic(op string, a, b float64) float64 {
	switch op {
	case "+":
		return a + b
	case "-":
		return a - b
	case "*":
		return a * b
	case "div":
		return a / b
	case "mod":
		return math.Mod(a, b)
	case opNegate:
		return -a
	case "floor":
		return math.Floor(a)
	case "ceiling":
		return math.Ceil(a)
	case "round":
		return round(a)
	}
	return a
}

func (e evaluation) boolFunction(t *term, args []result) bool {
	switch t.op {
	case "boolean":
		return args[0].holds()
	case "not":
		return !args[0].holds()
	case "starts-with":
		return strings.HasPrefix(e.string(args[0]), e.string(args[1]))
	case "contains":
		return strings.Contains(e.string(args[0]), e.string(args[1]))
	case "re-match":
		return t.pattern.MatchString(e.string(args[0]))
	case "bit-is-set":
		return args[0].holds() && e.builtinOf(args[0].nodes.all[0]) == "bits" && slices.Contains(strings.Fields(e.string(args[0])), e.string(args[1]))
	case "derived-from", "derived-from-or-self":
		base := literal{text: e.string(args[1]), module: e.source.moduleOf}.identity()
		return slices.ContainsFunc(args[0].nodes.all, func(i *instance) bool {
			if e.spend(1); e.builtinOf(i) != "identityref" {
				return false
			}
			id := e.textual(i.value.Text(), i.schema).identity()
			return id.derivesFrom(base) || id == base && t.op == "derived-from-or-self"
		})
	}
	return t.op == "true"
}

// builtinOf returns the built-in type of a leaf's value, and nothing for any other node.
func (d *document) builtinOf(i *instance) string {
	if i.schema.valueType == nil || i.value == nil {
		return ""
	}
	return d.typeOf(i.schema, i.value).builtin
}
