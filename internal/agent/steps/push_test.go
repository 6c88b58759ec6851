package steps

import (
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
)

func pushWord(n uint64, push *api.PushAction) *nodepb.Word {
	return word(n, &api.Step{Action: &api.Step_Push{Push: push}})
}

func (h *host) stat(name string) fs.FileInfo {
	info, err := os.Lstat(h.file(name))
	require.NoError(h.t, err)
	return info
}

func (h *host) requireOnlyOld() {
	entries, _ := os.ReadDir(h.config.WorkDir)
	require.Len(h.t, entries, 1)
	require.Equal(h.t, "old", h.read("app"))
}

func TestPush(t *testing.T) {
	h := newHost(t)
	first, second := h.parent.Add("first"), h.parent.Add("")
	h.do(pushWord(1, &api.PushAction{File: first, Dest: literal("new/folder/app"), Mode: new(uint32(0o4750))}), success)
	require.Equal(t, "first", h.read("new/folder/app"))
	require.Equal(t, 0o750|fs.ModeSetuid, h.stat("new/folder/app").Mode())

	h.do(pushWord(2, &api.PushAction{File: second, Dest: literal("new/folder/app")}), success)
	require.Empty(t, h.read("new/folder/app"))
	require.Equal(t, 0o750|fs.ModeSetuid, h.stat("new/folder/app").Mode(), "kept from the file replaced")

	h.do(pushWord(3, &api.PushAction{File: first, Dest: literal("new")}), success)
	require.Equal(t, fs.FileMode(0o644), h.stat("new/"+first.GetName()).Mode())

	require.NoError(t, os.Symlink("new/folder/app", h.file("link")))
	h.do(pushWord(4, &api.PushAction{File: first, Dest: literal("link")}), success)
	require.Equal(t, "first", h.read("link"))
	require.Empty(t, h.read("new/folder/app"))

	require.NoError(t, syscall.Mkfifo(h.file("pipe"), 0o600))
	require.Contains(t, h.do(pushWord(5, &api.PushAction{File: first, Dest: literal("pipe")}), failed).GetError(), "not a regular file")
}

func TestPushOwner(t *testing.T) {
	h := newHost(t)
	h.write("app", "old")
	w := pushWord(1, &api.PushAction{File: h.parent.Add("new"), Dest: literal("app"), Owner: literal("54321"), Group: literal("54322")})
	if os.Geteuid() != 0 {
		require.Contains(t, h.do(w, failed).GetError(), "not permitted")
		h.requireOnlyOld()
		return
	}
	h.do(w, success)
	h.do(pushWord(2, &api.PushAction{File: h.parent.Add("newer"), Dest: literal("app")}), success)
	stat := h.stat("app").Sys().(*syscall.Stat_t)
	require.Equal(t, []uint32{54321, 54322}, []uint32{stat.Uid, stat.Gid})
}

func TestPushAsAUserHasOnlyTheirRights(t *testing.T) {
	h := newHost(t)
	theirs, err := os.MkdirTemp("", "muster-")
	require.NoError(t, err)
	defer os.RemoveAll(theirs)
	require.NoError(t, os.Chmod(theirs, 0o777))
	require.NoError(t, os.Symlink(h.config.WorkDir, theirs+"/link"))
	push := func(n uint64, dest string) *nodepb.Word {
		w := pushWord(n, &api.PushAction{File: h.parent.Add("new"), Dest: literal(theirs + dest)})
		w.Spec.User = literal("54321")
		return w
	}
	h.write("app", "old")
	h.do(push(1, "/link/app"), failed)
	h.requireOnlyOld()
	if os.Geteuid() == 0 {
		h.do(push(2, "/sub/app"), success)
		info, err := os.Stat(theirs + "/sub/app")
		require.NoError(t, err)
		require.EqualValues(t, 54321, info.Sys().(*syscall.Stat_t).Uid)
	}
}

func TestPushTemplateWithASecretIsPrivate(t *testing.T) {
	h := newHost(t)
	h.order(directive{secrets: map[string]string{"key": "hunter2"}}, pushWord(1, &api.PushAction{
		File: h.parent.Add("key=HOLE\n"), Dest: literal("conf"), Holes: []*api.Hole{{Offset: 4, Length: 4, Value: secret("key")}},
	}))
	h.result(1, success)
	require.Equal(t, "key=hunter2\n", h.read("conf"))
	require.Equal(t, fs.FileMode(0o600), h.stat("conf").Mode())
}

func TestInterruptedPushLeavesTheOldFile(t *testing.T) {
	for name, c := range map[string]struct {
		interrupt func(*host, *nodepb.Word)
		want      nodepb.WordReport_State
		why       string
	}{
		"cancel":        {func(h *host, w *nodepb.Word) { w.Cancel = true; h.order(directive{}, w) }, cancelled, ""},
		"agent stopped": {func(h *host, _ *nodepb.Word) { h.restart(func() {}) }, failed, "the agent was stopped"},
		"altered":       {func(h *host, _ *nodepb.Word) { h.parent.Tamper() }, failed, "does not match its size and checksum"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.write("app", "old")
			w := pushWord(1, &api.PushAction{File: h.parent.Add(strings.Repeat("new", 200_000)), Dest: literal("app")})
			halfway := h.parent.Stall()
			h.order(directive{}, w)
			<-halfway
			h.requireOnlyOld()
			c.interrupt(h, w)
			require.Contains(t, h.result(1, c.want).GetError(), c.why)
			h.requireOnlyOld()
		})
	}
}
