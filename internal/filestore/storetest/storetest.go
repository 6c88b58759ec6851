// Package storetest serves files on loopback, for tests, and spoils transfers on request.
package storetest

import (
	"crypto/sha256"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/filestore"
)

// A Node is a store with the Transfer service.
type Node struct {
	filestore.Relay
	Dir     string
	Conn    *grpc.ClientConn
	Fetches atomic.Int32

	t       *testing.T
	stalled atomic.Pointer[chan struct{}]
	faults  chan func(*api.FilePart) error
}

// Start starts a relay of parent, or with nil a node that has only its own files.
func Start(t *testing.T, parent *Node) *Node {
	n := &Node{t: t, Dir: t.TempDir(), faults: make(chan func(*api.FilePart) error)}
	var err error
	n.Cache, err = filestore.Open(n.Dir)
	require.NoError(t, err)
	if parent != nil {
		n.Parent = parent.Conn
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer(grpc.WaitForHandlers(true))
	nodepb.RegisterTransferServer(server, n)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	n.Conn, err = grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { n.Conn.Close() })
	return n
}

// Describe returns the description of a file with this content.
func Describe(content string) *api.PlanFile {
	return &api.PlanFile{Name: "file", Sha256: fmt.Sprintf("%x", sha256.Sum256([]byte(content))), Size: uint64(len(content))}
}

// Add stores a file.
func (n *Node) Add(content string) *api.PlanFile {
	file := Describe(content)
	require.NoError(n.t, n.Cache.Put(file, strings.NewReader(content)))
	return file
}

// Stall holds up the next transfer after its first part, and closes the channel then.
func (n *Node) Stall() <-chan struct{} {
	halfway := make(chan struct{})
	n.stalled.Store(&halfway)
	return halfway
}

// Tamper lets a stalled transfer go on, with one bit changed.
func (n *Node) Tamper() {
	n.faults <- func(part *api.FilePart) error { part.Data[0] ^= 1; return nil }
}

// Break ends a stalled transfer as the death of the node would.
func (n *Node) Break() {
	n.faults <- func(*api.FilePart) error { return api.Errorf(api.Error_unavailable, "gone") }
}

// Fetch implements the Transfer service.
func (n *Node) Fetch(request *nodepb.FetchRequest, stream filestore.PartStream) error {
	n.Fetches.Add(1)
	request.OnlyOwn = n.Parent == nil
	return n.Relay.Fetch(request, &faultyStream{PartStream: stream, node: n})
}

type faultyStream struct {
	filestore.PartStream
	node  *Node
	parts int
}

func (s *faultyStream) Send(part *api.FilePart) error {
	if s.parts++; s.parts != 2 {
		return s.PartStream.Send(part)
	}
	if halfway := s.node.stalled.Swap(nil); halfway != nil {
		close(*halfway)
		select {
		case fault := <-s.node.faults:
			if err := fault(part); err != nil {
				return err
			}
		case <-s.Context().Done():
		}
	}
	return s.PartStream.Send(part)
}
