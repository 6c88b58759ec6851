package steps

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/supervise/proctest"
)

func rebootWord(n uint64, command ...*api.Text) *nodepb.Word {
	return word(n, &api.Step{Action: &api.Step_Reboot{Reboot: &api.RebootAction{Command: command}}})
}

func TestRebootSucceedsOnlyOnANewBootID(t *testing.T) {
	h := newHost(t)
	h.order(directive{}, rebootWord(1))
	proctest.AwaitFile(t, h.file("log"))
	h.restart(func() {})
	h.order(directive{}, rebootWord(1))
	require.Equal(t, running, h.reported("a", 1).GetState())
	h.restart(func() { require.NoError(t, os.WriteFile(h.config.BootIDFile, []byte("second\n"), 0o600)) })
	h.do(rebootWord(1), success)
	require.Equal(t, "reboot\n", h.read("log"))
}

func TestRebootThatDoesNotHappenFails(t *testing.T) {
	h := newHost(t)
	require.EqualValues(t, 1, h.do(rebootWord(1, literal("false")), failed).GetExitCode())
	w := rebootWord(2, literal("true"))
	w.Spec.Timeout = durationpb.New(100 * time.Millisecond)
	require.Equal(t, "the host did not reboot: timed out after 100ms", h.do(w, failed).GetError())

	require.NoError(t, os.Remove(h.config.BootIDFile))
	require.Contains(t, h.do(rebootWord(3), failed).GetError(), "not rebooting")
	require.NoFileExists(t, h.file("log"))
}

func TestRestartAgent(t *testing.T) {
	h := newHost(t)
	step := &api.Step{Action: &api.Step_RestartAgent{RestartAgent: &api.RestartAgentAction{}}}
	h.order(directive{}, word(1, step))
	<-h.restarts
	h.order(directive{}, word(1, step))
	require.Equal(t, running, h.reported("a", 1).GetState())
	h.restart(func() { h.config.Executable = "false" })
	h.do(word(1, step), success)

	require.Equal(t, "not restarting, since false does not run", h.do(word(2, step), failed).GetError())
	require.Empty(t, h.restarts)
}
