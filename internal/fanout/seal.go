package fanout

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"slices"

	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/wire"
)

const (
	nonceBytes = 16
	keyBytes   = 32
)

var errTampered = errors.New("a message was altered or replayed on its way through the relay")

// payload is the shared part of an order, hashed once for all its targets.
type payload struct {
	data   []byte
	digest [sha256.Size]byte
}

var noPayload = newPayload(nil)

func newPayload(data []byte) *payload { return &payload{data, sha256.Sum256(data)} }

func newNonce() []byte {
	nonce := make([]byte, nonceBytes)
	rand.Read(nonce)
	return nonce
}

// sealer protects one direction of one stream. Each end uses it either to seal
// or to open, from one goroutine at a time.
type sealer struct {
	block    cipher.Block
	mac      hash.Hash
	sequence uint64
}

// newSealers derives the keys of a stream. Since each end contributes a nonce,
// neither accepts an envelope recorded from an earlier one.
func newSealers(secret []byte, host string, agentNonce, serverNonce []byte) (up, down *sealer, err error) {
	if len(secret) == 0 || len(agentNonce) != nonceBytes || len(serverNonce) != nonceBytes {
		return nil, nil, errTampered
	}
	keys, err := hkdf.Key(sha256.New, secret, slices.Concat(agentNonce, serverNonce), "muster link 1 "+host, 4*keyBytes)
	if err != nil {
		return nil, nil, err
	}
	if up, err = newSealer(keys[:2*keyBytes]); err != nil {
		return nil, nil, err
	}
	down, err = newSealer(keys[2*keyBytes:])
	return up, down, err
}

func newSealer(keys []byte) (*sealer, error) {
	block, err := aes.NewCipher(keys[:keyBytes])
	return &sealer{block: block, mac: hmac.New(sha256.New, keys[keyBytes:])}, err
}

// seal encrypts message and vouches for shared, which it leaves out of the envelope.
func (s *sealer) seal(message wire.Message, shared *payload) (*nodepb.Sealed, error) {
	data, err := message.MarshalVT()
	if err != nil {
		return nil, err
	}
	s.sequence++
	s.crypt(data)
	envelope := &nodepb.Sealed{Sequence: s.sequence, Message: data}
	envelope.Mac = s.sum(envelope, shared)
	return envelope, nil
}

// open checks an envelope, payload included, and decodes it into message.
// Sequences may have gaps, since full queues drop envelopes.
func (s *sealer) open(envelope *nodepb.Sealed, message wire.Message) error {
	shared := noPayload
	if len(envelope.Payload) > 0 {
		shared = newPayload(envelope.Payload)
	}
	if envelope.Sequence <= s.sequence || !hmac.Equal(envelope.Mac, s.sum(envelope, shared)) {
		return errTampered
	}
	s.sequence = envelope.Sequence
	s.crypt(envelope.Message)
	return message.UnmarshalVT(envelope.Message)
}

func (s *sealer) crypt(data []byte) {
	var iv [aes.BlockSize]byte
	binary.BigEndian.PutUint64(iv[:], s.sequence)
	cipher.NewCTR(s.block, iv[:]).XORKeyStream(data, data)
}

func (s *sealer) sum(envelope *nodepb.Sealed, shared *payload) []byte {
	s.mac.Reset()
	s.mac.Write(binary.BigEndian.AppendUint64(nil, envelope.Sequence))
	s.mac.Write(shared.digest[:])
	s.mac.Write(envelope.Message)
	return s.mac.Sum(nil)
}
