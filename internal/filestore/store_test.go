package filestore_test

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/filestore"
	"github.com/muster-fleet/muster/internal/filestore/storetest"
	"github.com/muster-fleet/muster/internal/limits"
)

var large = strings.Repeat("0123456", 100_000)

func fetch(t *testing.T, from *storetest.Node, file *api.PlanFile) (string, error) {
	content := filestore.Fetch(t.Context(), from.Conn, file)
	defer content.Close()
	data, err := io.ReadAll(filestore.Verify(file, content))
	return string(data), err
}

func TestPutStoresOnlyWhatWasDescribed(t *testing.T) {
	node, file := storetest.Start(t, nil), storetest.Describe("content")
	for _, wrong := range []string{"", "conten", "contenT", "content and more"} {
		require.ErrorContains(t, node.Cache.Put(file, strings.NewReader(wrong)), "does not match")
	}
	require.ErrorContains(t, node.Cache.Put(&api.PlanFile{Sha256: "../" + file.Sha256[3:]}, strings.NewReader("")), "SHA-256")
	require.ErrorContains(t, node.Cache.Put(&api.PlanFile{Sha256: file.Sha256, Size: limits.FileBytes + 1}, nil), "the limit is")
	left, _ := os.ReadDir(node.Dir)
	require.Empty(t, left)
}

func TestRelayFetchesOnceForAllItsChildren(t *testing.T) {
	server := storetest.Start(t, nil)
	relay, file := storetest.Start(t, server), server.Add(large)
	var children sync.WaitGroup
	for range 8 {
		children.Go(func() {
			content, err := fetch(t, relay, file)
			assert.NoError(t, err)
			assert.Len(t, content, len(large))
		})
	}
	children.Wait()
	require.EqualValues(t, 1, server.Fetches.Load())

	_, err := fetch(t, relay, storetest.Describe("absent"))
	require.True(t, api.HasCode(err, api.Error_not_found), err)
}

func TestBrokenTransferGoesOnFromTheSameByte(t *testing.T) {
	node := storetest.Start(t, nil)
	halfway := node.Stall()
	go func() { <-halfway; node.Break() }()
	_, err := fetch(t, node, node.Add(large))
	require.NoError(t, err)
	require.EqualValues(t, 2, node.Fetches.Load())
}

func TestRottenCopyIsReplaced(t *testing.T) {
	server := storetest.Start(t, nil)
	relay, file := storetest.Start(t, server), server.Add("content")
	require.NoError(t, os.WriteFile(filepath.Join(relay.Dir, file.Sha256), []byte("contenT"), 0o600))
	_, err := fetch(t, relay, file)
	require.ErrorContains(t, err, "does not match")
	content, err := fetch(t, relay, file)
	require.NoError(t, err)
	require.Equal(t, "content", content)
}

func TestCollectSparesFilesInUse(t *testing.T) {
	node := storetest.Start(t, nil)
	used, unused := node.Add("used"), node.Add("unused")
	for _, file := range []*api.PlanFile{used, unused} {
		require.NoError(t, os.Chtimes(filepath.Join(node.Dir, file.Sha256), time.Time{}, time.Now().Add(-2*limits.FileGrace)))
	}
	require.True(t, node.Cache.Has(used))
	require.NoError(t, node.Cache.Collect())
	require.True(t, node.Cache.Has(used))
	require.False(t, node.Cache.Has(unused))
}
