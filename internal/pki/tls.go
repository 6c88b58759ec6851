package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
)

// ErrOtherCluster means that a peer's certificate does not come from the expected authority.
var ErrOtherCluster = errors.New("it belongs to another cluster, or is not a Muster server")

// Credentials are a node's certificate and key, with the authority that it trusts.
type Credentials struct {
	roots       *x509.CertPool
	certificate tls.Certificate
}

// NewCredentials parses what a node keeps in its data folder.
func NewCredentials(caCertificate, certificate, privateKey []byte) (*Credentials, error) {
	ca, err := x509.ParseCertificate(caCertificate)
	if err != nil {
		return nil, err
	}
	key, err := x509.ParsePKCS8PrivateKey(privateKey)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AddCert(ca)
	// The authority is sent too, for a new node that knows only its hash.
	return &Credentials{roots, tls.Certificate{Certificate: [][]byte{certificate, caCertificate}, PrivateKey: key}}, nil
}

// Listen accepts callers with a certificate of this cluster or with none, who then need a token.
func (c *Credentials) Listen(protocols ...string) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: protocols, Certificates: []tls.Certificate{c.certificate},
		ClientCAs: c.roots, ClientAuth: tls.VerifyClientCertIfGiven, SessionTicketsDisabled: true,
	}
}

// DialNode accepts any node of this cluster: a server, or a relay.
func (c *Credentials) DialNode() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS13, RootCAs: c.roots, ServerName: nodeName, Certificates: []tls.Certificate{c.certificate}}
}

// DialServer accepts the server with the given id, or any server of this cluster if it is empty.
func (c *Credentials) DialServer(id string) *tls.Config {
	config := c.DialNode()
	config.ServerName = serverName
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if peer := IdentityOf(state.PeerCertificates[0]); id != "" && peer.ID != id {
			return fmt.Errorf("the server there is %q with id %s, not the one with id %s", peer.Name, peer.ID, id)
		}
		return nil
	}
	return config
}

// DialWithCA is for callers that have no certificate. It accepts any server of the cluster.
func DialWithCA(caPEM string) (*tls.Config, error) {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(caPEM)) {
		return nil, errors.New("the CA is not a certificate in PEM form")
	}
	return &tls.Config{MinVersion: tls.VersionTLS13, RootCAs: roots, ServerName: serverName}, nil
}

// DialPinned is for a node that has only a join token. It accepts any server whose authority has
// the token's pin.
func DialPinned(pin string) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		// The chain is verified below, against a root that is known only by its hash.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			chain := state.PeerCertificates
			ca := chain[len(chain)-1]
			if Pin(ca.Raw) != pin {
				return ErrOtherCluster
			}
			roots := x509.NewCertPool()
			roots.AddCert(ca)
			_, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, DNSName: serverName})
			return err
		},
	}
}

// PeerOf returns the identity that the other end of a connection proved, if any.
func PeerOf(state tls.ConnectionState) (Identity, bool) {
	if len(state.VerifiedChains) == 0 {
		return Identity{}, false
	}
	return IdentityOf(state.VerifiedChains[0][0]), true
}
