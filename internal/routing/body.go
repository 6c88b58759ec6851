package routing

import (
	"errors"
	"io"
	"slices"
	"strings"
	"unsafe"

	"github.com/muster-fleet/muster/internal/limits"
)

const (
	byteOrderMark = "\uFEFF"
	readStep      = 4 << 10
)

// ReadsBodies reports whether any code is carried in a body.
func (l *Layout) ReadsBodies() bool { return len(l.inBody) > 0 }

// ReadBody reads into buffer as much of a body as may hold a code, or with whole set, all of it,
// in neither case more than limits.SearchedBodyBytes. It returns what it read, which r.Body shares.
func (l *Layout) ReadBody(r *Request, body io.Reader, buffer []byte, whole bool) ([]byte, error) {
	buffer, r.Body, r.Cut = buffer[:0], "", true
	// One byte over tells a body of just that size from a longer one.
	const most = limits.SearchedBodyBytes + 1
	for len(buffer) < most && (whole || l.searches(r)) {
		buffer = slices.Grow(buffer, readStep)
		n, err := body.Read(buffer[len(buffer):min(cap(buffer), most)])
		buffer = buffer[:len(buffer)+n]
		r.Body = unsafe.String(unsafe.SliceData(buffer), len(buffer))
		if errors.Is(err, io.EOF) {
			r.Cut = false
			break
		} else if err != nil {
			return nil, err
		}
	}
	return buffer, nil
}

// searches reports whether a body that starts as r's does may hold a code.
func (l *Layout) searches(r *Request) bool {
	if !l.ReadsBodies() {
		return false
	}
	undecided := len(r.Body) < readStep && (strings.HasPrefix(byteOrderMark, r.Body) || bodyStart(r.Body) == "")
	return undecided || slices.ContainsFunc(l.inBody, func(p place) bool { return p.searches(r) })
}

// bodyStart skips what may come before the first character of JSON or XML.
func bodyStart(body string) string {
	body = strings.TrimPrefix(body, byteOrderMark)
	return body[min(len(body), readStep)-len(strings.TrimLeft(body[:min(len(body), readStep)], " \t\r\n")):]
}
