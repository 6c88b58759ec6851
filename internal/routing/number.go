package routing

import (
	"math"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
)

// field is the part of a code that holds a number. The zero value holds none.
type field struct {
	base          uint64
	first, last   int
	offset, width uint32
}

func fieldOf(code *api.PoolCode) field {
	n := code.GetNumber()
	f := field{base: 10, first: int(n.GetFirstDigits()), last: int(n.GetLastDigits()), offset: n.GetBits().GetOffset(), width: n.GetBits().GetWidth()}
	if code.GetFormat() == api.PoolCode_hex {
		f.base = 16
	}
	return f
}

// read returns the number in a value, and whether there is one.
func (f *field) read(value string) (uint64, bool) {
	switch {
	case f.last > 0 && len(value) >= f.last:
		return parse(value[len(value)-f.last:], f.base, false)
	case f.first > 0 && len(value) >= f.first:
		return parse(value[:f.first], f.base, false)
	case f.width > 0:
		base := f.base
		if len(value) > 2 && value[0] == '0' && value[1]|0x20 == 'x' {
			base, value = 16, value[2:]
		}
		whole, ok := parse(value, base, base == 16)
		return whole >> f.offset & (1<<f.width - 1), ok
	default:
		return 0, false
	}
}

// parse returns the low 64 bits of a number of any length. Dashes may part it, as in a UUID.
func parse(digits string, base uint64, dashes bool) (n uint64, ok bool) {
	for i := range len(digits) {
		c := digits[i]
		switch letter := c | 0x20; {
		case c >= '0' && c <= '9':
			n = n*base + uint64(c-'0')
		case base == 16 && letter >= 'a' && letter <= 'f':
			n = n*base + uint64(letter-'a'+10)
		case c != '-' || !dashes:
			return 0, false
		}
	}
	return n, true
}

// size is how many numbers the field can hold.
func (f *field) size() uint64 {
	if f.width > 0 {
		return 1 << f.width
	}
	return uint64(math.Pow(float64(f.base), float64(f.first+f.last)))
}

// HighestWorker returns the highest worker number that all of these codes can express, and the
// code that sets the bound, if one does.
func HighestWorker(codes ...*api.PoolCode) (highest uint32, bound *api.PoolCode) {
	highest = limits.WorkerNumber
	for _, code := range codes {
		if f := fieldOf(code); code.GetIssuer() == api.PoolCode_worker && f.size() <= uint64(highest) {
			highest, bound = uint32(f.size()-1), code
		}
	}
	return highest, bound
}
