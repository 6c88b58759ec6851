package steps

import (
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/supervise/proctest"
)

func TestWordRunsOnce(t *testing.T) {
	h := newHost(t)
	w := shellWord(1, "echo $MUSTER_ATTEMPT >> log; exit 7")
	for range 3 {
		h.order(directive{}, w)
	}
	require.EqualValues(t, 7, h.result(1, failed).GetExitCode())
	h.restart(func() {})
	require.EqualValues(t, 7, h.result(1, failed).GetExitCode(), "reported unasked")
	h.do(w, failed)
	h.do(retry(w, 2), failed)
	require.Equal(t, "1\n2\n", h.read("log"))
}

func TestSucceededStepRunsAgainOnlyIfAsked(t *testing.T) {
	h := newHost(t)
	w := shellWord(1, "echo $MUSTER_ATTEMPT >> log")
	h.do(w, success)
	h.order(directive{})
	require.NoError(t, h.unload())
	require.Empty(t, h.runs)
	h.do(retry(w, 2), success)
	require.Equal(t, "1\n", h.read("log"))
	w.Again = true
	h.do(retry(w, 3), success)
	require.Equal(t, "1\n2\n", h.read("log"))
}

func TestStaleOrdersStartNothing(t *testing.T) {
	h := newHost(t)
	h.order(directive{epoch: 5, sequence: 5, token: 5}, shellWord(1, "true"))
	h.result(1, success)
	h.restart(func() {})
	h.forgetReports()
	late := shellWord(2, "echo >> log")
	h.order(directive{epoch: 4, sequence: 9, token: 9}, late)
	h.order(directive{epoch: 5, sequence: 4, token: 5}, late)
	h.order(directive{run: "b", epoch: 5, sequence: 9, token: 4}, late)
	require.Empty(t, h.reports)

	h.order(directive{epoch: 5, sequence: 6, token: 5, stale: true}, late)
	require.NotEmpty(t, h.reported("a", 2).GetError())
	require.Equal(t, waiting, h.reported("a", 2).GetState())

	h.order(directive{epoch: 6, sequence: 1, token: 6}, late)
	h.result(2, success)
	require.Equal(t, "\n", h.read("log"))
}

func TestCancel(t *testing.T) {
	h := newHost(t)
	started, unstarted := shellWord(1, "setsid sleep 120 & echo $! $$ > pids; wait"), shellWord(2, "echo >> log")
	h.order(directive{}, started)
	tree := proctest.AwaitPIDs(t, h.file("pids"))
	h.restart(func() {})
	started.Cancel, unstarted.Cancel = true, true
	h.order(directive{sequence: 1}, started, unstarted)
	h.result(1, cancelled)
	h.result(2, notStarted)
	require.Empty(t, proctest.Alive(tree...))
	require.NoFileExists(t, h.file("log"))
}

func TestTimeout(t *testing.T) {
	h := newHost(t)
	w := shellWord(1, "trap 'exit 0' TERM; sleep 120 & wait")
	w.Spec.Timeout = durationpb.New(200 * time.Millisecond)
	report := h.do(w, failed)
	require.Equal(t, "timed out after 200ms", report.GetError())
	require.NotZero(t, report.GetExitCode())
}

func TestNothingOverlapsAnAttemptThatIsBeingKilled(t *testing.T) {
	const slowToDie = "trap '" + gate + "; echo first >> log; exit' TERM; echo > ready; while :; do sleep 0.01; done"
	second := "echo second >> log"
	for name, c := range map[string]struct {
		next directive
		word *nodepb.Word
	}{
		"retry":       {directive{run: "a", sequence: 1}, retry(shellWord(1, second), 2)},
		"finally":     {directive{run: "a", sequence: 1}, shellWord(2, second)},
		"another run": {directive{run: "b", token: 2}, shellWord(2, second)},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.order(directive{}, shellWord(1, slowToDie))
			proctest.AwaitFile(t, h.file("ready"))
			h.order(c.next, c.word)
			require.Contains(t, h.reported(c.next.run, 2).GetError(), "still alive")
			h.write("go", "")
			proctest.Await(t, "the second word", func() bool {
				h.order(c.next, c.word)
				return h.reported(c.next.run, 2).GetState() == success
			})
			require.Equal(t, "first\nsecond\n", h.read("log"))
		})
	}
}

func TestReadOnlyRunsAndParallelWordsDoNotWait(t *testing.T) {
	h := newHost(t)
	h.order(directive{}, shellWord(1, gate), shellWord(2, "true"))
	h.result(2, success)
	h.order(directive{run: "b", readOnly: true}, shellWord(1, "touch go"))
	h.result(1, success)
}

func TestStepOutlivesTheAgent(t *testing.T) {
	h := newHost(t)
	w := shellWord(1, `echo 10 >> $MUSTER_PROGRESS; echo 42.5% >> $MUSTER_PROGRESS; echo $PPID > supervisor; `+gate+`; echo $MUSTER_ATTEMPT`)
	h.order(directive{}, w)
	supervisor := proctest.AwaitPIDs(t, h.file("supervisor"))
	h.restart(func() {})
	require.Equal(t, running, h.reported("a", 1).GetState())
	require.EqualValues(t, 42, h.reported("a", 1).GetProgress())
	h.restart(func() {
		h.write("go", "")
		proctest.AwaitGone(t, supervisor...)
	})
	h.do(w, success)
	require.Equal(t, "1\n", h.allPrinted())
}

func TestLostResultIsUnknown(t *testing.T) {
	h := newHost(t)
	w := shellWord(1, "echo $MUSTER_ATTEMPT >> log; echo $PPID > supervisor; "+gate)
	h.order(directive{}, w)
	supervisor := proctest.AwaitPIDs(t, h.file("supervisor"))[0]
	h.restart(func() { proctest.Signal(t, supervisor, syscall.SIGKILL) })
	h.do(w, unknown)
	h.write("go", "")
	h.do(retry(w, 2), unknown)
	require.Equal(t, "1\n", h.read("log"))
	w.RerunUnknown = true
	h.do(retry(w, 3), success)
	require.Equal(t, "1\n2\n", h.read("log"))
}

func TestStepDoesNotStartUnlessJournalled(t *testing.T) {
	h := newHost(t)
	h.do(shellWord(1, "true"), success)
	h.journal.committing.Lock()
	h.journal.db.MaxSize = 1
	h.journal.committing.Unlock()
	h.journal.set("", "filler\x00", make([]byte, 1<<20))
	require.Contains(t, h.do(shellWord(2, "echo >> log"), failed).GetError(), "write the step journal")
	require.NoFileExists(t, h.file("log"))
	h.journal.set("", "filler\x00", nil)
	h.journal.committing.Lock()
	h.journal.db.MaxSize = 0
	h.journal.committing.Unlock()
}

func TestNewerJournalIsRefusedUntouched(t *testing.T) {
	path := t.TempDir() + "/journal.db"
	db, err := bolt.Open(path, 0o600, nil)
	require.NoError(t, err)
	require.NoError(t, db.Update(func(tx *bolt.Tx) error {
		b, _ := tx.CreateBucket(bucket)
		return b.Put([]byte(headerKey), encode(&nodepb.JournalHeader{Version: journalVersion + 1}))
	}))
	require.NoError(t, db.Close())
	before, _ := os.ReadFile(path)
	_, _, err = openJournal(path)
	require.ErrorContains(t, err, "run a newer Muster")
	after, _ := os.ReadFile(path)
	require.Equal(t, before, after)
}

func TestRetention(t *testing.T) {
	h := newHost(t)
	h.do(shellWord(1, "echo old"), success)
	h.order(directive{run: "b", sequence: 1})
	require.NoError(t, h.retain(retention{runs: 1, age: time.Hour, outputBytes: 4}))
	require.Equal(t, "old\n", h.allPrinted(), "the run still has a word")

	require.NoError(t, h.retain(retention{runs: 2, age: time.Hour, outputBytes: 3}))
	require.Equal(t, outputDeleted, h.allPrinted())

	h.do(shellWord(2, "echo new"), success)
	h.order(directive{})
	h.order(directive{run: "c", sequence: 1})
	require.NoError(t, h.retain(retention{runs: 1, age: time.Hour, outputBytes: 4}))
	h.restart(func() {})
	require.Empty(t, h.allPrinted())
	files, _ := os.ReadDir(h.path(outputDir))
	require.Empty(t, files)
}

func BenchmarkStep(b *testing.B) {
	reports := make(chan []byte, 16)
	r, err := Open(Config{Dir: b.TempDir(), WorkDir: b.TempDir(), Logger: hclog.NewNullLogger(), Report: func(report []byte) { reports <- report }})
	require.NoError(b, err)
	defer r.Close()
	b.ReportAllocs()
	for n := uint64(1); b.Loop(); n++ {
		order := &nodepb.Order{Run: "a", Sequence: n, Words: []*nodepb.Word{runWord(n, literal("true"))}}
		require.NoError(b, r.obey(0, true, order, &nodepb.HostOrder{Words: []uint64{n}, Token: 1}))
		for report := (&nodepb.Report{}); len(report.Words) == 0 || report.Words[0].State != success; {
			report.Reset()
			require.NoError(b, report.UnmarshalVT(<-reports))
		}
	}
}
