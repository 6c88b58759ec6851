package fsm

import (
	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm/host"
	"github.com/muster-fleet/muster/fsm/lock"
	"github.com/muster-fleet/muster/internal/txn"
)

func (s *State) applyHost(tx *txn.Tx, command *statepb.HostCommand) (txn.Value, error) {
	switch op := command.Op.(type) {
	case *statepb.HostCommand_Observe:
		return s.observeHosts(tx, op.Observe.Observations), nil
	case *statepb.HostCommand_Add:
		return s.Hosts.Add(tx, op.Add)
	case *statepb.HostCommand_Remove:
		return s.Hosts.Remove(tx, op.Remove.Names)
	case *statepb.HostCommand_Purge:
		purged, err := s.Hosts.Purge(tx, op.Purge.Names, s.hasAgent)
		for _, name := range purged.GetNames() {
			s.Access.RemoveNode(tx, api.Rule_agent, name)
		}
		return purged, err
	case *statepb.HostCommand_Label:
		return s.Hosts.Label(tx, op.Label)
	case *statepb.HostCommand_Maintenance:
		return s.Hosts.SetMaintenance(tx, op.Maintenance)
	default:
		return nil, txn.ErrUnknownCommand
	}
}

// observeHosts returns the moves that it started.
func (s *State) observeHosts(tx *txn.Tx, observations []*statepb.HostObservation) *api.RebalanceHostsResponse {
	started := &api.RebalanceHostsResponse{}
	for _, seen := range observations {
		// A judgement made just before a purge must not bring the record back.
		if s.hasAgent(seen.Name) && s.Hosts.Observe(tx, seen) && seen.MovingTo != nil {
			moving, _ := s.Hosts.Get(seen.Name)
			started.Moves = append(started.Moves, &api.HostMove{
				Name: seen.Name, From: moving.Attachment.GetParent().GetName(), To: seen.MovingTo.Name,
			})
		}
	}
	return started
}

func (s *State) hasAgent(name string) bool {
	_, ok := s.Access.Node(api.Rule_agent, name)
	return ok
}

// applyAccess joins an agent's enrolment to its host: one that was added ahead of time becomes
// Error if it fails. An unknown token does not count, or any stranger could change a status.
func (s *State) applyAccess(tx *txn.Tx, command *statepb.AccessCommand) (txn.Value, error) {
	node := command.GetEnrol().GetNode()
	if node.GetRole() != api.Rule_agent {
		return s.Access.Apply(tx, command)
	}
	record, known := s.Hosts.Get(node.Name)
	if err := host.CheckRoom(s.Hosts.Len() + 1); err != nil && !known {
		return nil, err
	}
	_, genuine := s.Access.TokenByHash(command.GetEnrol().TokenHash)
	value, err := s.Access.Apply(tx, command)
	switch {
	case err == nil || !genuine:
	case api.HasCode(err, api.Error_exists) && record.GetStatus() != api.Host_Creating:
		err = api.Errorf(api.Error_exists, "%v, or if it replaces that machine, first run `muster host remove %s` and `muster host purge %[2]s`", err, node.Name)
	default:
		s.Hosts.Observe(tx, &statepb.HostObservation{
			Name: node.Name, From: api.Host_Creating, Event: api.HostTransition_Error, Reason: "its enrolment failed: " + err.Error(),
		})
	}
	return value, err
}

// Observe returns the command that applies events to hosts.
func Observe(events []*statepb.HostObservation) *statepb.Command {
	observe := &statepb.HostCommand_Observe{Observe: &statepb.HostObservations{Observations: events}}
	return &statepb.Command{Op: &statepb.Command_Host{Host: &statepb.HostCommand{Op: observe}}}
}

// AdmitAgent refuses the certificate of a host that has been removed or purged.
func (s *State) AdmitAgent(name, id string) error {
	node, _ := s.Access.Node(api.Rule_agent, name)
	if record, _ := s.Hosts.Get(name); node.GetId() != id || record.GetStatus() == api.Host_Removed {
		return api.Errorf(api.Error_denied,
			"the host %s has been removed from the cluster; to bring it back, run `muster host purge %[1]s`, and join with an empty data folder", name)
	}
	return nil
}

// HostInUse reports whether a run holds the host.
func (s *State) HostInUse(name string) bool {
	return s.Locks.Holder(lock.ID{Space: statepb.Claim_host, Name: name}) != nil
}
