// Package access holds who may speak to the cluster: its keys, its tokens and its enrolled nodes.
package access

import (
	"crypto/hmac"
	"crypto/sha256"
	"iter"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/table"
)

// nodeKey keeps the names of servers and agents apart, since one machine can be both.
type nodeKey struct {
	role api.Rule_Role
	name string
}

func (k nodeKey) less(other nodeKey) bool {
	if k.role != other.role {
		return k.role < other.role
	}
	return k.name < other.name
}

// State holds the cluster's credentials. The records that it returns must not be changed.
type State struct {
	cluster *statepb.Cluster
	tokens  table.Table[string, *statepb.Token] // by name
	hashes  table.Table[string, string]         // names, by hash
	nodes   table.Table[nodeKey, *statepb.Node]
}

// New returns the state of a cluster that is not yet founded.
func New() *State {
	return &State{
		cluster: &statepb.Cluster{},
		tokens:  table.New[string, *statepb.Token](),
		hashes:  table.New[string, string](),
		nodes:   table.NewFunc[nodeKey, *statepb.Node](nodeKey.less),
	}
}

// Clone returns an independent state in constant time.
func (s *State) Clone() *State {
	return &State{cluster: s.cluster, tokens: s.tokens.Clone(), hashes: s.hashes.Clone(), nodes: s.nodes.Clone()}
}

// Save writes the state to a snapshot.
func (s *State) Save(w *table.Writer) {
	w.Write(s.cluster)
	table.WriteList(w, s.tokens.Values())
	table.WriteList(w, s.nodes.Values())
}

// Load fills a new state from what Save wrote.
func (s *State) Load(r *table.Reader) {
	r.Read(s.cluster)
	for token := range table.ReadList[statepb.Token](r) {
		s.putToken(token)
	}
	for node := range table.ReadList[statepb.Node](r) {
		s.putNode(node)
	}
}

// Cluster returns the cluster's id, epoch and keys; all empty until it is founded.
func (s *State) Cluster() *statepb.Cluster { return s.cluster }

// Derive returns a 32-byte key for one purpose, the same on every server.
func (s *State) Derive(purpose string) []byte {
	mac := hmac.New(sha256.New, s.cluster.RootSecret)
	mac.Write([]byte(purpose))
	return mac.Sum(nil)
}

// NodeSecret returns the key that a node was given when it enrolled.
func (s *State) NodeSecret(id string) []byte { return s.Derive("node " + id) }

// TokenByHash finds the token whose secret has the given SHA-256. It may have expired.
func (s *State) TokenByHash(hash []byte) (*statepb.Token, bool) {
	name, ok := s.hashes.Get(string(hash))
	if !ok {
		return nil, false
	}
	return s.tokens.Get(name)
}

// Token returns the token of that name, or nil. It may have expired.
func (s *State) Token(name string) *statepb.Token {
	token, _ := s.tokens.Get(name)
	return token
}

// Tokens ranges over all tokens by name.
func (s *State) Tokens() iter.Seq[*statepb.Token] { return s.tokens.Values() }

// Node returns an enrolled server or agent.
func (s *State) Node(role api.Rule_Role, name string) (*statepb.Node, bool) {
	return s.nodes.Get(nodeKey{role, name})
}

// Servers returns the enrolled servers by name.
func (s *State) Servers() (servers []*statepb.Node) {
	// No role sorts after that of a server.
	for _, node := range s.nodes.From(nodeKey{role: api.Rule_server}) {
		servers = append(servers, node)
	}
	return servers
}

// Agents counts the enrolled agents.
func (s *State) Agents() int { return s.nodes.Len() - len(s.Servers()) }

func (s *State) putToken(token *statepb.Token) {
	s.tokens.Set(token.Name, token)
	s.hashes.Set(string(token.Hash), token.Name)
}

func (s *State) putNode(node *statepb.Node) { s.nodes.Set(nodeKey{node.Role, node.Name}, node) }
