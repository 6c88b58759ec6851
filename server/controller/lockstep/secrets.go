package lockstep

import (
	"crypto/aes"
	"crypto/cipher"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/internal/limits"
)

// Seal encrypts the secret parameters of a run for the log, under a key of that run's own.
func Seal(state *fsm.State, run string, secrets map[string]string) ([]byte, error) {
	plain := encode(&nodepb.HostOrder{Secrets: secrets})
	if len(plain) == 0 {
		return nil, nil
	}
	if len(plain) > limits.SecretBytes {
		return nil, api.Errorf(api.Error_too_large, "the secret parameters take %d bytes together; the limit is %d", len(plain), limits.SecretBytes)
	}
	box, err := boxOf(state, run)
	if err != nil {
		return nil, err
	}
	return box.Seal(nil, nil, plain, nil), nil
}

func unseal(state *fsm.State, spec *statepb.RunSpec) ([]byte, error) {
	if len(spec.SealedSecrets) == 0 {
		return nil, nil
	}
	box, err := boxOf(state, spec.Id)
	if err != nil {
		return nil, err
	}
	return box.Open(nil, nil, spec.SealedSecrets, nil)
}

func boxOf(state *fsm.State, run string) (cipher.AEAD, error) {
	block, err := aes.NewCipher(state.Access.Derive("secrets of run " + run))
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
