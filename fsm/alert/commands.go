package alert

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/txn"
)

// Apply runs one command.
func (s *State) Apply(tx *txn.Tx, command *statepb.AlertCommand) error {
	switch op := command.Op.(type) {
	case *statepb.AlertCommand_SetReceiver:
		return s.setReceiver(tx, op.SetReceiver)
	case *statepb.AlertCommand_RemoveReceiver:
		return s.removeReceiver(tx, op.RemoveReceiver)
	case *statepb.AlertCommand_Mute:
		return s.mute(tx, op.Mute)
	case *statepb.AlertCommand_Unmute:
		s.unmute(tx, op.Unmute.Run, op.Unmute.Hosts)
	case *statepb.AlertCommand_Upkeep:
		s.upkeep(tx, op.Upkeep.Renew)
	case *statepb.AlertCommand_Notices:
		return s.updateNotices(op.Notices)
	default:
		return txn.ErrUnknownCommand
	}
	return nil
}

func emit(tx *txn.Tx, key, kind, detail string) {
	tx.Emit(txn.Event{Topic: api.Event_alert, Key: key, Kind: kind, Detail: detail})
}

func (s *State) setReceiver(tx *txn.Tx, receiver *api.Receiver) error {
	old, exists := s.receivers.Get(receiver.Name)
	if !exists && s.receivers.Len() >= limits.Receivers {
		return api.Errorf(api.Error_too_large, "there are %d receivers, which is the limit; remove one first", limits.Receivers)
	}
	if exists && (old.Url != receiver.Url || old.Kind != receiver.Kind) {
		s.forgetNotices(receiver.Name)
	}
	s.receivers.Set(receiver.Name, receiver)
	emit(tx, receiver.Name, "receiver_set", receiver.Kind.String())
	return nil
}

func (s *State) removeReceiver(tx *txn.Tx, name string) error {
	if _, err := s.Receiver(name); err != nil {
		return err
	}
	s.receivers.Delete(name)
	s.forgetNotices(name)
	emit(tx, name, "receiver_removed", "")
	return nil
}

func (s *State) forgetNotices(receiver string) {
	for _, notice := range s.Notices(receiver) {
		s.notices.Delete(key{receiver, Identity(notice.Alert)})
	}
}

func (s *State) updateNotices(update *statepb.NoticeUpdate) error {
	name := update.Receiver.GetName()
	if receiver, _ := s.receivers.Get(name); !receiver.EqualVT(update.Receiver) {
		return api.Errorf(api.Error_conflict, "receiver %s has changed", name)
	}
	for _, a := range update.Sending {
		s.putNotice(&statepb.Notice{Receiver: name, Alert: a})
	}
	for _, a := range update.Delivered {
		s.putNotice(&statepb.Notice{Receiver: name, Alert: a, Delivered: true})
	}
	for _, a := range update.Resolved {
		s.notices.Delete(key{name, Identity(a)})
	}
	return nil
}

func (s *State) mute(tx *txn.Tx, mute *statepb.Mute) error {
	old, exists := s.mutes.Get(key{mute.Run, mute.Step})
	if !exists && s.mutes.Len() >= limits.Mutes {
		return api.Errorf(api.Error_too_large, "%d mutes have yet to lapse, which is the limit; give them a shorter `for`", limits.Mutes)
	}
	emit(tx, mute.Run, "muted", hostList(mute.Hosts, len(mute.Hosts)))
	if old.GetWallExpires() > tx.Wall.UnixNano() {
		mute.Hosts = append(mute.Hosts, old.Hosts...)
	}
	slices.Sort(mute.Hosts)
	mute.Hosts = slices.Compact(mute.Hosts)
	mute.Comment = clip(mute.Comment)
	mute.WallExpires = tx.Wall.UnixNano() + mute.Duration
	s.putMute(mute)
	return nil
}

func (s *State) unmute(tx *txn.Tx, run string, hosts []string) {
	slices.Sort(hosts)
	for _, old := range s.MutesOf(run) {
		mute := old.CloneVT()
		mute.Hosts = slices.DeleteFunc(mute.Hosts, func(host string) bool {
			_, found := slices.BinarySearch(hosts, host)
			return found
		})
		s.putMute(mute)
	}
	emit(tx, run, "unmuted", hostList(hosts, len(hosts)))
}

func (s *State) upkeep(tx *txn.Tx, renew []string) {
	now := tx.Wall.UnixNano()
	for _, run := range renew {
		for _, old := range s.MutesOf(run) {
			if len(old.Hosts) > 0 {
				mute := old.CloneVT()
				mute.WallExpires = now + mute.Duration
				s.putMute(mute)
			}
		}
	}
	for _, mute := range slices.Collect(s.Mutes()) {
		if mute.WallExpires <= now {
			s.mutes.Delete(key{mute.Run, mute.Step})
		}
	}
	for _, failure := range slices.Collect(s.Failures()) {
		if failure.WallExpires <= now {
			s.failures.Delete(key{failure.Run, failure.Step})
		}
	}
}

// StepFailed raises the alert of a step, or adds a host to it.
func (s *State) StepFailed(tx *txn.Tx, run, workflow string, step *api.Step, host, cause string) {
	k, now := key{run, step.Id}, tx.Wall.UnixNano()
	failure, exists := s.failures.Get(k)
	switch {
	case exists && failure.WallExpires > now:
		failure = failure.CloneVT()
	case !exists && s.failures.Len() >= limits.StepAlerts:
		return
	default:
		failure = &statepb.StepFailure{
			Run: run, Step: step.Id, Workflow: workflow, WallStarted: now,
			Severity: clip(step.Alert.GetSeverity()), Summary: clip(step.Alert.GetSummary()), Error: clip(cause),
		}
		emit(tx, run, "step_failed", step.Id)
	}
	if !slices.Contains(failure.Hosts, host) {
		if failure.Count++; len(failure.Hosts) < limits.StepAlertHosts {
			failure.Hosts = append(failure.Hosts, host)
		}
	}
	failure.WallExpires = now + int64(limits.StepAlertLife)
	s.failures.Set(k, failure)
}

// FailedHosts names the hosts of a step's alert, as far as it kept them.
func FailedHosts(failure *statepb.StepFailure) string {
	return hostList(failure.Hosts, int(failure.Count))
}

// hostList names the first few of total hosts.
func hostList(hosts []string, total int) string {
	hosts = hosts[:min(len(hosts), limits.StepAlertHosts)]
	if more := total - len(hosts); more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(hosts, ", "), more)
	}
	return strings.Join(hosts, ", ")
}

func clip(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), limits.AlertTextBytes)], "")
}
