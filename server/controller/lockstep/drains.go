package lockstep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/fsm/run"
	"github.com/muster-fleet/muster/server/replica"
)

// drain carries out a drain or an undrain step. It is safe to repeat.
func (t *term) drain(ctx context.Context, r *run.Run, word *statepb.OpenWord) error {
	step := r.Step(word.Step)
	drain := &statepb.PoolDrain{Pool: cmp.Or(step.GetDrain(), step.GetUndrain()).Pool, Undo: step.GetUndrain() != nil, Run: r.Spec.Id}
	changed, stop := t.log.Subscribe(replica.Interest{Topic: api.Event_pool, Key: drain.Pool}, replica.Interest{Topic: api.Event_run, Key: drain.Run})
	defer stop()

	pool, err := describePool(t.log.View(), drain.Pool)
	if err != nil {
		return err
	}
	for _, host := range r.Names(word.Hosts) {
		found := len(drain.Workers)
		for _, w := range pool.Workers {
			if w.Host == host {
				drain.Workers = append(drain.Workers, w.Number)
			}
		}
		if len(drain.Workers) == found {
			return fmt.Errorf("the pool %s has no worker on %s; give its workers a `host`, or narrow the step with `on`", drain.Pool, host)
		}
	}
	command := &statepb.Command{Op: &statepb.Command_Pool{Pool: &statepb.PoolCommand{Op: &statepb.PoolCommand_Drain{Drain: drain}}}}
	if _, err := t.log.Commit(ctx, command); err != nil {
		return err
	}
	for {
		state := t.log.View()
		if now, err := state.Runs.Get(drain.Run); err != nil || !slices.ContainsFunc(now.Status.Words, func(open *statepb.OpenWord) bool { return open.Number == word.Number }) {
			return errors.New("the step was cancelled")
		}
		late, err := unfinished(state, drain)
		if late == "" || err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return fmt.Errorf("%s after %v", late, step.Timeout.AsDuration())
		}
	}
}

// unfinished says what a drain or its undoing still waits for; nothing if it is done.
func unfinished(state *fsm.State, drain *statepb.PoolDrain) (string, error) {
	pool, err := describePool(state, drain.Pool)
	for _, w := range pool.GetWorkers() {
		switch {
		case !slices.Contains(drain.Workers, w.Number):
		case drain.Undo && !w.Healthy:
			return fmt.Sprintf("worker %d is still unhealthy", w.Number), nil
		case !drain.Undo && w.State == api.Worker_active:
			return "", fmt.Errorf("worker %d was undrained before it was empty", w.Number)
		case !drain.Undo && w.State == api.Worker_draining:
			return fmt.Sprintf("worker %d still has %d slots and %d pins, or has had requests of late,", w.Number, w.Slots, w.Pins), nil
		}
	}
	return "", err
}

func describePool(state *fsm.State, name string) (*api.Pool, error) {
	p, err := state.Pools.Get(name)
	if err != nil {
		return nil, err
	}
	return state.Pools.Describe(p, state.Revision()), nil
}
