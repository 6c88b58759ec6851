package files

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/filestore"
	"github.com/muster-fleet/muster/internal/filestore/storetest"
	"github.com/muster-fleet/muster/internal/limits"
)

// A member is one server of a cluster on loopback.
type member struct {
	Keeper
	dir    string
	server *grpc.Server
	others []Server
	needed []*api.PlanFile
}

func (m *member) Servers() ([]Server, error) { return slices.Clone(m.others), nil }
func (m *member) Needed() []*api.PlanFile    { return m.needed }
func (m *member) HasLeader() bool            { return true }

func startCluster(t *testing.T) []*member {
	members, servers := make([]*member, 3), make([]Server, 3)
	for i := range members {
		m := &member{dir: t.TempDir(), server: grpc.NewServer(grpc.WaitForHandlers(true))}
		store, err := filestore.Open(m.dir)
		require.NoError(t, err)
		m.Keeper = Keeper{Store: store, Cluster: m}
		nodepb.RegisterTransferServer(m.server, m)
		nodepb.RegisterReplicasServer(m.server, m)
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		go func() { _ = m.server.Serve(listener) }()
		t.Cleanup(m.server.Stop)
		conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		members[i], servers[i] = m, Server{Name: fmt.Sprint("server-", i), Voter: true, Conn: conn}
	}
	for i, m := range members {
		m.others = slices.Clone(servers)
		m.others[i].Conn = nil
	}
	return members
}

func (m *member) put(t *testing.T, content string) *api.PlanFile {
	file := storetest.Describe(content)
	require.NoError(t, m.Store.Put(file, strings.NewReader(content)))
	return file
}

func TestSecureNeedsAMajority(t *testing.T) {
	c := startCluster(t)
	c[2].server.Stop()
	files := []*api.PlanFile{c[1].put(t, "one")}
	files = append(files, files[0])
	missing, err := c[0].Missing(t.Context(), files)
	require.NoError(t, err)
	require.Len(t, missing, 2)

	require.NoError(t, c[0].Secure(t.Context(), files))
	require.True(t, c[0].Store.Has(files[0]))
	missing, err = c[0].Missing(t.Context(), files)
	require.NoError(t, err)
	require.Empty(t, missing)

	c[1].server.Stop()
	err = c[0].Secure(t.Context(), files)
	require.True(t, api.HasCode(err, api.Error_unavailable), err)
	require.ErrorContains(t, err, "server-1")
}

func TestSecureNamesAFileThatWasNeverUploaded(t *testing.T) {
	err := startCluster(t)[0].Secure(t.Context(), []*api.PlanFile{storetest.Describe("absent")})
	require.True(t, api.HasCode(err, api.Error_not_found), err)
}

func TestServerRepairsWhatIsNeededAndCollectsTheRest(t *testing.T) {
	c := startCluster(t)
	elsewhere, old, unneeded := c[1].put(t, "elsewhere"), c[0].put(t, "old"), c[0].put(t, "unneeded")
	for _, file := range []*api.PlanFile{old, unneeded} {
		require.NoError(t, os.Chtimes(filepath.Join(c[0].dir, file.Sha256), time.Time{}, time.Now().Add(-2*limits.FileGrace)))
	}
	require.NoError(t, c[0].tend(t.Context(), false))
	require.FileExists(t, filepath.Join(c[0].dir, unneeded.Sha256), "its state may be behind")

	c[0].needed = []*api.PlanFile{elsewhere, old}
	require.NoError(t, c[0].tend(t.Context(), true))
	require.Equal(t, []*api.PlanFile{unneeded}, c[0].lacking([]*api.PlanFile{elsewhere, old, unneeded}))
}

func TestServerFetchesForAnAgentWhatItLacks(t *testing.T) {
	c := startCluster(t)
	content := filestore.Fetch(t.Context(), c[1].others[0].Conn, c[2].put(t, "content"))
	defer content.Close()
	data, err := io.ReadAll(content)
	require.NoError(t, err)
	require.Equal(t, "content", string(data))
}
