package steps

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/supervise/proctest"
)

func TestValuesArriveByteForByte(t *testing.T) {
	h := newHost(t)
	const awkward = " $(touch x) `y` '\"\\ *\n${{ z }} é "
	require.NoError(t, os.Mkdir(h.file("sub"), 0o700))
	w := runWord(1, literal("sh"), literal("-c"),
		literal(`printf '%s|' "$0" "$MUSTER_PARAM_APP_NAME" "$MUSTER_ITEM" "$RACK" $MUSTER_HOST $MUSTER_RUN $MUSTER_STEP "$(pwd)"`), literal(awkward))
	w.Scope = &api.Scope{Params: []*api.PlanParam{{Name: "app-name", Value: literal(awkward)}}}
	w.Spec.Item, w.Spec.Dir = new(awkward), literal("sub")
	w.Spec.Env = []*api.EnvVar{{Name: "RACK", Value: &api.Text{Parts: []*api.TextPart{{Part: &api.TextPart_HostLabel{HostLabel: "rack"}}}}}}
	h.do(w, success)
	require.Equal(t, strings.Repeat(awkward+"|", 3)+"b|web-1|a|step1|"+h.file("sub")+"|", h.allPrinted())
}

func TestStepsThatCannotStartSayWhy(t *testing.T) {
	h := newHost(t)
	for i, c := range []struct {
		change func(*api.Step)
		why    string
	}{
		{func(s *api.Step) { s.Dir = literal("absent") }, "absent: no such file"},
		{func(s *api.Step) { s.User = literal("no-such-user") }, "no user no-such-user"},
		{func(s *api.Step) { s.GetRun().Argv[0] = literal("no-such-program") }, "cannot find no-such-program"},
		{func(s *api.Step) { s.GetRun().Argv[0] = secret("unset") }, "has no value"},
		{func(s *api.Step) { s.Action = nil }, "upgrade it"},
	} {
		w := runWord(uint64(i+1), literal("true"))
		c.change(w.Spec)
		require.Contains(t, h.do(w, failed).GetError(), c.why)
	}
}

func TestAnotherUser(t *testing.T) {
	h := newHost(t)
	w := h.scriptWord(1, "echo 5 > $MUSTER_PROGRESS && echo $(id -u) $(id -G) $HOME")
	w.Spec.User, w.Spec.Dir = literal("54321"), literal("/")
	if os.Geteuid() != 0 {
		require.Contains(t, h.do(w, failed).GetError(), "does not run as root")
		return
	}
	h.do(w, success)
	require.Equal(t, "54321 54321 /\n", h.allPrinted())
}

func TestSecretsReachNoOutputReportOrDisk(t *testing.T) {
	h := newHost(t)
	d := directive{secrets: map[string]string{"key": "hunter2\nsecond line\n"}}
	prints := shellWord(1, `printf hun; sleep 0.02; echo ter2; echo $KEY`)
	prints.Spec.Env = []*api.EnvVar{{Name: "KEY", Value: secret("key")}}
	badDir := shellWord(3, "true")
	badDir.Spec.Dir = secret("key")
	h.order(d, prints, runWord(2, secret("key")), badDir)
	h.result(1, success)
	require.Contains(t, h.result(2, failed).GetError(), "cannot find ***")
	require.Contains(t, h.result(3, failed).GetError(), "/***")
	require.Equal(t, "***\n*** ***\n", h.allPrinted())
	require.NoError(t, h.journal.sync())
	require.NoError(t, filepath.WalkDir(h.config.Dir, func(path string, _ fs.DirEntry, err error) error {
		content, _ := os.ReadFile(path)
		require.NotContains(t, string(content), "hunter2", path)
		return err
	}))
}

func TestOutputIsFollowedLiveAcrossARestart(t *testing.T) {
	h := newHost(t)
	h.order(directive{}, shellWord(1, "echo one; "+gate+"; echo three"))
	proctest.Await(t, "live output", func() bool { return h.allPrinted() == "one\n" })
	_, cursor := h.printed("", 3)
	h.order(directive{}, shellWord(1, ""), shellWord(2, "echo two"))
	h.result(2, success)
	text, cursor := h.printed(cursor, 3)
	require.Equal(t, "two\n", text)
	h.restart(func() { h.write("go", "") })
	h.result(1, success)
	text, cursor = h.printed(cursor, 3)
	require.Equal(t, "three\n", text)
	text, _ = h.printed(cursor, 3)
	require.Empty(t, text)
}

func TestWait(t *testing.T) {
	h := newHost(t)
	moment := durationpb.New(time.Millisecond)
	h.do(word(1, &api.Step{Action: &api.Step_Wait{Wait: &api.WaitAction{Duration: moment}}}), success)
	h.do(word(2, &api.Step{Action: &api.Step_Wait{Wait: &api.WaitAction{Until: "echo >> log; test $(wc -l < log) = 3", Every: moment}}}), success)
	require.Equal(t, "\n\n\n", h.read("log"))
}

func (h *host) scriptWord(n uint64, text string, args ...*api.Text) *nodepb.Word {
	return word(n, &api.Step{Action: &api.Step_Script{Script: &api.ScriptAction{File: h.parent.Add(text), Args: args}}})
}

func TestScript(t *testing.T) {
	h := newHost(t)
	for i, text := range []string{
		"echo \"$1\"\n",
		"#! /usr/bin/env sh \necho \"$1\"\n",
		"\ufeff#!/bin/sh -e\r\necho \"$1\"\r\n",
		"# comment\recho \"$1\"\r",
	} {
		h.do(h.scriptWord(uint64(i+1), text, literal("a  b")), success)
	}
	require.Equal(t, strings.Repeat("a  b\n", 4), h.allPrinted())
	h.do(h.scriptWord(5, "#!/bin/sh -e\nfalse\ntrue\n"), failed)
	left, _ := os.ReadDir(h.path(scratchDir))
	require.Empty(t, left)
}
