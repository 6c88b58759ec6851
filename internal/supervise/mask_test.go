package supervise

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestMask(t *testing.T) {
	require.Equal(t, "key=*** and ***, hunter", Mask("key=hunter2 and hunter2, hunter", []string{"hunter2", ""}))
	require.Equal(t, "<***>", Mask("<abcde>", []string{"abcd", "cde"}), "overlapping secrets")
}

func TestMaskerHoldsBackOnlyWhatMayBeASecret(t *testing.T) {
	m := newMasker([]string{"hunter2"})
	require.Equal(t, "ready\n", string(m.next([]byte("ready\nhun"))))
	require.Equal(t, "hungry", string(m.next([]byte("gry"))))
}

func TestMaskingIgnoresChunkBoundaries(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secrets := rapid.SliceOfN(rapid.StringMatching("[ab]{1,5}"), 1, 3).Draw(t, "secrets")
		chunks := rapid.SliceOf(rapid.StringMatching("[abc]{0,6}")).Draw(t, "chunks")
		m, shown := newMasker(secrets), ""
		for _, chunk := range chunks {
			shown += string(m.next([]byte(chunk)))
		}
		shown += string(m.flush())
		require.Equal(t, Mask(strings.Join(chunks, ""), secrets), shown)
		for _, secret := range secrets {
			require.NotContains(t, shown, secret)
		}
	})
}
