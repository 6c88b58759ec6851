package steps

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/fanout"
	"github.com/muster-fleet/muster/internal/filestore/storetest"
	"github.com/muster-fleet/muster/internal/supervise/proctest"
	"github.com/muster-fleet/muster/internal/workflow/plantext"
)

const (
	waiting    = nodepb.WordReport_waiting
	running    = nodepb.WordReport_running
	success    = nodepb.WordReport_succeeded
	failed     = nodepb.WordReport_failed
	unknown    = nodepb.WordReport_unknown
	cancelled  = nodepb.WordReport_cancelled
	notStarted = nodepb.WordReport_not_started
)

// A host is a Runner, and the test is its controller.
type host struct {
	*Runner
	t        *testing.T
	parent   *storetest.Node
	restarts chan struct{}

	reportsMu sync.Mutex
	reports   map[string]*nodepb.Report
}

func newHost(t *testing.T) *host {
	t.Parallel()
	h := &host{t: t, parent: storetest.Start(t, nil), restarts: make(chan struct{}, 1)}
	dir := t.TempDir()
	config := Config{
		Host: "web-1", Dir: dir, WorkDir: t.TempDir(), Logger: hclog.NewNullLogger(), Parent: h.parent.Conn,
		RebootCommand: "echo reboot >> log", BootIDFile: filepath.Join(dir, "boot_id"),
		Restart: func() { h.restarts <- struct{}{} }, Executable: "true",
		Report: func(payload []byte) {
			report := &nodepb.Report{}
			if err := report.UnmarshalVT(payload); err != nil {
				t.Error(err)
			}
			h.reportsMu.Lock()
			defer h.reportsMu.Unlock()
			h.reports[report.GetRun()] = report
		},
	}
	require.NoError(t, os.WriteFile(config.BootIDFile, []byte("first\n"), 0o600))
	h.open(config)
	t.Cleanup(func() { require.NoError(t, h.Close()) })
	return h
}

func (h *host) open(config Config) {
	h.forgetReports()
	var err error
	h.Runner, err = Open(config)
	require.NoError(h.t, err)
}

func (h *host) forgetReports() {
	h.reportsMu.Lock()
	defer h.reportsMu.Unlock()
	h.reports = map[string]*nodepb.Report{}
}

// restart calls meanwhile when there is no agent.
func (h *host) restart(meanwhile func()) {
	require.NoError(h.t, h.Close())
	meanwhile()
	h.open(h.config)
	h.Attached()
}

// A directive is an order; its zero fields stand for a fresh one of run "a", with token 1.
type directive struct {
	run             string
	epoch, sequence uint64
	token           uint64
	readOnly, stale bool
	secrets         map[string]string
}

func (h *host) order(d directive, words ...*nodepb.Word) {
	shared := &nodepb.Order{Run: cmp.Or(d.run, "a"), Sequence: d.sequence, Words: words}
	private := &nodepb.HostOrder{Labels: map[string]string{"rack": "b"}, Secrets: d.secrets}
	for _, word := range words {
		private.Words = append(private.Words, word.GetNumber())
	}
	if len(words) > 0 && !d.readOnly {
		private.Token = cmp.Or(d.token, 1)
	}
	h.Order(fanout.Order{Epoch: d.epoch, Fresh: !d.stale, Payload: encode(shared), Private: encode(private)})
}

func (h *host) reported(run string, word uint64) *nodepb.WordReport {
	h.reportsMu.Lock()
	defer h.reportsMu.Unlock()
	for _, report := range h.reports[run].GetWords() {
		if report.GetWord() == word {
			return report
		}
	}
	return nil
}

// result waits for a word of run "a" to end, and checks how.
func (h *host) result(word uint64, want nodepb.WordReport_State) *nodepb.WordReport {
	h.t.Helper()
	proctest.Await(h.t, "a result", func() bool { return h.reported("a", word).GetState() > running })
	report := h.reported("a", word)
	require.Equal(h.t, want, report.GetState(), "%v", report)
	return report
}

// do orders one word and waits for it.
func (h *host) do(word *nodepb.Word, want nodepb.WordReport_State) *nodepb.WordReport {
	h.t.Helper()
	h.order(directive{}, word)
	return h.result(word.GetNumber(), want)
}

func (h *host) file(name string) string { return filepath.Join(h.config.WorkDir, name) }

func (h *host) read(name string) string {
	content, _ := os.ReadFile(h.file(name))
	return string(content)
}

func (h *host) write(name, content string) {
	require.NoError(h.t, os.WriteFile(h.file(name), []byte(content), 0o600))
}

// printed reads on from a cursor, in answers of the given size.
func (h *host) printed(cursor string, size uint32) (text, next string) {
	for answer := (&api.HostOutput{More: true}); answer.GetMore(); cursor = answer.GetCursor() {
		answer.Reset()
		require.NoError(h.t, answer.UnmarshalVT(h.Answer(h.t.Context(), encode(&nodepb.OutputQuery{Run: "a", Cursor: cursor, MaxBytes: size}))))
		for _, chunk := range answer.GetChunks() {
			require.Empty(h.t, chunk.GetUnavailable())
			text += string(chunk.GetData())
		}
	}
	return text, cursor
}

func (h *host) allPrinted() string {
	text, _ := h.printed("", 1000)
	return text
}

// word makes word n an attempt at step n.
func word(n uint64, step *api.Step) *nodepb.Word {
	step.Id, step.Timeout = fmt.Sprint("step", n), durationpb.New(time.Minute)
	return &nodepb.Word{Number: n, Step: uint32(n), Attempt: 1, Spec: step}
}

func shellWord(n uint64, text string) *nodepb.Word {
	return word(n, &api.Step{Action: &api.Step_Shell{Shell: &api.ShellAction{Text: text}}})
}

func runWord(n uint64, argv ...*api.Text) *nodepb.Word {
	return word(n, &api.Step{Action: &api.Step_Run{Run: &api.RunAction{Argv: argv}}})
}

func retry(w *nodepb.Word, number uint64) *nodepb.Word {
	w = w.CloneVT()
	w.Number, w.Attempt = number, w.Attempt+1
	return w
}

var literal = plantext.Literal

func secret(name string) *api.Text {
	return &api.Text{Parts: []*api.TextPart{{Part: &api.TextPart_Secret{Secret: name}}}}
}

// gate is shell text that waits for the test to write the file "go".
const gate = "until [ -e go ]; do sleep 0.01; done"
