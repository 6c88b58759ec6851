package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

const (
	clusterSize = 3
	loopback    = "127.0.0.1"
	// leaseSeconds is the lease of every session, in every system.
	leaseSeconds = 10
	startTimeout = 90 * time.Second
)

// cluster is three running servers of Muster or of a peer.
type cluster interface {
	system() string
	servers() []*devcluster.Node
	leader(context.Context) (*devcluster.Node, error)
	// connect opens one connection. A client that cannot find the leader by
	// itself uses the given servers.
	connect(ctx context.Context, to ...*devcluster.Node) (connection, error)
	kill()
}

// connection can carry many clients.
type connection interface {
	// locker returns a client with a session of its own, which takes a lock and releases it.
	locker(ctx context.Context, name string) (operation, error)
	// writer returns a small write that many goroutines may make at once.
	writer(ctx context.Context) (operation, error)
	close()
}

type starter func(context.Context, *bench) (cluster, error)

// startAll starts those of the systems that are installed.
func startAll(ctx context.Context, b *bench, starters ...starter) (clusters []cluster, kill func(), err error) {
	kill = func() {
		for _, c := range clusters {
			c.kill()
		}
	}
	for _, start := range starters {
		c, err := start(ctx, b)
		if err == nil {
			clusters = append(clusters, c)
		} else if !errors.Is(err, errMissing) {
			kill()
			return nil, nil, err
		}
	}
	return clusters, kill, nil
}

// processes are the servers of a peer, in a folder of their own.
type processes struct {
	dir          string
	nodes        []*devcluster.Node
	reservations []io.Closer
}

// newProcesses describes count nodes, and reserves ports for each. The first port is its Address.
func newProcesses(dir string, count, portsEach int) (_ *processes, ports [][]string, err error) {
	p := &processes{dir: dir}
	ports = make([][]string, count)
	for i := range ports {
		for range portsEach {
			port, reservation, err := devcluster.ReservePort()
			if err != nil {
				p.kill()
				return nil, nil, err
			}
			ports[i], p.reservations = append(ports[i], port), append(p.reservations, reservation)
		}
		name := fmt.Sprint("node-", i+1)
		p.nodes = append(p.nodes, &devcluster.Node{
			Name: name, Address: net.JoinHostPort(loopback, ports[i][0]),
			DataDir: filepath.Join(dir, name), LogFile: filepath.Join(dir, name+".log"),
		})
		err = errors.Join(err, os.MkdirAll(p.nodes[i].DataDir, 0o700))
	}
	return p, ports, err
}

func (p *processes) servers() []*devcluster.Node { return p.nodes }

func (p *processes) kill() {
	for _, node := range p.nodes {
		node.Kill()
	}
	for _, reservation := range p.reservations {
		reservation.Close()
	}
}

// launch starts a peer's servers and waits for its leader.
func launch(ctx context.Context, c cluster) (_ cluster, err error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for _, node := range c.servers() {
		err = errors.Join(err, node.Start())
	}
	if err == nil {
		_, err = c.leader(ctx)
	}
	if err != nil {
		c.kill()
		return nil, fmt.Errorf("start %s: %w\n%s", c.system(), err, c.servers()[0].LogTail(5))
	}
	return c, nil
}

// credentials give a peer TLS like Muster's: ECDSA P-256, and mutual between servers.
type credentials struct {
	// certFile is its own authority. bothFile holds the key and the certificate.
	certFile, bothFile string
	client             *tls.Config
}

func newCredentials(dir string) (c credentials, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return c, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "bench"}, IPAddresses: []net.IP{net.ParseIP(loopback)}, DNSNames: []string{"localhost"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	certDER, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	cert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	both := append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), cert...)
	c = credentials{filepath.Join(dir, "cert.pem"), filepath.Join(dir, "both.pem"), &tls.Config{RootCAs: x509.NewCertPool()}}
	c.client.RootCAs.AppendCertsFromPEM(cert)
	return c, errors.Join(certErr, keyErr, os.WriteFile(c.certFile, cert, 0o600), os.WriteFile(c.bothFile, both, 0o600))
}
