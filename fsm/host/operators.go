package host

import (
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/selector"
	"github.com/muster-fleet/muster/internal/txn"
)

// Each of these commands checks every host before it changes any, and returns their names.

// Add records hosts as Creating.
func (s *State) Add(tx *txn.Tx, request *api.AddHostsRequest) (*api.HostNames, error) {
	names := distinct(request.Names)
	for _, name := range names {
		if host, taken := s.hosts.Get(name); taken {
			return nil, api.Errorf(api.Error_exists, "the host %s exists, and is %s", name, host.Status)
		}
	}
	if err := CheckRoom(s.Len() + len(names)); err != nil {
		return nil, err
	}
	labels := selector.FormatLabels(request.Labels)
	for _, name := range names {
		s.hosts.Set(name, &statepb.Host{
			Name: name, Status: api.Host_Creating, Since: int64(tx.Now), WallSince: tx.Wall.UnixNano(), Labels: labels,
		})
		s.changes = append(s.changes, Change{Name: name, To: api.Host_Creating})
		emit(tx, name, api.Host_Creating.String(), "")
	}
	return &api.HostNames{Names: names}, nil
}

// CheckRoom refuses a number of hosts above the limit.
func CheckRoom(hosts int) error {
	if hosts > limits.Hosts {
		return api.Errorf(api.Error_too_large, "a cluster holds at most %d hosts; remove and purge some", limits.Hosts)
	}
	return nil
}

// Remove applies the event Remove. A host that is Removed already stays so.
func (s *State) Remove(tx *txn.Tx, names []string) (*api.HostNames, error) {
	names = distinct(names)
	for _, name := range names {
		host, err := s.Find(name)
		if err != nil {
			return nil, err
		}
		if _, ok := Next(host.Status, api.HostTransition_Remove); ok || host.Status == api.Host_Removed {
			continue
		}
		advice := "try again in a moment"
		if purgeable(host.Status) {
			advice = "delete its record with `muster host purge " + name + "`"
		}
		return nil, api.Errorf(api.Error_conflict, "%s cannot be removed while it is %s; %s", name, host.Status, advice)
	}
	for _, name := range names {
		host, _ := s.hosts.Get(name)
		s.Observe(tx, &statepb.HostObservation{
			Name: name, From: host.Status, Event: api.HostTransition_Remove, Reason: "removed by " + tx.Actor,
		})
	}
	return &api.HostNames{Names: names}, nil
}

// Purge deletes records. It also accepts a name without one if enrolled says that an agent has it,
// as happens when an agent enrols and never connects.
func (s *State) Purge(tx *txn.Tx, names []string, enrolled func(name string) bool) (*api.HostNames, error) {
	names = distinct(names)
	for _, name := range names {
		host, err := s.Find(name)
		if err != nil && !enrolled(name) {
			return nil, err
		}
		if err == nil && !purgeable(host.Status) {
			return nil, api.Errorf(api.Error_conflict,
				"%s is %s, and only a host that is Creating, Error or Removed can be purged; first run `muster host remove %[1]s`", name, host.Status)
		}
	}
	for _, name := range names {
		host, _ := s.hosts.Get(name)
		s.hosts.Delete(name)
		s.histories.Delete(name)
		s.changes = append(s.changes, Change{Name: name, From: host.GetStatus()})
		emit(tx, name, "purged", "")
	}
	return &api.HostNames{Names: names}, nil
}

func purgeable(status api.Host_Status) bool {
	return status == api.Host_Creating || status == api.Host_Error || status == api.Host_Removed
}

// Label changes the labels that operators set.
func (s *State) Label(tx *txn.Tx, request *api.LabelHostsRequest) (*api.HostNames, error) {
	hosts, err := s.Select(request.Selector)
	if err != nil {
		return nil, err
	}
	relabelled := make([]*statepb.Host, len(hosts))
	for i, host := range hosts {
		labels, agents := splitLabels(host.Labels), splitLabels(host.Attachment.GetFacts().GetLabels())
		maps.Copy(labels, request.Set)
		for _, key := range request.Remove {
			if labels[key] = ""; agents[key] == "" {
				delete(labels, key)
			}
		}
		if len(labels) > limits.HostLabels {
			return nil, api.Errorf(api.Error_too_large, "%s would have more than %d labels", host.Name, limits.HostLabels)
		}
		relabelled[i] = host.CloneVT()
		relabelled[i].Labels = selector.FormatLabels(labels)
	}
	for i, host := range relabelled {
		if !slices.Equal(host.Labels, hosts[i].Labels) {
			s.hosts.Set(host.Name, host)
			emit(tx, host.Name, "labelled", strings.Join(selector.FormatLabels(Labels(host)), ","))
		}
	}
	return namesOf(hosts), nil
}

// SetMaintenance sets or clears the flag, which is apart from the status.
func (s *State) SetMaintenance(tx *txn.Tx, request *api.SetMaintenanceRequest) (*api.HostNames, error) {
	hosts, err := s.Select(request.Selector)
	if err != nil {
		return nil, err
	}
	kind, reason := "maintenance_ended", ""
	if request.Maintenance {
		kind, reason = "maintenance_started", request.Reason
	}
	for _, host := range hosts {
		if host.Maintenance == request.Maintenance && host.MaintenanceReason == reason {
			continue
		}
		host = host.CloneVT()
		host.Maintenance, host.MaintenanceReason = request.Maintenance, reason
		s.hosts.Set(host.Name, host)
		s.changes = append(s.changes, Change{Name: host.Name, From: host.Status, To: host.Status})
		emit(tx, host.Name, kind, reason)
	}
	return namesOf(hosts), nil
}

func distinct(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

func namesOf(hosts []*statepb.Host) *api.HostNames {
	names := &api.HostNames{Names: make([]string, len(hosts))}
	for i, host := range hosts {
		names.Names[i] = host.Name
	}
	return names
}
