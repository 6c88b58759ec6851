package netconf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/fsm/lock"
	"github.com/muster-fleet/muster/internal/configtree"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/txn"
	"github.com/muster-fleet/muster/server/replica"
)

const streamName = "NETCONF"

var errBehind = errors.New("the subscriber fell behind the events that are kept")

// subscription follows a store's events in this server's copy (RFC 5277).
type subscription struct {
	filter    *filter
	interests []replica.Interest
	changed   <-chan struct{}
	stop      func()
	// after is the revision of the last event that was looked at, and granted the token of the
	// last grant that was announced.
	after, granted uint64
}

func (s *session) subscribe(ctx context.Context, c *call) error {
	f, filterErr := readFilter(c.parameters["filter"])
	_, streamErr := c.choice("stream", streamName)
	if err := cmp.Or(filterErr, streamErr, refuseReplay(c)); err != nil {
		return err
	}
	if s.subscription != nil {
		return failure(operationFailed, "this session has a subscription already")
	}
	sub := &subscription{filter: f, interests: []replica.Interest{
		{Topic: api.Event_config, Key: s.store}, {Topic: api.Event_lock, Key: lockKey(s.store)}, {Topic: api.Event_session, Key: lock.NetconfKey(s.store)},
	}}
	sub.changed, sub.stop = s.rpc.Replica.Subscribe(sub.interests...)
	state, _, err := s.read(ctx)
	if err != nil {
		sub.stop()
		return err
	}
	sub.after, sub.granted, s.subscription = state.Revision(), state.Configs.Holder(s.store).GetToken(), sub
	return nil
}

func refuseReplay(c *call) error {
	if !c.has("startTime") && !c.has("stopTime") {
		return nil
	}
	if err := c.need("startTime"); err != nil {
		return err
	}
	start, err := time.Parse(time.RFC3339, c.text("startTime"))
	if err != nil || start.After(time.Now()) {
		return failure(badElement, "<startTime> must be a time in the past").about("startTime", "")
	}
	if stop, err := time.Parse(time.RFC3339, c.text("stopTime")); c.has("stopTime") && (err != nil || stop.Before(start)) {
		return failure(badElement, "<stopTime> must be a time after <startTime>").about("stopTime", "")
	}
	return failure(operationFailed, "this server does not replay notifications; `muster config history` lists past commits")
}

// notify sends a notification once any reply that is being made has gone.
func (s *session) notify(wall int64, content *element) {
	envelope := branch("notification", timeLeaf("eventTime", wall)).in(notificationNamespace).add(content)
	s.outbox = append(s.outbox, envelope.AppendXML([]byte(declaration)))
}

// publish notifies the subscriber of what has happened, in order. It skips nothing: a subscriber
// that is too far behind loses its session.
func (s *session) publish() error {
	sub := s.subscription
	var (
		events []txn.Event
		upTo   uint64
	)
	for _, interest := range sub.interests {
		more, revision, complete := s.rpc.Replica.EventsSince(sub.after, interest)
		if !complete {
			return errBehind
		}
		events, upTo = append(events, more...), cmp.Or(upTo, revision)
	}
	events = slices.DeleteFunc(events, func(event txn.Event) bool { return event.Revision > upTo })
	slices.SortFunc(events, func(a, b txn.Event) int { return cmp.Compare(a.Revision, b.Revision) })
	sub.after = upTo
	state := s.rpc.Replica.View()
	for _, event := range events {
		for _, content := range s.notices(state, event) {
			selected, err := appendSelected(nil, branch("", content), sub.filter)
			if err != nil {
				return err
			}
			if len(selected) > 0 {
				s.notify(event.Wall, content)
			}
		}
		if err := s.flush(); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) notices(state *fsm.State, event txn.Event) (notices []*element) {
	switch {
	case event.Topic == api.Event_session:
		return []*element{sessionNotice(event).in(eventsNamespace)}
	case event.Kind == "committed" || event.Kind == "reverted" || event.Kind == "dropped":
		return []*element{s.configChange(state, event).in(eventsNamespace)}
	case event.Claim == 0 || event.Session == s.id: // follow tells a session of its own lock.
		return nil
	}
	claimed := state.Configs.LockOfClaim(event.Claim)
	if (event.Kind == "granted" || event.Kind == "validated") && claimed.GetToken() > s.subscription.granted && claimed.Behind != "" {
		s.subscription.granted, notices = claimed.Token, append(notices, lockGranted(claimed))
	}
	if claimed != nil && (event.Kind == "released" || event.Kind == "ended") {
		if notice := s.lockEnded(claimed); notice != nil {
			notices = append(notices, notice)
		}
	}
	return notices
}

func sessionNotice(event txn.Event) *element {
	var (
		user, host string
		killedBy   uint64
	)
	_, _ = fmt.Sscanf(event.Detail, lock.NetconfDetail, &user, &host, &killedBy) // The state machine wrote it so.
	notice := branch("netconf-session-start", leaf("username", user), leaf("session-id", event.Session), leaf("source-host", host))
	if event.Kind == lock.NetconfStarted {
		return notice
	}
	if notice.name = "netconf-session-end"; killedBy != 0 {
		notice.add(leaf("killed-by", killedBy))
	}
	return notice.add(leaf("termination-reason", event.Kind))
}

// configChange lists no edits, which means that anything may have changed, if there are too many
// or the revisions are no longer kept.
func (s *session) configChange(state *fsm.State, event txn.Event) *element {
	var number, author uint64
	_, _ = fmt.Sscanf(event.Detail, "revision %d", &number) // The state machine wrote it so.
	by, edits := branch("changed-by", branch("server")), []*element(nil)
	if revision, err := state.Configs.Revision(state.Configs.Store(s.store), number); err == nil {
		_, _ = fmt.Sscanf(revision.Reason, reasonFormat, &author) // It stays zero for the other interfaces.
		for previous := range state.Configs.Before(s.store, number) {
			edits = s.editsBetween(state, previous.Tree, revision.Tree)
			break
		}
	}
	if event.Actor != "" && event.Kind != "reverted" {
		by = branch("changed-by", leaf("username", event.Actor), leaf("session-id", author))
	}
	return branch("netconf-config-change", by, leaf("datastore", running.String())).add(edits...)
}

func (s *session) editsBetween(state *fsm.State, before, after *configtree.Node) (edits []*element) {
	schema, err := s.schemaIn(state)
	for change := range configtree.Diff(before, after) {
		if err != nil || len(change.Path) == 0 || len(edits) == limits.NetconfReportedEdits {
			return nil
		}
		operation := "replace"
		if change.Before == nil {
			operation = "create"
		} else if change.After == nil {
			operation = "delete"
		}
		edits = append(edits, branch("edit", pathLeaf("target", schema, change.Path.String()), leaf("operation", operation)))
	}
	return edits
}

func lockGranted(claimed *api.StoreLock) *element {
	return branch("lock-granted", leaf("lock-id", claimed.Id)).in(lockEventsNamespace)
}

// lockEnded returns nil for an end that needs no word: an unlock, or that of the session.
func (s *session) lockEnded(claimed *api.StoreLock) *element {
	released := func(reason string) *element {
		return branch("lock-released", leaf("lock-id", claimed.Id), leaf("reason", reason))
	}
	var notice *element
	switch code := claimed.Cause.GetCode(); {
	case claimed.Commit != nil && claimed.Token != 0:
		return released("committed").in(lockEventsNamespace)
	case claimed.Cause == nil || code == api.Error_session_expired || code == api.Error_held:
		return nil
	case code == api.Error_hold_timeout:
		notice = released("timeout")
	case code == api.Error_preempted:
		notice = released("preempted")
	case code == api.Error_force_released:
		notice = released("forced")
	case claimed.Token != 0:
		notice = released("reverted")
	default:
		notice = branch("lock-conflict", leaf("lock-id", claimed.Id))
		if schema, err := s.schemaIn(s.rpc.Replica.View()); err == nil {
			for _, path := range claimed.Cause.Paths {
				notice.add(pathLeaf("path", schema, path))
			}
		}
	}
	return notice.add(leaf("message", claimed.Cause.Message)).in(lockEventsNamespace)
}
