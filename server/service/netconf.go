package service

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm/access"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/server/replica"
)

// Netconf serves nodepb.Netconf.
type Netconf struct{ *Core }

// OpenNetconf starts the session of a login.
func (s Netconf) OpenNetconf(ctx context.Context, request *statepb.OpenNetconf) (*api.Session, error) {
	return replica.As[api.Session](Locks(s).commit(ctx, &statepb.LockCommand{Op: &statepb.LockCommand_OpenNetconf{OpenNetconf: request}}))
}

// RenewNetconf starts a lease again.
func (s Netconf) RenewNetconf(ctx context.Context, request *api.SessionRequest) (*api.Session, error) {
	return Locks(s).RenewSession(ctx, request)
}

// EndNetconf ends a session, with its locks.
func (s Netconf) EndNetconf(ctx context.Context, request *statepb.EndNetconf) (*api.Session, error) {
	return replica.As[api.Session](Locks(s).commit(ctx, &statepb.LockCommand{Op: &statepb.LockCommand_EndNetconf{EndNetconf: request}}))
}

// GetProgress reads how far the state has got.
func (s Netconf) GetProgress(ctx context.Context, _ *nodepb.GetProgressRequest) (*nodepb.LogProgress, error) {
	state, err := s.Replica.Latest(ctx)
	if err != nil {
		return nil, err
	}
	return &nodepb.LogProgress{Commands: state.Commands(), Revision: state.Revision()}, nil
}

// HostKey returns the SSH host key, which is the same on every server of a founded cluster.
func HostKey(state *access.State) (ssh.Signer, error) {
	return ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(state.Derive("ssh host key")))
}

func hostKeyLine(state *access.State) (string, error) {
	key, err := HostKey(state)
	if err != nil {
		return "", err
	}
	return string(bytes.TrimSpace(ssh.MarshalAuthorizedKey(key.PublicKey()))), nil
}

// fingerprints reads the public keys of a new token.
func fingerprints(request *api.CreateTokenRequest) (keys []string, err error) {
	for i, text := range request.SshKeys {
		before := len(keys)
		for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
			if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
				continue
			}
			key, _, options, _, err := ssh.ParseAuthorizedKey([]byte(line))
			if _, certificate := key.(*ssh.Certificate); err != nil || certificate || len(options) > 0 {
				return nil, api.Errorf(api.Error_invalid, "SSH key %d is not a plain public key; give a line as in id_ed25519.pub, with no options", i+1)
			}
			keys = append(keys, ssh.FingerprintSHA256(key))
		}
		if len(keys) == before {
			return nil, api.Errorf(api.Error_invalid, "SSH key %d is empty", i+1)
		}
	}
	switch {
	case len(keys) > 0 && request.Role.IsNode():
		return nil, api.Errorf(api.Error_invalid, "a join token has no SSH keys")
	case len(keys) > limits.TokenSSHKeys:
		return nil, api.Errorf(api.Error_too_large, "a token has at most %d SSH keys, not %d", limits.TokenSSHKeys, len(keys))
	}
	return keys, nil
}
