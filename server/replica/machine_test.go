package replica

import (
	"fmt"
	"testing"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/raftstore"
)

// BenchmarkLockCycle is what every server spends on one lock and unlock, from the log entry on.
func BenchmarkLockCycle(b *testing.B) {
	const sessions, clients = 512, 8
	m := &machine{feed: newFeed(), state: fsm.New()}
	apply := func(entry [][]byte) {
		results, err := m.Apply(raftstore.Stamp{Time: 1}, entry)
		if err != nil || results[0].Err != nil {
			b.Fatal(err, results)
		}
	}
	encode := func(command *statepb.Command) []byte {
		command.Actor = "admin"
		data, _ := command.MarshalVT()
		return data
	}
	var sequence uint64
	entry := func(command func(session uint64) *statepb.LockCommand) (entry [][]byte) {
		acknowledged := sequence + 1
		for i := range uint64(sessions) {
			sequence++
			entry = append(entry, encode(&statepb.Command{
				Origin: &statepb.Origin{Client: 1 + i*clients/sessions, Sequence: sequence, Acknowledged: acknowledged},
				Op:     &statepb.Command_Lock{Lock: command(1 + i*37%sessions)},
			}))
		}
		return entry
	}
	for range clients {
		apply([][]byte{encode(&statepb.Command{Op: &statepb.Command_Register{Register: &statepb.RegisterClient{}}})})
	}
	apply(entry(func(uint64) *statepb.LockCommand {
		return &statepb.LockCommand{Op: &statepb.LockCommand_Open{Open: &api.OpenSessionRequest{Ttl: durationpb.New(limits.MaxSessionTTL)}}}
	}))
	var entries [][][]byte
	for range 1 + b.N/sessions {
		entries = append(entries, entry(func(session uint64) *statepb.LockCommand {
			return &statepb.LockCommand{Op: &statepb.LockCommand_Acquire{Acquire: &api.AcquireRequest{Session: session, Claim: 1, Name: fmt.Sprint("lock-", session)}}}
		}), entry(func(session uint64) *statepb.LockCommand {
			return &statepb.LockCommand{Op: &statepb.LockCommand_Release{Release: &api.ReleaseRequest{Session: session, Claim: 1}}}
		}))
	}
	b.ReportAllocs()
	b.ResetTimer()
	for _, entry := range entries {
		apply(entry)
	}
}
