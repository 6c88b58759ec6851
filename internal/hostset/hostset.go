// Package hostset stores sets of small numbers as ranges. A run numbers its hosts in name order and
// takes them in that order, so most of its sets are one range, however large the fleet.
package hostset

import (
	"iter"
	"slices"
)

// Set lists, rising, the numbers at which membership changes: {2, 5, 7, 8} is 2, 3, 4 and 7.
// Only Append changes its argument.
type Set = []uint32

// Range returns the numbers from first up to, but without, end.
func Range(first, end uint32) Set {
	if first >= end {
		return nil
	}
	return Set{first, end}
}

// Append adds a number above every member, reusing s as the built-in append does.
func Append(s Set, n uint32) Set {
	if last := len(s) - 1; last > 0 && s[last] == n {
		s[last]++
		return s
	}
	return append(s, n, n+1)
}

// Len returns the number of members.
func Len(s Set) int {
	total := 0
	for i := 0; i+1 < len(s); i += 2 {
		total += int(s[i+1] - s[i])
	}
	return total
}

// Has reports whether n is a member.
func Has(s Set, n uint32) bool {
	below, _ := slices.BinarySearch(s, n+1)
	return below%2 == 1
}

// All ranges over the members, rising.
func All(s Set) iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for i := 0; i+1 < len(s); i += 2 {
			for n := s[i]; n < s[i+1]; n++ {
				if !yield(n) {
					return
				}
			}
		}
	}
}

// First returns the lowest n members.
func First(s Set, n int) (first Set) {
	for i := 0; i+1 < len(s) && n > 0; i += 2 {
		size := min(n, int(s[i+1]-s[i]))
		first, n = append(first, s[i], s[i]+uint32(size)), n-size
	}
	return first
}

// Union returns the members of either set.
func Union(a, b Set) Set { return merge(a, b, func(inA, inB bool) bool { return inA || inB }) }

// Intersect returns the members of both sets.
func Intersect(a, b Set) Set { return merge(a, b, func(inA, inB bool) bool { return inA && inB }) }

// Minus returns the members of a that are not in b.
func Minus(a, b Set) Set { return merge(a, b, func(inA, inB bool) bool { return inA && !inB }) }

func merge(a, b Set, keep func(inA, inB bool) bool) (merged Set) {
	inA, inB := false, false
	for len(a) > 0 || len(b) > 0 {
		var at uint32
		if len(b) == 0 || len(a) > 0 && a[0] < b[0] {
			at = a[0]
		} else {
			at = b[0]
		}
		if len(a) > 0 && a[0] == at {
			a, inA = a[1:], !inA
		}
		if len(b) > 0 && b[0] == at {
			b, inB = b[1:], !inB
		}
		if keep(inA, inB) != (len(merged)%2 == 1) {
			merged = append(merged, at)
		}
	}
	return merged
}
