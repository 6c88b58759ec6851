package yang

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/muster-fleet/muster/internal/limits"
)

// pattern compiles a regular expression of XML Schema that is in a statement.
func (c *compiler) pattern(s *statement, text string) *regexp.Regexp {
	if compiled := c.patterns[text]; compiled != nil {
		return compiled
	}
	translated, err := translatePattern(text)
	var parsed *syntax.Regexp
	if err == nil {
		parsed, err = syntax.Parse(translated, syntax.Perl)
	}
	if failure, ok := errors.AsType[*syntax.Error](err); ok {
		err = errors.New(failure.Code.String())
	}
	if err != nil {
		s.refuse(fmt.Sprintf("the pattern %s (%v)", quote(text), err))
	}
	if c.patternSize += patternSize(parsed) + len(translated)/16; c.patternSize > limits.SchemaPatternSize {
		s.fail("the patterns expand to more than %d steps, which is the limit", limits.SchemaPatternSize)
	}
	c.patterns[text] = regexp.MustCompile(translated)
	return c.patterns[text]
}

func patternSize(parsed *syntax.Regexp) int {
	size := 1 + len(parsed.Rune)/16
	for _, sub := range parsed.Sub {
		size += patternSize(sub)
	}
	return size * max(parsed.Min, parsed.Max, 1)
}

// translatePattern turns XML Schema's dialect into Go's. There a pattern matches the whole text, ^
// and $ are ordinary, \d and \w know Unicode, and one class can be taken from another.
func translatePattern(text string) (string, error) {
	if len(text) > limits.SchemaExpressionBytes {
		return "", fmt.Errorf("it is longer than %d bytes", limits.SchemaExpressionBytes)
	}
	r := patternReader{rest: text}
	var out strings.Builder
	depth := 0
	for r.rest != "" && r.err == nil {
		switch c := r.next(); c {
		case '[':
			out.WriteString(r.class().String())
		case '\\':
			out.WriteString(r.escape().String())
		case '.':
			out.WriteString(`[^\n\r]`)
		case '^', '$':
			out.WriteString(`\` + string(c))
		case '(':
			depth++
			if out.WriteString("(?:"); strings.HasPrefix(r.rest, "?") {
				r.err = errors.New("XML Schema has no (? groups")
			}
		case ')':
			if out.WriteRune(c); depth == 0 {
				r.err = errors.New("a ) closes nothing")
			}
			depth--
		default:
			out.WriteRune(c)
		}
		if out.Len() > limits.SchemaPatternSize {
			r.err = errors.New("it has too many Unicode classes")
		}
	}
	return `\A(?:` + out.String() + `)\z`, r.err
}

type patternReader struct {
	rest string
	err  error
}

func (r *patternReader) next() rune {
	c, width := utf8.DecodeRuneInString(r.rest)
	if r.rest = r.rest[width:]; width == 0 {
		r.err = errors.New("it ends too soon")
	}
	return c
}

func (r *patternReader) take(prefix string) (found bool) {
	r.rest, found = strings.CutPrefix(r.rest, prefix)
	return found
}

// class reads what follows a [.
func (r *patternReader) class() runeSet {
	var set, excluded runeSet
	negated := r.take("^")
	for r.err == nil && (set == nil || !r.take("]")) {
		if set != nil && r.take("-[") {
			if excluded = r.class(); !r.take("]") {
				r.err = errors.New("a class goes on after a subtraction")
			}
			break
		}
		item := r.classItem()
		if item.single() && !strings.HasPrefix(r.rest, "-]") && !strings.HasPrefix(r.rest, "-[") && r.take("-") {
			high := r.classItem()
			if !high.single() || high[0].low < item[0].low {
				r.err = errors.New("a range in a class is not valid")
				break
			}
			item[0].high = high[0].low
		}
		set = append(set, item...)
	}
	if !negated {
		set = set.inverse()
	}
	return append(set, excluded...).inverse()
}

func (r *patternReader) classItem() runeSet {
	c := r.next()
	if c == '\\' {
		return r.escape()
	}
	return runeSet{{c, c}}
}

// escape reads what follows a backslash.
func (r *patternReader) escape() runeSet {
	var set runeSet
	c := r.next()
	switch unicode.ToLower(c) {
	case 'd':
		set = setOf(unicode.Nd)
	case 's':
		set = runeSet{{'\t', '\n'}, {'\r', '\r'}, {' ', ' '}}
	case 'w':
		// XML Schema leaves out the underscore, but the validators that modules are written for do not.
		set = append(setOf(unicode.L, unicode.M, unicode.N, unicode.S), runeRange{'_', '_'})
	case 'i':
		set = append(setOf(unicode.L), runeRange{'_', '_'}, runeRange{':', ':'})
	case 'c':
		set = append(setOf(unicode.L, unicode.M, unicode.Nd), runeRange{'_', '_'}, runeRange{':', ':'}, runeRange{'-', '.'})
	case 'p':
		set = r.property()
	default:
		if i := strings.IndexRune("nrt", c); i >= 0 {
			c = rune("\n\r\t"[i])
		} else if unicode.IsLetter(c) || unicode.IsDigit(c) {
			r.err = fmt.Errorf(`XML Schema has no \%c`, c)
		}
		return runeSet{{c, c}}
	}
	if unicode.IsUpper(c) {
		return set.inverse()
	}
	return set
}

func (r *patternReader) property() runeSet {
	name, rest, closed := strings.Cut(strings.TrimPrefix(r.rest, "{"), "}")
	r.rest = rest
	switch table := unicode.Categories[name]; {
	case closed && table != nil:
		return setOf(table)
	case name == "IsBasicLatin":
		return runeSet{{0, unicode.MaxASCII}}
	case name == "IsLatin-1Supplement":
		return runeSet{{unicode.MaxASCII + 1, unicode.MaxLatin1}}
	}
	r.err = fmt.Errorf("the class %s is not known", quote(name))
	return nil
}

type runeRange struct{ low, high rune }

// runeSet is ranges in any order, which may overlap.
type runeSet []runeRange

func setOf(tables ...*unicode.RangeTable) (set runeSet) {
	add := func(low, high, stride rune) {
		if stride == 1 {
			set = append(set, runeRange{low, high})
			return
		}
		for c := low; c <= high; c += stride {
			set = append(set, runeRange{c, c})
		}
	}
	for _, table := range tables {
		for _, r := range table.R16 {
			add(rune(r.Lo), rune(r.Hi), rune(r.Stride))
		}
		for _, r := range table.R32 {
			add(rune(r.Lo), rune(r.Hi), rune(r.Stride))
		}
	}
	return set
}

func (s runeSet) single() bool { return len(s) == 1 && s[0].low == s[0].high }

func (s runeSet) inverse() (gaps runeSet) {
	slices.SortFunc(s, func(a, b runeRange) int { return int(a.low - b.low) })
	next := rune(0)
	for _, r := range append(s, runeRange{unicode.MaxRune + 1, unicode.MaxRune + 1}) {
		if r.low > next {
			gaps = append(gaps, runeRange{next, r.low - 1})
		}
		next = max(next, r.high+1)
	}
	return gaps
}

// String returns the set as a class in Go's dialect.
func (s runeSet) String() string {
	if len(s) == 0 {
		return `[^\s\S]`
	}
	class := []byte{'['}
	for _, r := range s {
		class = fmt.Appendf(class, `\x{%x}-\x{%x}`, r.low, r.high)
	}
	return string(class) + "]"
}
