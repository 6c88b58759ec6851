// Package pki is the cluster's certificate authority, the identities that it certifies, the
// secrets of its tokens, and the TLS settings of every connection.
package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"

	"github.com/muster-fleet/muster/api"
)

const (
	lifetime = 10 * 365 * 24 * time.Hour
	// backdate lets a host whose clock is behind accept a new certificate.
	backdate = 24 * time.Hour

	// Every certificate bears nodeName, and a server's also serverName. Peers are verified by
	// these names, so a node may change its address.
	nodeName   = "node.muster"
	serverName = "server.muster"
)

// Identity is what a certificate says of a node.
type Identity struct {
	Role api.Rule_Role
	Name string
	// ID is random, and lives and dies with the node's data folder.
	ID string
}

// IdentityOf reads a certificate that has been verified.
func IdentityOf(certificate *x509.Certificate) Identity {
	identity := Identity{Name: certificate.Subject.CommonName, ID: certificate.Subject.SerialNumber}
	if units := certificate.Subject.OrganizationalUnit; len(units) == 1 {
		identity.Role = api.Rule_Role(api.Rule_Role_value[units[0]])
	}
	return identity
}

// Key is a key pair: PKCS #8 and PKIX. It is on P-256, which browsers accept.
type Key struct {
	Private []byte `json:"private"`
	Public  []byte `json:"public"`
}

// NewKey returns a fresh key pair.
func NewKey() (Key, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Key{}, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return Key{}, err
	}
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	return Key{private, public}, err
}

// CA is a certificate in DER, with its private key.
type CA struct {
	Certificate, Key []byte
}

// NewCA creates the authority of a new cluster.
func NewCA(cluster string) (CA, error) {
	key, err := NewKey()
	if err != nil {
		return CA{}, err
	}
	template := &x509.Certificate{
		Subject:  pkix.Name{CommonName: "Muster cluster " + cluster},
		KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	certificate, err := sign(template, template, key.Public, key.Private)
	return CA{certificate, key.Private}, err
}

// Issue certifies a node's public key. A server's certificate also names the host of its address
// and the loopback, for HTTP clients that verify the name that they dialled.
func (ca CA) Issue(identity Identity, publicKey []byte, address string) ([]byte, error) {
	parent, err := x509.ParseCertificate(ca.Certificate)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: identity.Name, OrganizationalUnit: []string{identity.Role.String()}, SerialNumber: identity.ID},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:    []string{nodeName},
	}
	if identity.Role == api.Rule_server {
		host, _, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		for _, name := range []string{serverName, host, "localhost", "127.0.0.1", "::1"} {
			if ip := net.ParseIP(name); ip != nil {
				template.IPAddresses = append(template.IPAddresses, ip)
			} else {
				template.DNSNames = append(template.DNSNames, name)
			}
		}
	}
	return sign(template, parent, publicKey, ca.Key)
}

// PEM returns a certificate as files and other programs take it.
func PEM(certificate []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))
}

func sign(template, parent *x509.Certificate, publicKey, parentKey []byte) ([]byte, error) {
	public, err := x509.ParsePKIXPublicKey(publicKey)
	if err != nil {
		return nil, err
	}
	private, err := x509.ParsePKCS8PrivateKey(parentKey)
	if err != nil {
		return nil, err
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-backdate), time.Now().Add(lifetime)
	return x509.CreateCertificate(rand.Reader, template, parent, public, private)
}
