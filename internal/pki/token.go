package pki

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"regexp"
	"strings"
)

// SeedBytes is the randomness behind a token or a key.
const SeedBytes = 32

// Random returns SeedBytes fresh random bytes.
func Random() []byte {
	seed := make([]byte, SeedBytes)
	_, _ = rand.Read(seed) // It never fails.
	return seed
}

// NewID returns the id of a new cluster or node.
func NewID() string { return hex.EncodeToString(Random()[:12]) }

// Pin returns the hash by which a join token names its cluster's authority.
func Pin(caCertificate []byte) string {
	sum := sha256.Sum256(caCertificate)
	return hex.EncodeToString(sum[:])
}

// BearerToken spells the token of a person or program. Its prefix helps secret scanners.
func BearerToken(seed []byte) string { return "muster_" + hex.EncodeToString(seed) }

// JoinToken spells a token that enrols nodes: the pin of the authority, then the secret.
func JoinToken(caCertificate, seed []byte) string {
	return "musterjoin_" + Pin(caCertificate) + "_" + hex.EncodeToString(seed)
}

var joinTokenPattern = regexp.MustCompile(`^musterjoin_([0-9a-f]{64})_[0-9a-f]{64}$`)

// PinOf returns the pin in a join token. Its error never repeats the token.
func PinOf(joinToken string) (string, error) {
	match := joinTokenPattern.FindStringSubmatch(normal(joinToken))
	if match == nil {
		return "", errors.New("that is not a whole join token, which is one word that starts with musterjoin_; create one with `muster token create --join`")
	}
	return match[1], nil
}

// HashToken returns what the cluster stores in place of a token.
func HashToken(token string) []byte {
	sum := sha256.Sum256([]byte(normal(token)))
	return sum[:]
}

// normal undoes what editors and terminals do to a token.
func normal(token string) string {
	return strings.ToLower(strings.TrimSpace(strings.TrimPrefix(token, "\ufeff")))
}
