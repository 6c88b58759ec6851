// Package alert holds where alerts go, what silences them, and what each receiver has been told.
// Which hosts are in trouble is not recorded here: the controller reads that from the hosts.
package alert

import (
	"iter"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/table"
)

// key orders rows by their owner, a run or a receiver.
type key struct{ owner, name string }

func (k key) less(other key) bool {
	if k.owner != other.owner {
		return k.owner < other.owner
	}
	return k.name < other.name
}

// owned returns the rows of one owner.
func owned[V any](t table.Table[key, V], owner string) (rows []V) {
	for k, row := range t.From(key{owner: owner}) {
		if k.owner != owner {
			break
		}
		rows = append(rows, row)
	}
	return rows
}

// Identity is the same for two alerts exactly when they are about the same trouble.
func Identity(a *api.Alert) string { return a.Name + " " + a.Host + a.Run + " " + a.Step }

// State holds receivers, mutes, step alerts and notices. The records that it returns must not be changed.
type State struct {
	receivers table.Table[string, *api.Receiver]
	mutes     table.Table[key, *statepb.Mute]        // by run and step
	failures  table.Table[key, *statepb.StepFailure] // by run and step
	notices   table.Table[key, *statepb.Notice]      // by receiver and Identity
}

// New returns a state with no receiver.
func New() *State {
	return &State{
		receivers: table.New[string, *api.Receiver](),
		mutes:     table.NewFunc[key, *statepb.Mute](key.less),
		failures:  table.NewFunc[key, *statepb.StepFailure](key.less),
		notices:   table.NewFunc[key, *statepb.Notice](key.less),
	}
}

// Clone returns an independent state in constant time.
func (s *State) Clone() *State {
	return &State{s.receivers.Clone(), s.mutes.Clone(), s.failures.Clone(), s.notices.Clone()}
}

// Save writes the state to a snapshot.
func (s *State) Save(w *table.Writer) {
	table.WriteList(w, s.receivers.Values())
	table.WriteList(w, s.mutes.Values())
	table.WriteList(w, s.failures.Values())
	table.WriteList(w, s.notices.Values())
}

// Load fills a new state from what Save wrote.
func (s *State) Load(r *table.Reader) {
	for receiver := range table.ReadList[api.Receiver](r) {
		s.receivers.Set(receiver.Name, receiver)
	}
	for mute := range table.ReadList[statepb.Mute](r) {
		s.putMute(mute)
	}
	for failure := range table.ReadList[statepb.StepFailure](r) {
		s.failures.Set(key{failure.Run, failure.Step}, failure)
	}
	for notice := range table.ReadList[statepb.Notice](r) {
		s.putNotice(notice)
	}
}

// Receiver finds one by name.
func (s *State) Receiver(name string) (*api.Receiver, error) {
	if receiver, ok := s.receivers.Get(name); ok {
		return receiver, nil
	}
	return nil, api.Errorf(api.Error_not_found, "there is no receiver %.80q; `muster alert receiver list` shows those that exist", name)
}

// Receivers ranges over them by name.
func (s *State) Receivers() iter.Seq[*api.Receiver] { return s.receivers.Values() }

// Mutes ranges over them by run and step. Some may have lapsed.
func (s *State) Mutes() iter.Seq[*statepb.Mute] { return s.mutes.Values() }

// MutesOf returns those of one run.
func (s *State) MutesOf(run string) []*statepb.Mute { return owned(s.mutes, run) }

// Failures ranges over the alerts of steps by run and step. Some may have lapsed.
func (s *State) Failures() iter.Seq[*statepb.StepFailure] { return s.failures.Values() }

// Notices returns the alerts that a receiver may believe to be firing.
func (s *State) Notices(receiver string) []*statepb.Notice { return owned(s.notices, receiver) }

func (s *State) putMute(mute *statepb.Mute) { s.mutes.Set(key{mute.Run, mute.Step}, mute) }

func (s *State) putNotice(notice *statepb.Notice) {
	s.notices.Set(key{notice.Receiver, Identity(notice.Alert)}, notice)
}
