package routing

import (
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	"golang.org/x/net/http/httpguts"
	"golang.org/x/text/encoding/charmap"

	"github.com/muster-fleet/muster/internal/limits"
)

// Request is what routing sees of an HTTP request. Nothing keeps its strings.
type Request struct {
	Method string
	// Path and Query are as they were sent, with their escapes.
	Path, Query string
	Header      Header
	// Body is the start of the body; see [Layout.ReadBody]. Cut means that there may be more.
	Body string
	Cut  bool
}

// Header looks up the fields of a request.
type Header interface {
	// Field returns the nth value of a name in any letter case, and whether there is one.
	Field(name string, n int) (string, bool)
}

type source uint8

const (
	inHeader source = iota
	inQuery
	inCookie
	inPath
	inForm
	inJSON
	inXML
)

var sourceNames = [...]string{"header", "query", "cookie", "path", "form", "json", "xml"}

// place is where a request may carry a code.
type place struct {
	source  source
	name    string
	segment int
	// elements and attribute are the parts of an XML name.
	elements  []string
	attribute string
}

func parsePlace(text string) (place, error) {
	kind, name, _ := strings.Cut(text, ":")
	index := slices.Index(sourceNames[:], strings.ToLower(strings.TrimSpace(kind)))
	p := place{source: source(index), name: strings.TrimSpace(name)}
	if index < 0 || p.name == "" {
		return p, fmt.Errorf("%.80q is not a place; write header:, query:, cookie:, path:, form:, json: or xml:, and then a name", text)
	}
	switch p.source {
	case inHeader, inCookie:
		if !httpguts.ValidHeaderFieldName(p.name) {
			return p, fmt.Errorf("%.80q cannot be the name of a %s", p.name, sourceNames[index])
		}
	case inPath:
		if p.segment, _ = strconv.Atoi(p.name); p.segment < 1 {
			return p, errors.New("path: takes the number of a segment, from 1: in /orders/17 the order is path:2")
		}
	case inJSON:
		if strings.ContainsAny(p.name, "@|#*?![{$") {
			return p, errors.New("json: takes keys and list indexes joined by dots, such as json:order.items.0.id")
		}
	case inXML:
		path, attribute, marked := strings.Cut(p.name, "@")
		p.elements, p.attribute = strings.FieldsFunc(path, func(r rune) bool { return r == '/' || r == '.' }), attribute
		if len(p.elements) == 0 || marked && attribute == "" || strings.ContainsAny(p.name, ":[*") {
			return p, errors.New("xml: takes element names without prefixes, such as xml:order/id or xml:order/@id")
		}
	}
	return p, limits.CheckText("a place", text, limits.PoolTextBytes)
}

// find returns the value at this place, or nothing.
func (p *place) find(r *Request) (value string) {
	switch p.source {
	case inHeader:
		value, _ = r.Header.Field(p.name, 0)
	case inQuery:
		value = findPair(r.Query, p.name, false)
	case inCookie:
		value = findCookie(r.Header, p.name)
	case inPath:
		value = findSegment(r.Path, p.segment)
	default:
		if p.searches(r) {
			value = p.findInBody(r)
		}
	}
	return strings.TrimSpace(value)
}

const (
	formType      = "application/x-www-form-urlencoded"
	multipartType = "multipart/form-data"
)

// searches reports whether a body that starts like this one is of the place's kind. JSON and XML
// are known by their first character, because clients label them carelessly.
func (p *place) searches(r *Request) bool {
	switch start := bodyStart(r.Body); p.source {
	case inJSON:
		return strings.HasPrefix(start, "{") || strings.HasPrefix(start, "[")
	case inXML:
		return strings.HasPrefix(start, "<")
	case inForm:
		return hasType(r, formType) || hasType(r, multipartType)
	default:
		return false
	}
}

func hasType(r *Request, mediaType string) bool {
	value, _ := r.Header.Field("Content-Type", 0)
	return len(value) >= len(mediaType) && strings.EqualFold(value[:len(mediaType)], mediaType)
}

func (p *place) findInBody(r *Request) string {
	switch {
	case p.source == inJSON:
		return findJSON(bodyStart(r.Body), p.name)
	case p.source == inXML:
		return p.findXML(bodyStart(r.Body))
	case hasType(r, formType):
		return findPair(r.Body, p.name, r.Cut)
	default:
		return findPart(r, p.name)
	}
}

func findPair(pairs, name string, cut bool) string {
	for pairs != "" {
		pair, rest, ended := strings.Cut(pairs, "&")
		if key, value, _ := strings.Cut(pair, "="); (ended || !cut) && unescape(key, url.QueryUnescape) == name {
			return unescape(value, url.QueryUnescape)
		}
		pairs = rest
	}
	return ""
}

// unescape leaves a broken escape as it is, which still routes the same way every time.
func unescape(text string, decode func(string) (string, error)) string {
	if strings.IndexByte(text, '%') < 0 && strings.IndexByte(text, '+') < 0 {
		return text
	}
	if plain, err := decode(text); err == nil {
		return plain
	}
	return text
}

func findCookie(header Header, name string) string {
	for n := 0; ; n++ {
		line, ok := header.Field("Cookie", n)
		if !ok {
			return ""
		}
		for cookie := range strings.SplitSeq(line, ";") {
			if key, value, _ := strings.Cut(cookie, "="); strings.TrimSpace(key) == name {
				return strings.Trim(value, `" `)
			}
		}
	}
}

func findSegment(path string, number int) string {
	for segment := range strings.SplitSeq(path, "/") {
		if number--; number < 0 {
			return unescape(segment, url.PathUnescape)
		}
	}
	return ""
}

func findJSON(body, path string) string {
	found := gjson.Get(body, path)
	switch {
	case found.Type == gjson.String:
		return found.Str
	case found.Type == gjson.Number && found.Index+len(found.Raw) < len(body):
		// As it is spelled, since a float would lose digits. One that ends the body was cut short.
		return found.Raw
	default:
		return ""
	}
}

// findXML returns the first element whose path ends in the place's, whatever the namespaces.
func (p *place) findXML(body string) string {
	decoder := xml.NewDecoder(strings.NewReader(body))
	// Names and codes are ASCII in practice, which every declared 8-bit encoding agrees on.
	decoder.CharsetReader = func(_ string, in io.Reader) (io.Reader, error) { return charmap.ISO8859_1.NewDecoder().Reader(in), nil }
	var open []string
	for len(open) <= limits.DocumentDepth {
		token, err := decoder.Token()
		if err != nil {
			break
		}
		switch token := token.(type) {
		case xml.EndElement:
			open = open[:len(open)-1]
		case xml.StartElement:
			open = append(open, token.Name.Local)
			if !slices.Equal(open[max(len(open)-len(p.elements), 0):], p.elements) {
				continue
			}
			if p.attribute == "" {
				var text string
				_ = decoder.DecodeElement(&text, &token) // An element that does not end leaves it empty.
				return text
			}
			if i := slices.IndexFunc(token.Attr, func(a xml.Attr) bool { return a.Name.Local == p.attribute }); i >= 0 {
				return token.Attr[i].Value
			}
		}
	}
	return ""
}

func findPart(r *Request, name string) string {
	contentType, _ := r.Header.Field("Content-Type", 0)
	_, parameters, _ := mime.ParseMediaType(contentType)
	parts := multipart.NewReader(strings.NewReader(r.Body), parameters["boundary"])
	for part, err := parts.NextPart(); err == nil; part, err = parts.NextPart() {
		if part.FormName() == name {
			if value, err := io.ReadAll(part); err == nil {
				return string(value)
			}
		}
	}
	return ""
}
