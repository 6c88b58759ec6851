package alerts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/server/controller"
)

// settlePoll is how often a step looks whether the Alertmanagers have caught up.
const settlePoll = 20 * time.Millisecond

// Silencer carries out the mute and unmute steps of one term. Each commits what should be, and
// waits until every Alertmanager shows it. If ctx ends first the step fails, but the change
// stands, and reaches the Alertmanager when that answers again.
type Silencer struct {
	notifier *Notifier
	term     *controller.Term
}

// Silencer returns that of a term in which Lead runs.
func (n *Notifier) Silencer(term *controller.Term) Silencer { return Silencer{n, term} }

// Mute silences alerts about hosts. It is safe to repeat.
func (s Silencer) Mute(ctx context.Context, run, step string, hosts []string, action *api.MuteAction) error {
	mute := &statepb.Mute{Run: run, Step: step, Hosts: hosts, Duration: int64(action.Duration.AsDuration()), Comment: action.Comment}
	if err := commit(ctx, s.term, &statepb.AlertCommand{Op: &statepb.AlertCommand_Mute{Mute: mute}}); err != nil {
		return err
	}
	return s.settle(ctx)
}

// Unmute lifts the mutes of one run, and of no other, from hosts. It is safe to repeat.
func (s Silencer) Unmute(ctx context.Context, run string, hosts []string) error {
	if len(s.term.View().Alerts.MutesOf(run)) == 0 {
		return nil
	}
	if err := commit(ctx, s.term, &statepb.AlertCommand{Op: &statepb.AlertCommand_Unmute{Unmute: &statepb.Mute{Run: run, Hosts: hosts}}}); err != nil {
		return err
	}
	return s.settle(ctx)
}

// settle waits until the Alertmanagers have the mutes of the present state.
func (s Silencer) settle(ctx context.Context) error {
	for commands := s.term.View().Commands(); ; {
		if err := s.lagging(commands); err == nil || !sleep(ctx, settlePoll, nil) {
			return err
		}
	}
}

func (s Silencer) lagging(commands uint64) error {
	for receiver := range s.term.View().Alerts.Receivers() {
		var latest status
		if c := s.notifier.courier(receiver.Name); c != nil && c.receiver.EqualVT(receiver) {
			latest = c.status()
		}
		if receiver.Kind == api.Receiver_alertmanager && latest.silenced < commands {
			return fmt.Errorf("the Alertmanager %s has not taken the change: %w", receiver.Name, cmp.Or(latest.err, errors.New("it has not answered")))
		}
	}
	return nil
}
