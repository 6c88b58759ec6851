package fsm_test

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/internal/table"
	"github.com/muster-fleet/muster/internal/txn"
)

func TestWhatANewerReleaseWroteIsRefusedNotSkipped(t *testing.T) {
	// An operation that this release has no field for decodes as none.
	for _, command := range []*statepb.Command{{}, {Op: &statepb.Command_Lock{Lock: &statepb.LockCommand{}}}} {
		if _, err := fsm.New().Apply(&txn.Tx{}, []*statepb.Command{command}); !errors.Is(err, txn.ErrUnknownCommand) {
			t.Errorf("%v gave %v", command, err)
		}
	}

	var snapshot bytes.Buffer
	w := table.NewWriter(&snapshot)
	w.Write(&statepb.Counters{Format: 1000})
	if err := w.Flush(); err != nil {
		t.Fatal(err)
	}
	if _, err := fsm.Load(&snapshot); err == nil || !strings.Contains(err.Error(), "format 1000") {
		t.Errorf("a newer snapshot gave %v", err)
	}
}

func TestASnapshotThatIsCutShortIsRefused(t *testing.T) {
	state := fsm.New()
	applyAt(t, state, 1, &statepb.Command{Actor: "ann", Op: &statepb.Command_Register{Register: &statepb.RegisterClient{}}})
	whole := save(t, state)
	for length := range whole {
		if _, err := fsm.Load(bytes.NewReader(whole[:length])); err == nil {
			t.Errorf("%d of %d bytes were taken for a snapshot", length, len(whole))
		}
	}
}
