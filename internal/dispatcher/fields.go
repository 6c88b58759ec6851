package dispatcher

import (
	"strconv"
	"strings"
	"unsafe"

	"github.com/muster-fleet/muster/internal/routing/router"
)

// class is what a proxy must do with a field.
type class uint8

const (
	endToEnd class = iota
	// dropped is for the hop-by-hop fields, and Muster's own.
	dropped
	connection
	contentLength
	transferEncoding
	upgrade
	te
	host
	expect
	// The rest say where a request came from, and count only from a trusted proxy.
	forwardedFor
	forwardedHost
	forwardedProto
	forwardedOther
)

var classes = [...]struct {
	name string
	class
}{
	{"host", host}, {"content-length", contentLength}, {"connection", connection}, {"transfer-encoding", transferEncoding},
	{"upgrade", upgrade}, {"te", te}, {"expect", expect},
	{"keep-alive", dropped}, {"proxy-connection", dropped}, {"proxy-authenticate", dropped}, {"proxy-authorization", dropped}, {"http2-settings", dropped},
	{"x-forwarded-for", forwardedFor}, {"x-forwarded-host", forwardedHost}, {"x-forwarded-proto", forwardedProto},
	{"forwarded", forwardedOther}, {"x-real-ip", forwardedOther},
}

func classify(name string) class {
	for i := range classes {
		if known := &classes[i]; len(known.name) == len(name) && known.name[0] == name[0]|0x20 && strings.EqualFold(known.name, name) {
			return known.class
		}
	}
	if router.Reserved(name) {
		return dropped
	}
	if strings.IndexByte(name, '_') >= 0 {
		// A CGI server would take this for the field with dashes.
		if c := classify(strings.ReplaceAll(name, "_", "-")); c != endToEnd {
			return dropped
		}
	}
	if prefix := "x-forwarded-"; len(name) > len(prefix) && name[0]|0x20 == 'x' && strings.EqualFold(name[:len(prefix)], prefix) {
		return forwardedOther
	}
	return endToEnd
}

type field struct {
	name, value string
	class       class
}

// fields is the head of a message, in order. Its strings last until the next head is read.
type fields struct {
	list []field
	// seen has a bit for each class in the list.
	seen uint16
}

func (f *fields) reset() { f.list, f.seen = f.list[:0], 0 }

func (f *fields) add(name, value string) {
	c := classify(name)
	f.list, f.seen = append(f.list, field{name, value, c}), f.seen|1<<c
}

func (f *fields) has(c class) bool { return f.seen&(1<<c) != 0 }

// Field implements routing.Header.
func (f *fields) Field(name string, n int) (string, bool) {
	for i := range f.list {
		if own := &f.list[i]; len(own.name) == len(name) && strings.EqualFold(own.name, name) {
			if n--; n < 0 {
				return own.value, true
			}
		}
	}
	return "", false
}

// lists reports whether a field of the class has the token among its comma-separated values.
func (f *fields) lists(c class, token string) bool {
	for i := 0; f.has(c) && i < len(f.list); i++ {
		if f.list[i].class != c {
			continue
		}
		for value := range strings.SplitSeq(f.list[i].value, ",") {
			if strings.EqualFold(strings.TrimSpace(value), token) {
				return true
			}
		}
	}
	return false
}

// dropNominated drops the fields that Connection names as hop-by-hop.
func (f *fields) dropNominated() {
	var nominated map[string]bool
	for i := 0; f.has(connection) && i < len(f.list); i++ {
		if own := &f.list[i]; own.class == connection && !strings.EqualFold(own.value, "keep-alive") {
			if nominated == nil {
				nominated = map[string]bool{}
			}
			for name := range strings.SplitSeq(strings.ToLower(own.value), ",") {
				nominated[strings.TrimSpace(name)] = true
			}
		}
	}
	for i := 0; nominated != nil && i < len(f.list); i++ {
		if own := &f.list[i]; own.class == endToEnd && nominated[strings.ToLower(own.name)] {
			own.class = dropped
		}
	}
}

func appendField(out []byte, name, value string) []byte {
	return append(append(append(append(out, name...), ": "...), value...), "\r\n"...)
}

func appendNumber(out []byte, name string, value int) []byte {
	return append(strconv.AppendInt(append(append(out, name...), ": "...), int64(value), 10), "\r\n"...)
}

// view returns bytes as a string without copying them.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
