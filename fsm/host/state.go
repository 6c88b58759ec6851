// Package host holds the inventory: each host's status, labels and recent history.
//
// A status changes only by a row of the transition table. Which event has happened is for the
// controller to judge, from evidence that stays out of the log.
package host

import (
	"iter"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/selector"
	"github.com/muster-fleet/muster/internal/table"
)

// State is the inventory. The records that it returns must not be changed.
type State struct {
	hosts     table.Table[string, *statepb.Host]
	histories table.Table[string, []*api.HostTransition]
	changes   []Change
}

// Change is a change to a host's status, or to whether it is in maintenance. From and To are equal
// for the second kind; From is none for a new record, and To is none for a purged one.
type Change struct {
	Name     string
	From, To api.Host_Status
	Event    api.HostTransition_Event
	Reason   string
}

// New returns an empty inventory.
func New() *State {
	return &State{hosts: table.New[string, *statepb.Host](), histories: table.New[string, []*api.HostTransition]()}
}

// Clone returns an independent state in constant time.
func (s *State) Clone() *State { return &State{hosts: s.hosts.Clone(), histories: s.histories.Clone()} }

// Save writes the state to a snapshot.
func (s *State) Save(w *table.Writer) {
	table.WriteList(w, func(yield func(*statepb.HostSnapshot) bool) {
		for host := range s.All() {
			if !yield(&statepb.HostSnapshot{Host: host, History: s.History(host.Name)}) {
				return
			}
		}
	})
}

// Load fills a new state from what Save wrote.
func (s *State) Load(r *table.Reader) {
	for saved := range table.ReadList[statepb.HostSnapshot](r) {
		s.hosts.Set(saved.Host.GetName(), saved.Host)
		s.histories.Set(saved.Host.GetName(), saved.History)
	}
}

// TakeChanges returns the changes made since it was last called.
func (s *State) TakeChanges() []Change {
	changes := s.changes
	s.changes = nil
	return changes
}

// Len counts the records, those of removed hosts included.
func (s *State) Len() int { return s.hosts.Len() }

// Get returns a host's record, and whether there is one.
func (s *State) Get(name string) (*statepb.Host, bool) { return s.hosts.Get(name) }

// Find returns a host's record, or an error for the user.
func (s *State) Find(name string) (*statepb.Host, error) {
	if host, ok := s.hosts.Get(name); ok {
		return host, nil
	}
	return nil, api.Errorf(api.Error_not_found, "no host is named %.80q; `muster host list` shows them", name)
}

// All ranges over every record by name.
func (s *State) All() iter.Seq[*statepb.Host] { return s.hosts.Values() }

// History returns a host's latest transitions, oldest first.
func (s *State) History(name string) []*api.HostTransition {
	history, _ := s.histories.Get(name)
	return history
}

// Select returns the hosts that a selector matches, by name. It is an error for it to match none,
// or to name a host that does not exist.
func (s *State) Select(text string) ([]*statepb.Host, error) {
	parsed, err := selector.Parse(text)
	if err != nil {
		return nil, api.Errorf(api.Error_invalid, "%v", err)
	}
	for _, name := range parsed.Names() {
		if _, err := s.Find(name); err != nil {
			return nil, err
		}
	}
	var selected []*statepb.Host
	for host := range s.All() {
		if Matches(parsed, host) {
			selected = append(selected, host)
		}
	}
	if len(selected) == 0 {
		return nil, api.Errorf(api.Error_not_found, "no host matches %.200q; `muster host list` shows the hosts and their labels", text)
	}
	return selected, nil
}

// Matches reports whether a selector picks a host.
func Matches(s selector.Selector, host *statepb.Host) bool { return s.Matches(Subject(host)) }

// Subject returns what a selector sees of a host.
func Subject(host *statepb.Host) selector.Host {
	return selector.Host{Name: host.Name, Status: host.Status.String(), Labels: Labels(host)}
}

// Labels returns a host's labels: its agent's, overridden by those that operators set.
func Labels(host *statepb.Host) map[string]string {
	labels := splitLabels(host.GetAttachment().GetFacts().GetLabels())
	for key, value := range splitLabels(host.GetLabels()) {
		if labels[key] = value; value == "" {
			delete(labels, key)
		}
	}
	return labels
}

func splitLabels(pairs []string) map[string]string {
	labels := make(map[string]string, len(pairs))
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		labels[key] = value
	}
	return labels
}

// Describe returns a host as users see it, without its history.
func Describe(host *statepb.Host) *api.Host {
	facts := host.Attachment.GetFacts()
	return &api.Host{
		Name:              host.Name,
		Status:            host.Status,
		Since:             timestamppb.New(time.Unix(0, host.WallSince)),
		Labels:            Labels(host),
		Parent:            host.Attachment.GetParent().GetName(),
		Version:           facts.GetVersion(),
		Maintenance:       host.Maintenance,
		MaintenanceReason: host.MaintenanceReason,
		Relay:             facts.GetRelayAddress() != "",
		Address:           facts.GetGossipAddress(),
		Platform:          facts.GetPlatform(),
	}
}
