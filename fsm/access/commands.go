package access

import (
	"bytes"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/txn"
)

// Apply runs a command. Those on a token return its record.
func (s *State) Apply(tx *txn.Tx, command *statepb.AccessCommand) (txn.Value, error) {
	switch op := command.Op.(type) {
	case *statepb.AccessCommand_Found:
		s.found(tx, op.Found)
		return nil, nil
	case *statepb.AccessCommand_CreateToken:
		return s.createToken(tx, op.CreateToken)
	case *statepb.AccessCommand_RevokeToken:
		return s.revokeToken(tx, op.RevokeToken)
	case *statepb.AccessCommand_Enrol:
		return nil, s.enrol(tx, op.Enrol)
	case *statepb.AccessCommand_UpdateServer:
		return nil, s.updateServer(tx, op.UpdateServer)
	default:
		return nil, txn.ErrUnknownCommand
	}
}

// Expired reports whether a token's life has ended. People give it in days of the calendar, so it
// is judged by the wall clock.
func Expired(token *statepb.Token, wall time.Time) bool {
	return token.WallExpires != 0 && wall.UnixNano() >= token.WallExpires
}

// RemoveNode revokes a node's certificate, and frees its name.
func (s *State) RemoveNode(tx *txn.Tx, role api.Rule_Role, name string) {
	if s.nodes.Delete(nodeKey{role, name}) {
		emit(tx, name, "node_removed", role)
	}
}

// Founded returns the state that a cluster's first command makes.
func Founded(founding *statepb.Founding) *State {
	s := New()
	s.cluster = founding.Cluster
	s.putNode(founding.Server)
	s.putToken(founding.Admin)
	return s
}

// found may be repeated by a first server that crashed while starting; only the first counts.
func (s *State) found(tx *txn.Tx, founding *statepb.Founding) {
	if s.cluster.Id != "" {
		return
	}
	*s = *Founded(founding)
	emitServer(tx, founding.Server, "founded")
}

func (s *State) createToken(tx *txn.Tx, token *statepb.Token) (*statepb.Token, error) {
	if _, taken := s.tokens.Get(token.Name); taken {
		return nil, api.Errorf(api.Error_exists, "a token named %q exists; revoke it or choose another name", token.Name)
	}
	if _, taken := s.hashes.Get(string(token.Hash)); taken {
		return nil, api.Errorf(api.Error_exists, "another token was made from that seed; use new random bytes")
	}
	if s.tokens.Len() >= limits.Tokens {
		return nil, api.Errorf(api.Error_too_large, "the cluster has %d tokens, which is the limit; revoke some", limits.Tokens)
	}
	s.putToken(token)
	emit(tx, token.Name, "token_created", token.Role)
	return token, nil
}

func (s *State) revokeToken(tx *txn.Tx, name string) (*statepb.Token, error) {
	token, ok := s.tokens.Get(name)
	if !ok {
		return nil, api.Errorf(api.Error_not_found, "no token is named %q; `muster token list` shows them", name)
	}
	if token.Role == api.Rule_admin && !s.hasLastingAdminBesides(name) {
		return nil, api.Errorf(api.Error_conflict, "%q is the last admin token that never expires; create another first", name)
	}
	s.tokens.Delete(name)
	s.hashes.Delete(string(token.Hash))
	emit(tx, name, "token_revoked", token.Role)
	return token, nil
}

func (s *State) hasLastingAdminBesides(name string) bool {
	for token := range s.tokens.Values() {
		if token.Role == api.Rule_admin && token.WallExpires == 0 && token.Name != name {
			return true
		}
	}
	return false
}

func (s *State) enrol(tx *txn.Tx, enrolment *statepb.Enrolment) error {
	node := enrolment.Node
	token, ok := s.TokenByHash(enrolment.TokenHash)
	if !ok {
		return ErrUnknownJoinToken
	}
	known, taken := s.Node(node.Role, node.Name)
	if taken && known.Id == node.Id && bytes.Equal(known.PublicKey, node.PublicKey) {
		return nil // The node never got its answer.
	}
	switch {
	case token.Role != node.Role:
		return api.Errorf(api.Error_denied, "that token is for the role %s; create one with `muster token create --join %s`", token.Role, node.Role)
	case Expired(token, tx.Wall):
		return api.Errorf(api.Error_unauthenticated, "that join token has expired; create one with `muster token create --join %s`", node.Role)
	case token.Uses != nil && *token.Uses == 0:
		return api.Errorf(api.Error_unauthenticated, "that join token is used up; create one with `muster token create --join %s`", node.Role)
	case taken:
		return api.Errorf(api.Error_exists, "another %s is enrolled as %q; start this one with its own --name", node.Role, node.Name)
	}
	if err := s.checkServer(node); err != nil {
		return err
	}
	if token.Uses != nil {
		token = token.CloneVT()
		*token.Uses--
		s.putToken(token)
	}
	s.putNode(node)
	emit(tx, node.Name, "node_enrolled", node.Role)
	return nil
}

// ErrUnknownJoinToken refuses an enrolment whose token is not on record.
var ErrUnknownJoinToken = api.Errorf(api.Error_unauthenticated,
	"the cluster does not know that join token; it may have been revoked or mistyped. Create one with `muster token create --join`")

func (s *State) checkServer(node *statepb.Node) error {
	if node.Role != api.Rule_server {
		return nil
	}
	others := 0
	for _, server := range s.Servers() {
		if server.Name == node.Name {
			continue
		}
		if server.Address == node.Address || server.Id == node.Id {
			return api.Errorf(api.Error_exists, "the address %s or the id of this server belongs to the server %q", node.Address, server.Name)
		}
		others++
	}
	if others >= limits.Servers {
		return api.Errorf(api.Error_too_large, "the cluster has %d servers, which is the limit", limits.Servers)
	}
	return nil
}

func (s *State) updateServer(tx *txn.Tx, update *statepb.Node) error {
	known, ok := s.Node(api.Rule_server, update.Name)
	if !ok || known.Id != update.Id {
		return api.Errorf(api.Error_not_found, "the server %q is not a member of this cluster", update.Name)
	}
	server := known.CloneVT()
	server.Address, server.GossipAddress, server.NetconfAddress = update.Address, update.GossipAddress, update.NetconfAddress
	server.Version = update.Version
	if err := s.checkServer(server); err != nil || server.EqualVT(known) {
		return err
	}
	s.putNode(server)
	emitServer(tx, server, "started")
	return nil
}

func emit(tx *txn.Tx, name, kind string, role api.Rule_Role) {
	tx.Emit(txn.Event{Topic: api.Event_access, Key: name, Kind: kind, Detail: role.String()})
}

// emitServer tells those who follow the list of servers, and should not hear of every agent.
func emitServer(tx *txn.Tx, server *statepb.Node, kind string) {
	tx.Emit(txn.Event{Topic: api.Event_server, Key: server.Name, Kind: kind, Detail: server.Address})
}
