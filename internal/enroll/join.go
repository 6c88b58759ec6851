package enroll

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/pki"
	"github.com/muster-fleet/muster/internal/wire"
)

const (
	// tokenFileBytes is far above a token with any whitespace round it.
	tokenFileBytes = 64 << 10
	probeTimeout   = time.Second
	maxRetryDelay  = 5 * time.Second
)

// Invitation says how to get into a cluster.
type Invitation struct {
	Servers   []string
	TokenFile string
	// Address is the advertised address of a server that joins.
	Address string
}

// Join enrols the node, trying for as long as the cluster cannot be reached. For a node that is
// enrolled already, it only checks that the invitation is not from another cluster.
func (n *Node) Join(ctx context.Context, invitation Invitation, log hclog.Logger) error {
	if n.Enrolled() {
		return n.checkSameCluster(ctx, invitation)
	}
	if len(invitation.Servers) == 0 || invitation.TokenFile == "" {
		return api.Errorf(api.Error_invalid,
			"the data folder %s belongs to no cluster; join one with --join ADDRESS --token-file FILE, using a token from `muster token create --join %s`", n.Dir, n.Role)
	}
	token, pin, err := readToken(invitation.TokenFile)
	if err != nil {
		return err
	}
	// The key is saved first: if the answer is lost, the next start asks as the same node.
	if err := n.update(func(*record) {}); err != nil {
		return err
	}
	request := &nodepb.EnrolRequest{Token: token, Role: n.Role, Name: n.Name, Id: n.ID, PublicKey: n.PublicKey(), Address: invitation.Address}
	for delay := 50 * time.Millisecond; ; delay = min(2*delay, maxRetryDelay) {
		for _, address := range invitation.Servers {
			credentials, err := enrol(ctx, address, pin, request)
			if err == nil {
				credentials.Servers = union(credentials.Servers, invitation.Servers)
				return n.Found(credentials, nil)
			}
			if ctx.Err() != nil || !api.AsError(err).Code.Transient() {
				return fmt.Errorf("join the cluster at %s: %w", address, err)
			}
			log.Warn("cannot reach the cluster; trying again", "address", address, "error", err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(delay/2 + rand.N(delay)):
		}
	}
}

func enrol(ctx context.Context, address, pin string, request *nodepb.EnrolRequest) (*nodepb.Credentials, error) {
	// gRPC would report a failed verification as a mere outage.
	if err := probe(ctx, address, pki.DialPinned(pin)); errors.Is(err, pki.ErrOtherCluster) {
		return nil, api.Errorf(api.Error_unauthenticated, "the join token is not for the server there: %v", err)
	}
	conn, err := wire.Dial(address, pki.DialPinned(pin))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, 2*limits.LeaderWait)
	defer cancel()
	credentials, err := nodepb.NewMembershipClient(conn).Enrol(ctx, request)
	if err != nil {
		return nil, api.AsError(err)
	}
	return credentials, nil
}

// checkSameCluster also learns servers that have moved. A token file that is gone is no fault:
// careful operators delete it after the first start.
func (n *Node) checkSameCluster(ctx context.Context, invitation Invitation) error {
	credentials := n.Credentials()
	mismatch := func(what string) error {
		return fmt.Errorf("the data folder %s belongs to cluster %s, and %s to another cluster; use an empty --data-dir to join that one", n.Dir, credentials.Cluster, what)
	}
	if invitation.TokenFile != "" {
		_, pin, err := readToken(invitation.TokenFile)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err == nil && pin != pki.Pin(credentials.CaCertificate) {
			return mismatch("the join token")
		}
	}
	for _, address := range invitation.Servers {
		if slices.Contains(credentials.Servers, address) {
			continue
		}
		if _, foreign := errors.AsType[x509.UnknownAuthorityError](probe(ctx, address, n.TLS.DialServer(""))); foreign {
			return mismatch("the server at " + address)
		}
	}
	return n.SetServers(union(credentials.Servers, invitation.Servers))
}

func probe(ctx context.Context, address string, config *tls.Config) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}

func readToken(path string) (token, pin string, err error) {
	file, err := os.Open(path)
	if err != nil {
		return "", "", fmt.Errorf("read the join token: %w", err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, tokenFileBytes))
	if err != nil {
		return "", "", fmt.Errorf("read the join token: %w", err)
	}
	if pin, err = pki.PinOf(string(data)); err != nil {
		return "", "", api.Errorf(api.Error_invalid, "%s: %v", path, err)
	}
	return string(data), pin, nil
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}
