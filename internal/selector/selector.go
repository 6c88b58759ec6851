// Package selector parses and evaluates the expressions that pick hosts.
//
// A selector is "all", or terms joined by commas:
//
//	web-1          a host name; several names select all of them
//	role=web       the label has this value
//	rack!=b        the label has another value, or is not set
//	status=Up      the host has this status (also with !=)
//
// A host must satisfy every term with an operator and, if any names are given,
// be one of them.
package selector

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const (
	all       = "all"
	statusKey = "status"
	removed   = "Removed"
)

// Statuses are the values that a status term accepts, in any letter case.
var Statuses = []string{
	"Creating", "Connecting", "Up", "Down", "Disconnected", "Alert", removed, "Error", "Rebalancing",
}

// Host is what a selector looks at.
type Host struct {
	Name   string
	Status string
	Labels map[string]string
}

// Selector is a parsed expression. The zero value is "all".
type Selector struct {
	names map[string]bool
	terms []term
}

type term struct {
	key, value string
	negated    bool
}

// Parse reads a selector, ignoring spaces around its words.
func Parse(text string) (Selector, error) {
	var s Selector
	switch strings.TrimSpace(text) {
	case "":
		return s, errors.New(`the selector is empty: give "all", host names, or terms such as role=web`)
	case all:
		return s, nil
	}
	for word := range strings.SplitSeq(text, ",") {
		if err := s.add(strings.TrimSpace(word)); err != nil {
			return Selector{}, fmt.Errorf("selector %.200q: %w", text, err)
		}
	}
	return s, nil
}

func (s *Selector) add(word string) error {
	key, value, hasOperator := strings.Cut(word, "=")
	if !hasOperator {
		return s.addName(word)
	}
	key, negated := strings.CutSuffix(key, "!")
	t := term{key: strings.TrimSpace(key), value: strings.TrimSpace(value), negated: negated}
	if strings.HasPrefix(t.value, "=") {
		return errors.New("the operators are = and !=")
	}
	if t.key == statusKey {
		i := slices.IndexFunc(Statuses, func(status string) bool { return strings.EqualFold(status, t.value) })
		if i < 0 {
			return fmt.Errorf("%.80q is not a status: use one of %s", t.value, strings.Join(Statuses, ", "))
		}
		t.value = Statuses[i]
	} else if err := CheckLabel(t.key, t.value); err != nil {
		return err
	}
	for _, earlier := range s.terms {
		if earlier.key == t.key && earlier.value != t.value && !earlier.negated && !t.negated {
			return fmt.Errorf("a host must match every term, and none can match both %s and %s", earlier, t)
		}
	}
	s.terms = append(s.terms, t)
	return nil
}

func (s *Selector) addName(name string) error {
	switch name {
	case "":
		return errors.New("a term is empty: remove the stray comma")
	case all:
		return errors.New(`"all" stands alone: leave it out to narrow the selection`)
	}
	if err := CheckName(name); err != nil {
		return err
	}
	if s.names == nil {
		s.names = map[string]bool{}
	}
	s.names[name] = true
	return nil
}

// Matches reports whether s selects h. A removed host is selected only by its
// name or by status=Removed.
func (s Selector) Matches(h Host) bool {
	if s.names != nil && !s.names[h.Name] {
		return false
	}
	for _, t := range s.terms {
		value := h.Labels[t.key]
		if t.key == statusKey {
			value = h.Status
		}
		if (value == t.value) == t.negated {
			return false
		}
	}
	return h.Status != removed || s.names != nil || slices.Contains(s.terms, term{key: statusKey, value: removed})
}

// Names returns the host names that s spells out, sorted.
func (s Selector) Names() []string {
	return slices.Sorted(maps.Keys(s.names))
}

// String returns s in a form that Parse accepts.
func (s Selector) String() string {
	words := s.Names()
	for _, t := range s.terms {
		words = append(words, t.String())
	}
	if len(words) == 0 {
		return all
	}
	return strings.Join(words, ",")
}

func (t term) String() string {
	if t.negated {
		return t.key + "!=" + t.value
	}
	return t.key + "=" + t.value
}
