package hostset_test

import (
	"math/bits"
	"slices"
	"testing"

	"github.com/muster-fleet/muster/internal/hostset"
)

func fromBits(mask uint8) (s hostset.Set) {
	for n := range uint32(8) {
		if mask>>n&1 == 1 {
			s = hostset.Append(s, n)
		}
	}
	return s
}

func TestEverySmallSetAgreesWithABitmap(t *testing.T) {
	for i := range 256 {
		a := uint8(i)
		set := fromBits(a)
		members := slices.Collect(hostset.All(set))
		if hostset.Len(set) != bits.OnesCount8(a) || len(members) != bits.OnesCount8(a) {
			t.Fatalf("%08b has length %d and members %v", a, hostset.Len(set), members)
		}
		for n := range uint32(9) {
			if want := a>>n&1 == 1; hostset.Has(set, n) != want || slices.Contains(members, n) != want {
				t.Fatalf("%08b is wrong about %d", a, n)
			}
			if first := slices.Collect(hostset.All(hostset.First(set, int(n)))); !slices.Equal(first, members[:min(int(n), len(members))]) {
				t.Fatalf("the first %d of %08b are not %v", n, a, first)
			}
		}
		for j := range 256 {
			b := uint8(j)
			other := fromBits(b)
			if !slices.Equal(hostset.Union(set, other), fromBits(a|b)) ||
				!slices.Equal(hostset.Intersect(set, other), fromBits(a&b)) ||
				!slices.Equal(hostset.Minus(set, other), fromBits(a&^b)) {
				t.Fatalf("%08b and %08b combine wrongly", a, b)
			}
		}
	}
}
