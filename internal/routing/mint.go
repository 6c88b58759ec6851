package routing

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/big"
	"strings"
	"sync/atomic"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
)

// ErrExhausted means that a Minter has given out every code of its length.
var ErrExhausted = errors.New("every code of this length has been minted; use longer codes, or a new minter once the old codes are dead")

const feistelRounds = 10

// Minter makes the codes of one worker. It counts through all that name the worker, in an order
// shuffled by a secret key, so none comes twice and none gives away the next.
type Minter struct {
	base, digits int
	match        matcher
	key          [32]byte
	minted       atomic.Uint64

	// The codes that name the worker come in runs of the given length, one in each period, at the
	// given offset in it. Of those, the minter uses count, and skips the first.
	run, period, offset *big.Int
	first, count        *big.Int
}

// NewMinter returns a minter of codes that have that many digits, the prefix included.
func NewMinter(code *api.PoolCode, worker uint32, digits int, prefix string) (*Minter, error) {
	if code.GetIssuer() != api.PoolCode_worker {
		return nil, errors.New("only a code with `issuer: worker` can be minted")
	}
	if err := checkNumber(code); err != nil {
		return nil, err
	}
	f := fieldOf(code)
	if highest, _ := HighestWorker(code); worker > highest {
		return nil, fmt.Errorf("the code %s cannot name worker %d; its highest is %d", code.Name, worker, highest)
	}
	if least := max(len(prefix), f.first, f.last) + 1; digits < least || digits > limits.MintedDigits {
		return nil, fmt.Errorf("the code %s needs from %d to %d digits, not %d", code.Name, least, limits.MintedDigits, digits)
	}
	if _, ok := parse(prefix, f.base, false); !ok || prefix != strings.ToLower(prefix) {
		return nil, fmt.Errorf("the prefix %q must be %s digits, in lower case", prefix, code.Format)
	}
	m := &Minter{base: int(f.base), digits: digits}
	var err error
	if m.match, err = compileMatch(code.Match); err != nil {
		return nil, err
	}
	rand.Read(m.key[:])

	m.run = new(big.Int).Lsh(big.NewInt(1), uint(f.offset))
	// A leading zero would be lost in a JSON number, so there is one only where it must be.
	low, high := m.power(digits-1), m.power(digits)
	if f.first > 0 {
		m.run, low = m.power(digits-f.first), new(big.Int)
	}
	if start, given := new(big.Int).SetString(prefix, m.base); given {
		span := m.power(digits - len(prefix))
		low = start.Mul(start, span)
		high = span.Add(span, low)
	}
	m.period = new(big.Int).Mul(m.run, new(big.Int).SetUint64(f.size()))
	m.offset = new(big.Int).Mul(m.run, big.NewInt(int64(worker)))
	m.first, m.count = m.below(low), m.below(high)
	if m.count.Sub(m.count, m.first).Sign() <= 0 {
		return nil, fmt.Errorf("no %s code of %d digits that starts with %q names worker %d", code.Name, digits, prefix, worker)
	}
	return m, nil
}

func (m *Minter) power(exponent int) *big.Int {
	return new(big.Int).Exp(big.NewInt(int64(m.base)), big.NewInt(int64(exponent)), nil)
}

// below counts the codes under a bound that name the worker.
func (m *Minter) below(bound *big.Int) *big.Int {
	count, rest := new(big.Int).QuoRem(bound, m.period, new(big.Int))
	count.Mul(count, m.run)
	if rest.Sub(rest, m.offset).Cmp(m.run) > 0 {
		rest = m.run
	}
	if rest.Sign() > 0 {
		count.Add(count, rest)
	}
	return count
}

// Mint returns a code that this minter has not returned before.
func (m *Minter) Mint() (string, error) {
	index := new(big.Int).SetUint64(m.minted.Add(1) - 1)
	if index.Cmp(m.count) >= 0 {
		return "", ErrExhausted
	}
	// Shuffling again until the result is in range keeps the whole a permutation of that range.
	for index = m.shuffle(index); index.Cmp(m.count) >= 0; {
		index = m.shuffle(index)
	}
	value, within := index.QuoRem(index.Add(index, m.first), m.run, new(big.Int))
	text := value.Mul(value, m.period).Add(value, m.offset).Add(value, within).Text(m.base)
	if text = strings.Repeat("0", m.digits-len(text)) + text; !m.match.accepts(text) {
		return "", errors.New("the minted code does not satisfy the pool's `match`; give the minter a prefix and a length that do")
	}
	return text, nil
}

// shuffle is a Feistel network on the fewest bits that hold every index.
func (m *Minter) shuffle(x *big.Int) *big.Int {
	half := uint(m.count.BitLen()+1) / 2
	mask := new(big.Int).Lsh(big.NewInt(1), half)
	mask.Sub(mask, big.NewInt(1))
	left, right, noise := new(big.Int).Rsh(x, half), new(big.Int).And(x, mask), new(big.Int)
	var block [len(m.key) + 1 + 17]byte
	copy(block[:], m.key[:])
	for round := range byte(feistelRounds) {
		block[len(m.key)] = round
		right.FillBytes(block[len(m.key)+1:])
		sum := sha256.Sum256(block[:])
		left, right = right, left.Xor(left, noise.And(noise.SetBytes(sum[:]), mask))
	}
	return left.Or(left.Lsh(left, half), right)
}
