package yang

import (
	"cmp"
	"encoding/base64"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/muster-fleet/muster/internal/configtree"
)

// literal is a value as somebody wrote it.
type literal struct {
	text string
	// json is set for a value in JSON, which has a kind. Unless exact is too, a number or a boolean
	// may stand for a string, as YAML and the command line do not quote those.
	json, exact bool
	kind        configtree.Kind
	// inModule allows the hexadecimal and octal numbers of a default.
	inModule bool
	// module resolves the prefix of an identity, which may be empty.
	module func(prefix string) *module
}

// literalOf returns a JSON value as one for a leaf; false if it is a map or a list.
func (s *Schema) literalOf(value *configtree.Node, n *node) (literal, bool) {
	if value.Kind() == configtree.List && value.Len() == 1 && slices.Collect(value.Items())[0].Kind() == configtree.Null {
		return literal{json: true, kind: configtree.Null}, true
	}
	v := s.textual(value.Text(), n)
	if v.json, v.kind = true, value.Kind(); v.kind == configtree.Null {
		v.text = ""
	}
	return v, value.IsScalar()
}

// textual returns text that has no kind, and spells identities as JSON does.
func (s *Schema) textual(text string, n *node) literal {
	return literal{text: text, module: func(name string) *module { return s.modules[cmp.Or(name, n.module.Name)] }}
}

// jsonKind is the kind of a built-in type's values in RFC 7951.
func jsonKind(builtin string) configtree.Kind {
	switch builtin {
	case "int8", "int16", "int32", "uint8", "uint16", "uint32":
		return configtree.Number
	case "boolean":
		return configtree.Bool
	case "empty":
		return configtree.Null
	}
	return configtree.String
}

// parse returns a value in its canonical form.
func (t *valueType) parse(v literal) (*configtree.Node, *problem) {
	value, _, problem := t.match(v)
	return value, problem
}

// match is parse, and also returns the built-in type that took the value.
func (t *valueType) match(v literal) (*configtree.Node, *valueType, *problem) {
	switch t.builtin {
	case "leafref":
		return t.members[0].match(v)
	case "union":
		return t.matchMember(v)
	}
	kind := jsonKind(t.builtin)
	if v.json && v.kind != kind && (v.exact || kind != configtree.String || v.kind == configtree.Null) {
		return nil, nil, problemf(invalidValue, "a value of type %s is %s in JSON, not a %s", t.name, describeKind(kind), v.kind)
	}
	if t.builtin != "string" && !v.json {
		v.text = strings.Trim(v.text, xmlSpace)
	}
	text, problem := t.canonicalText(v)
	switch {
	case problem != nil:
		return nil, nil, problem
	case kind == configtree.Null:
		return configtree.NewList(configtree.NewScalar(kind, "null")), t, nil
	}
	return configtree.NewScalar(kind, text), t, nil
}

func describeKind(kind configtree.Kind) string {
	if kind == configtree.Null {
		return "[null]"
	}
	return "a " + kind.String()
}

func (t *valueType) matchMember(v literal) (*configtree.Node, *valueType, *problem) {
	exact := v
	exact.exact = true
	tries := []literal{exact, v}
	if v.exact || !v.json || v.kind == configtree.String {
		tries = tries[:1]
	}
	for _, try := range tries {
		for _, member := range t.members {
			if value, matched, problem := member.match(try); problem == nil {
				return value, matched, nil
			}
		}
	}
	names := make([]string, len(t.members))
	for i, member := range t.members {
		names[i] = member.name
	}
	return nil, nil, problemf(invalidValue, "%s is not a valid %s", quote(v.text), strings.Join(names, " or "))
}

func (t *valueType) canonicalText(v literal) (string, *problem) {
	switch t.builtin {
	case "string":
		return t.checkString(v.text)
	case "boolean":
		if v.text != "true" && v.text != "false" {
			return "", problemf(invalidValue, "%s is not true or false", quote(v.text))
		}
	case "empty":
		if v.text != "" || v.inModule {
			return "", problemf(invalidValue, "a leaf of type empty has no value")
		}
	case "enumeration":
		if !t.offered[v.text] {
			return "", t.notListed(v.text)
		}
	case "bits":
		return t.checkBits(v.text)
	case "binary":
		data, err := base64.StdEncoding.DecodeString(v.text)
		if err != nil {
			return "", problemf(invalidValue, "%s is not base64", quote(v.text))
		}
		return base64.StdEncoding.EncodeToString(data), t.checkLength(len(data))
	case "identityref":
		return t.checkIdentity(v)
	default:
		return t.checkNumber(v)
	}
	return v.text, nil
}

func (t *valueType) notListed(text string) *problem {
	const shown = 12
	listed := strings.Join(t.listed[:min(len(t.listed), shown)], ", ")
	if len(t.listed) > shown {
		listed += ", ..."
	}
	return problemf(invalidValue, "%s is not one of %s", quote(text), listed)
}

func (t *valueType) checkLength(length int) *problem {
	if n := (number{size: uint64(length)}); !t.within(n, n) {
		return problemf(invalidValue, "the length must be %s, not %d", t.bounded.arg, length).worded(t.bounded)
	}
	return nil
}

func (t *valueType) checkString(text string) (string, *problem) {
	if !isXMLText(text) {
		return "", problemf(invalidValue, "%s has a control character, which YANG does not allow", quote(text))
	}
	if problem := t.checkLength(utf8.RuneCountInString(text)); problem != nil {
		return "", problem
	}
	for _, p := range t.patterns {
		if p.MatchString(text) != p.invert {
			continue
		}
		verb := "must"
		if p.invert {
			verb = "must not"
		}
		return "", problemf(invalidValue, "%s is not a valid %s: it %s match %s", quote(text), t.name, verb, quote(p.defined.arg)).worded(p.defined)
	}
	if t.canonical != nil {
		return t.canonical(text), nil
	}
	return text, nil
}

func (t *valueType) checkBits(text string) (string, *problem) {
	bits := strings.Fields(text)
	slices.SortFunc(bits, func(a, b string) int { return cmp.Compare(t.names[a], t.names[b]) })
	for i, bit := range bits {
		if !t.offered[bit] {
			return "", t.notListed(bit)
		}
		if i > 0 && bits[i-1] == bit {
			return "", problemf(invalidValue, "the bit %s is given twice", bit)
		}
	}
	return strings.Join(bits, " "), nil
}

func (v literal) identity() *identity {
	prefix, name := configtree.SplitName(v.text, "")
	if m := v.module(prefix); m != nil {
		return m.identities[name]
	}
	return nil
}

func (t *valueType) checkIdentity(v literal) (string, *problem) {
	id := v.identity()
	for _, base := range t.bases {
		if id == nil || !id.derivesFrom(base) {
			return "", problemf(invalidValue, "%s is not an identity that derives from %s; name its module too, which the store must have",
				quote(v.text), base.name)
		}
	}
	return id.name, nil
}

func (t *valueType) checkNumber(v literal) (string, *problem) {
	n, ok := parseNumber(v.text, t.digits)
	if digits, negative := strings.CutPrefix(v.text, "-"); v.inModule && t.digits == 0 && len(digits) > 1 && digits[0] == '0' {
		size, err := strconv.ParseUint(digits, 0, 64)
		n, ok = number{negative && size > 0, size}, err == nil
	}
	switch {
	case ok && t.within(n, n):
		return n.format(t.digits), nil
	case ok && t.bounded != nil:
		return "", problemf(invalidValue, "%s is outside the range %s", n.format(t.digits), t.bounded.arg).worded(t.bounded)
	case t.digits > 0:
		return "", problemf(invalidValue, "%s is not a decimal64 with %d fraction digits", quote(v.text), t.digits)
	}
	return "", problemf(invalidValue, "%s is not a whole number of type %s", quote(v.text), t.builtin)
}

// parseNumber reads a decimal number, scaled by the digits of fraction that it may have.
func parseNumber(text string, digits int) (number, bool) {
	text, negative := strings.CutPrefix(text, "-")
	if !negative {
		text = strings.TrimPrefix(text, "+")
	}
	whole, fraction, pointed := strings.Cut(text, ".")
	if whole == "" || pointed && (fraction == "" || digits == 0) {
		return number{}, false
	}
	if fraction = strings.TrimRight(fraction, "0"); len(fraction) > digits {
		return number{}, false
	}
	size, err := strconv.ParseUint(whole+fraction+strings.Repeat("0", digits-len(fraction)), 10, 64)
	return number{negative && size > 0, size}, err == nil
}

func (a number) format(digits int) string {
	text := strconv.FormatUint(a.size, 10)
	if digits > 0 {
		text = strings.Repeat("0", max(digits+1-len(text), 0)) + text
		point := len(text) - digits
		text = text[:point] + "." + cmp.Or(strings.TrimRight(text[point:], "0"), "0")
	}
	if a.negative {
		return "-" + text
	}
	return text
}

// canonicalForm returns what gives the form that RFC 6991 lays down, in prose, for a typedef.
func canonicalForm(module, typedef string) func(string) string {
	switch module + ":" + typedef {
	case "ietf-inet-types:ipv6-address":
		return func(text string) string {
			if address, err := netip.ParseAddr(text); err == nil {
				return address.String()
			}
			return text
		}
	case "ietf-inet-types:ipv4-prefix", "ietf-inet-types:ipv6-prefix":
		return func(text string) string {
			if prefix, err := netip.ParsePrefix(text); err == nil {
				return prefix.Masked().String()
			}
			return text
		}
	case "ietf-inet-types:domain-name", "ietf-yang-types:phys-address", "ietf-yang-types:mac-address",
		"ietf-yang-types:hex-string", "ietf-yang-types:uuid":
		return strings.ToLower
	}
	return nil
}
