package routing

import (
	"math/bits"
	"math/rand/v2"
)

// entry is a router's copy of one pin.
type entry struct {
	key uint64
	pin Pin
	// listed is set while the key is in use.touched.
	taken, listed bool
}

// pinSet is a hash table with linear probing. Its keys are hashes already, so among a million a
// look-up costs one cache miss, where a map's costs three.
type pinSet struct {
	entries []entry
	count   int
	// The multiplier is random, so that nobody can choose codes that pile up.
	multiplier uint64
	shift      uint8
}

func newPinSet(room int) pinSet {
	size := max(bits.Len(uint(room+room/2)), 4)
	return pinSet{entries: make([]entry, 1<<size), multiplier: rand.Uint64() | 1, shift: uint8(64 - size)}
}

func (s *pinSet) home(key uint64) int { return int((key ^ key>>32) * s.multiplier >> s.shift) }

// index returns where a key is, or else where it would go.
func (s *pinSet) index(key uint64) int {
	i := s.home(key)
	for s.entries[i].taken && s.entries[i].key != key {
		i = (i + 1) & (len(s.entries) - 1)
	}
	return i
}

// find returns a key's entry, which is not taken if there is no such pin.
func (s *pinSet) find(key uint64) *entry { return &s.entries[s.index(key)] }

func (s *pinSet) set(key uint64, pin Pin) {
	e := s.find(key)
	if !e.taken {
		s.count++
	}
	if *e = (entry{key: key, pin: pin, taken: true}); s.count > len(s.entries)*2/3 {
		s.resize()
	}
}

func (s *pinSet) resize() {
	old := *s
	*s = newPinSet(old.count + 1)
	for _, e := range old.entries {
		if e.taken {
			*s.find(e.key) = e
		}
	}
	s.count = old.count
}

// remove closes the gap with the entries after it that belong before it.
func (s *pinSet) remove(key uint64) {
	gap, mask := s.index(key), len(s.entries)-1
	if !s.entries[gap].taken {
		return
	}
	for i := (gap + 1) & mask; s.entries[i].taken; i = (i + 1) & mask {
		if (i-s.home(s.entries[i].key))&mask >= (i-gap)&mask {
			s.entries[gap], gap = s.entries[i], i
		}
	}
	s.entries[gap] = entry{}
	if s.count--; s.count+1 < len(s.entries)/16 {
		s.resize()
	}
}
