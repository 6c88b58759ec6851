package yamldoc

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/muster-fleet/muster/internal/limits"
)

// Pos is a place in a file. Lines and columns count characters from 1; a zero
// Line means the file as a whole.
type Pos struct {
	File         string
	Line, Column int
}

// String is FILE:LINE:COLUMN, which editors and terminals can follow.
func (p Pos) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column)
}

// After returns the position that follows text, if text starts at p.
func (p Pos) After(text string) Pos {
	if i := strings.LastIndexByte(text, '\n'); i >= 0 {
		p.Line += strings.Count(text, "\n")
		p.Column, text = 1, text[i+1:]
	}
	p.Column += utf8.RuneCountInString(text)
	return p
}

// Errorf returns an Error at p.
func (p Pos) Errorf(format string, args ...any) *Error {
	return &Error{Pos: p, Message: fmt.Sprintf(format, args...)}
}

// Error is a mistake in a file.
type Error struct {
	Pos     Pos
	Message string
}

func (e *Error) Error() string {
	if e.Pos == (Pos{}) {
		return e.Message
	}
	return e.Pos.String() + ": " + e.Message
}

// Errors collects mistakes, so that one pass can report them all. errors.As
// finds an *Error in it.
type Errors []*Error

// Add records mistakes, dropping repeats and any beyond limits.DocumentErrors.
func (es *Errors) Add(errs ...*Error) {
	for _, e := range errs {
		if !es.Full() && !slices.ContainsFunc(*es, func(had *Error) bool { return *had == *e }) {
			*es = append(*es, e)
		}
	}
}

// Addf records a mistake at pos.
func (es *Errors) Addf(pos Pos, format string, args ...any) { es.Add(pos.Errorf(format, args...)) }

// Full reports whether further mistakes would be dropped.
func (es Errors) Full() bool { return len(es) >= limits.DocumentErrors }

// Err returns the mistakes in file order, or nil if there are none.
func (es Errors) Err() error {
	if len(es) == 0 {
		return nil
	}
	slices.SortStableFunc(es, func(a, b *Error) int {
		return cmp.Or(cmp.Compare(a.Pos.File, b.Pos.File), a.Pos.Line-b.Pos.Line, a.Pos.Column-b.Pos.Column)
	})
	return es
}

// Error has one mistake on each line.
func (es Errors) Error() string {
	lines := make([]string, len(es))
	for i, e := range es {
		lines[i] = e.Error()
	}
	return strings.Join(lines, "\n")
}

// Unwrap returns each mistake.
func (es Errors) Unwrap() []error {
	errs := make([]error, len(es))
	for i, e := range es {
		errs[i] = e
	}
	return errs
}
