// Package enroll gives a server or an agent its identity: a locked data folder that holds the
// node's key and what the cluster gave it for a join token.
package enroll

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/atomicfile"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/pki"
)

const (
	format     = 1
	recordFile = "node.json"
	lockFile   = "lock"
)

// record is the contents of recordFile.
type record struct {
	Format int     `json:"format"`
	Role   string  `json:"role"`
	Name   string  `json:"name"`
	ID     string  `json:"id"`
	Key    pki.Key `json:"key"`
	// Credentials is nil until the cluster has answered.
	Credentials *nodepb.Credentials `json:"credentials,omitempty"`
	// Founding is a first server's first command, until the log has it.
	Founding []byte `json:"founding,omitempty"`
	// Seated is set once a server has a log, which it then must never lose under this id.
	Seated bool `json:"seated,omitempty"`
}

// Node is an open data folder. No other process can open it until Close.
type Node struct {
	pki.Identity
	Dir string
	// TLS is nil until the node is enrolled.
	TLS *pki.Credentials
	// GossipInterval is the time between the probes of Gossip.
	GossipInterval time.Duration

	lock   *os.File
	mu     sync.Mutex
	record record
}

// Open locks a data folder, which it creates if need be, and reads it. An empty name means the
// folder's own, or else this machine's.
func Open(dir string, role api.Rule_Role, name string) (*Node, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("create the data folder: %w", err)
	}
	lock, err := os.OpenFile(filepath.Join(dir, lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("open the data folder: %w", err)
	}
	node := &Node{Dir: dir, lock: lock}
	if err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		err = fmt.Errorf("the data folder %s is in use by another muster process; stop that, or give this one its own --data-dir", dir)
	} else if err == nil {
		err = node.load(role, name)
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return node, nil
}

// Close unlocks the folder.
func (n *Node) Close() error { return n.lock.Close() }

// Enrolled reports whether the folder belongs to a cluster.
func (n *Node) Enrolled() bool { return n.TLS != nil }

// Credentials returns what the cluster gave this node, with the latest list of servers.
// It must not be changed.
func (n *Node) Credentials() *nodepb.Credentials {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.record.Credentials
}

// SetServers remembers where the servers are, for the next start.
func (n *Node) SetServers(addresses []string) error {
	if slices.Equal(addresses, n.Credentials().Servers) {
		return nil
	}
	return n.update(func(r *record) {
		r.Credentials = r.Credentials.CloneVT()
		r.Credentials.Servers = addresses
	})
}

// PublicKey returns the node's key, for its certificate.
func (n *Node) PublicKey() []byte { return n.record.Key.Public }

// Found enrols the first server of a new cluster. The folder keeps founding until Founded, so that
// a start that was cut short can be finished.
func (n *Node) Found(credentials *nodepb.Credentials, founding []byte) error {
	if err := n.update(func(r *record) { r.Credentials, r.Founding = credentials, founding }); err != nil {
		return err
	}
	return n.parseCredentials()
}

// Founding returns what was given to Found, or nil once the cluster is founded.
func (n *Node) Founding() []byte {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.record.Founding
}

// Founded forgets what was given to Found.
func (n *Node) Founded() error { return n.update(func(r *record) { r.Founding = nil }) }

// Seated reports whether TakeSeat was ever called on this folder.
func (n *Node) Seated() bool { return n.record.Seated }

// TakeSeat records that a server has a log.
func (n *Node) TakeSeat() error { return n.update(func(r *record) { r.Seated = true }) }

func (n *Node) load(role api.Rule_Role, name string) error {
	path := filepath.Join(n.Dir, recordFile)
	data, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		n.record = record{Format: format, ID: pki.NewID()}
		if n.record.Key, err = pki.NewKey(); err != nil {
			return err
		}
	case err != nil:
		return err
	default:
		if err := json.Unmarshal(data, &n.record); err != nil {
			return fmt.Errorf("%s is damaged: %w", path, err)
		}
	}
	switch r := &n.record; {
	case r.Format != format:
		return fmt.Errorf("%s has format %d, and this release reads format %d; use the release that wrote it", path, r.Format, format)
	case r.Credentials == nil:
		err = r.christen(role, name)
	case r.Role != role.String():
		return fmt.Errorf("the data folder %s belongs to the %s %q; give this %s its own --data-dir", n.Dir, r.Role, r.Name, role)
	case name != "" && name != r.Name:
		return fmt.Errorf("the data folder %s belongs to the %s %q, not %q; leave out --name, or use another --data-dir", n.Dir, r.Role, r.Name, name)
	default:
		err = n.parseCredentials()
	}
	n.Identity = pki.Identity{Role: role, Name: n.record.Name, ID: n.record.ID}
	return err
}

// christen names a node that is not yet enrolled.
func (r *record) christen(role api.Rule_Role, name string) error {
	if name == "" {
		hostname, err := os.Hostname()
		if err != nil {
			return fmt.Errorf("find this machine's name: %w; give one with --name", err)
		}
		name = strings.ToLower(hostname)
	}
	r.Role, r.Name = role.String(), name
	return limits.CheckName("the name", name)
}

func (n *Node) parseCredentials() (err error) {
	credentials := n.record.Credentials
	if n.TLS, err = pki.NewCredentials(credentials.CaCertificate, credentials.Certificate, n.record.Key.Private); err != nil {
		return fmt.Errorf("the certificate in %s is damaged: %w", filepath.Join(n.Dir, recordFile), err)
	}
	return nil
}

func (n *Node) update(change func(*record)) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	next := n.record
	change(&next)
	if err := atomicfile.WriteJSON(filepath.Join(n.Dir, recordFile), next); err != nil {
		return fmt.Errorf("write to the data folder: %w", err)
	}
	n.record = next
	return nil
}
