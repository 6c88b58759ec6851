// Package check judges histories. It talks to no cluster.
package check

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/jepsen/history"
)

// Verdict is the result of a check. A later one is worse.
type Verdict int

// Only Valid passes.
const (
	Valid Verdict = iota
	Undecided
	Invalid
)

var verdicts = []string{"valid", "undecided", "invalid"}

func (v Verdict) String() string { return verdicts[v] }

// MarshalText writes the verdict as a word.
func (v Verdict) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// UnmarshalText reads that word.
func (v *Verdict) UnmarshalText(text []byte) error {
	if *v = Verdict(slices.Index(verdicts, string(text))); *v < 0 {
		return fmt.Errorf("%q is no verdict", text)
	}
	return nil
}

// Finding is what one check found.
type Finding struct {
	Check   string  `json:"check"`
	Verdict Verdict `json:"verdict"`
	Detail  string  `json:"detail"`
	// Exhibit is an HTML page that shows the violation, or is empty.
	Exhibit []byte `json:"-"`
}

// Violations collects the breaches of one promise.
type Violations []string

// Add notes one.
func (v *Violations) Add(format string, args ...any) { *v = append(*v, fmt.Sprintf(format, args...)) }

// Finding is valid, and says what was examined, if there are no violations.
func (v Violations) Finding(check, examined string, args ...any) Finding {
	const shown = 5
	if len(v) == 0 {
		return Finding{Check: check, Detail: fmt.Sprintf(examined, args...)}
	}
	detail := strings.Join(v[:min(len(v), shown)], "\n")
	if len(v) > shown {
		detail += fmt.Sprintf("\nand %d more", len(v)-shown)
	}
	return Finding{Check: check, Verdict: Invalid, Detail: detail}
}

// NoError is invalid if err is not nil.
func NoError(check string, err error, otherwise string) Finding {
	if err != nil {
		return Finding{Check: check, Verdict: Invalid, Detail: err.Error()}
	}
	return Finding{Check: check, Detail: otherwise}
}

// Quota is how often each of some kinds of operation must take effect: a history in which nothing
// happened breaks no promise.
type Quota struct {
	Least int
	Kinds []string
}

// Judge is undecided unless the quota is met.
func (q Quota) Judge(h history.History) Finding {
	finding := Finding{Check: "enough operations"}
	var counts []string
	for _, kind := range q.Kinds {
		count := len(h.Done(kind))
		counts = append(counts, fmt.Sprintf("%d %s", count, kind))
		if count < q.Least {
			finding.Verdict = Undecided
		}
	}
	finding.Detail = fmt.Sprintf("%s; each needs %d", strings.Join(counts, ", "), q.Least)
	return finding
}

// Refusals is invalid if an operation got an error that its request cannot deserve, such as the
// one that the second application of a retried write gets.
func Refusals(h history.History, deserved func(history.Op) bool) Finding {
	var violations Violations
	refused := h.Where(func(op history.Op) bool { return op.Outcome == history.Refused })
	for _, op := range refused {
		if !deserved(op) {
			violations.Add("%v was refused with %s: %s", op, op.Code, op.Error)
		}
	}
	return violations.Finding("no undeserved refusal", "%d refusals", len(refused))
}

// Codes is for Refusals: only these codes are deserved.
func Codes[C fmt.Stringer](codes ...C) func(history.Op) bool {
	return func(op history.Op) bool {
		return slices.ContainsFunc(codes, func(code C) bool { return code.String() == op.Code })
	}
}
