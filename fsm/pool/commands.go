package pool

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/proto"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/routing"
	"github.com/muster-fleet/muster/internal/txn"
)

// Apply runs one command.
func (s *State) Apply(tx *txn.Tx, fleet Fleet, command *statepb.PoolCommand) (txn.Value, error) {
	switch op := command.Op.(type) {
	case *statepb.PoolCommand_Apply:
		return s.apply(tx, fleet, op.Apply)
	case *statepb.PoolCommand_Delete:
		return s.delete(tx, op.Delete)
	case *statepb.PoolCommand_Drain:
		p, err := s.change(tx, op.Drain.Pool, func(e *edit) error { return e.drain(op.Drain) })
		if err != nil {
			return nil, err
		}
		return s.Describe(p, tx.Revision), nil
	case *statepb.PoolCommand_Report:
		p, err := s.change(tx, op.Report.Pool, func(e *edit) error { return e.report(op.Report) })
		if err != nil {
			return nil, err
		}
		return &api.RouterLease{Time: int64(tx.Now), Revision: p.Revision}, nil
	case *statepb.PoolCommand_Pin:
		return s.pin(tx, op.Pin)
	default:
		return nil, txn.ErrUnknownCommand
	}
}

// change edits a pool. The function must refuse before it touches a pin or emits an event.
func (s *State) change(tx *txn.Tx, name string, change func(*edit) error) (*Pool, error) {
	p, err := s.Get(name)
	if err != nil {
		return nil, err
	}
	e := s.edit(tx, p)
	if err := change(e); err != nil {
		return nil, err
	}
	e.finish()
	return e.Pool, nil
}

func (s *State) pin(tx *txn.Tx, claim *api.PinClaim) (txn.Value, error) {
	p, err := s.Get(claim.Pool)
	if err != nil {
		return nil, err
	}
	e := s.editPins(tx, p)
	if err := e.claim(claim); err != nil {
		return nil, err
	}
	if len(p.Record.Routers) == 0 {
		// No report is coming to sweep the pins and set their timer.
		e.Record = p.Record.CloneVT()
		e.sweep(e.known())
	}
	s.put(e.Pool)
	return &api.PoolRevision{Revision: e.Revision}, nil
}

func (s *State) apply(tx *txn.Tx, fleet Fleet, spec *api.PoolSpec) (txn.Value, error) {
	p, exists := s.pools.Get(spec.Name)
	switch {
	case exists && proto.Equal(p.Spec(), spec):
		return s.Describe(p, tx.Revision), nil
	case !exists && s.pools.Len() >= limits.Pools:
		return nil, api.Errorf(api.Error_too_large, "the cluster has its limit of %d pools", limits.Pools)
	case !exists:
		p = &Pool{Record: &statepb.Pool{Layout: &api.PoolLayout{Spec: &api.PoolSpec{}}}}
	}
	e := s.edit(tx, p)
	if err := e.setCodes(spec.Codes); err != nil {
		return nil, err
	}
	e.Record.Layout.Spec = spec
	if err := e.setWorkers(fleet); err != nil {
		return nil, err
	}
	highest, bound := routing.HighestWorker(spec.Codes...)
	for _, w := range e.Record.Workers {
		if w.Spec.Number > highest && !w.Leaving {
			return nil, api.Errorf(api.Error_conflict, "the code %s cannot express the number of worker %d, on %s", bound.GetName(), w.Spec.Number, w.Spec.Host)
		}
	}
	if p.has(active) && !e.has(active) {
		return nil, api.Errorf(api.Error_conflict, "every worker that would be left in %s is draining; undrain one first", spec.Name)
	}
	if e.reviseLayout(); !exists {
		e.Record.Id, e.floor = e.Revision, e.Revision
	}
	e.emit("applied", "")
	e.finish()
	return s.Describe(e.Pool, tx.Revision), nil
}

// inUse reports whether a worker may hold a live transaction.
func (e *edit) inUse(w *statepb.PoolWorker) bool {
	return !w.Drained && (len(e.Record.Routers) > 0 || !e.unused(w, e.known()))
}

// setCodes gives each code its salt. One that keeps its name or its places is the same code, and
// must go on leading to the same worker.
func (e *edit) setCodes(codes []*api.PoolCode) error {
	layout := e.Record.Layout
	old, salts := slices.Clone(layout.Spec.Codes), make([]uint64, len(codes))
	for i, code := range codes {
		was := slices.IndexFunc(old, func(o *api.PoolCode) bool { return o != nil && o.Name == code.Name })
		if was < 0 {
			was = slices.IndexFunc(old, func(o *api.PoolCode) bool {
				return o != nil && slices.Equal(o.From, code.From) && o.Match == code.Match &&
					!slices.ContainsFunc(codes, func(kept *api.PoolCode) bool { return kept.Name == o.Name })
			})
		}
		if was < 0 {
			salts[i] = xxhash.Sum64String(code.Name) + e.revision
			continue
		}
		same := old[was].Issuer == code.Issuer && old[was].Format == code.Format && proto.Equal(old[was].Number, code.Number)
		if !same && e.has(e.inUse) {
			return api.Errorf(api.Error_conflict, "changing how the code %s is read would send live codes to other workers; "+
				"add the new form as another code, with a `match` that tells them apart, or stop the dispatchers for pin_idle", code.Name)
		}
		salts[i], old[was] = layout.Salts[was], nil
	}
	layout.Salts = salts
	return nil
}

func (e *edit) drain(drain *statepb.PoolDrain) error {
	couldServe := e.has(serving)
	for _, number := range drain.Workers {
		switch w := e.worker(number); {
		case w == nil:
			return api.Errorf(api.Error_not_found, "%s has no worker %d; `muster pool show %[1]s` lists them", drain.Pool, number)
		case drain.Undo && drain.Run != "":
			w.ByRun = ""
		case drain.Undo && draining(w) && !w.ByOperator && w.ByRun == "":
			return api.Errorf(api.Error_conflict, "worker %d is draining because %s, which undrain does not change", number, drainReason(w))
		case drain.Undo:
			w.ByRun, w.ByOperator = "", false
		case drain.Run != "":
			w.ByRun = drain.Run
		default:
			w.ByOperator = true
		}
	}
	if !drain.Undo && (!e.has(active) || couldServe && !e.has(serving)) {
		return api.Errorf(api.Error_conflict, "that would leave %s no healthy worker to take new requests; add or undrain one first, or drain fewer at a time", drain.Pool)
	}
	return nil
}

func (s *State) delete(tx *txn.Tx, request *api.DeletePoolRequest) (txn.Value, error) {
	p, err := s.Get(request.Name)
	if err != nil {
		return nil, err
	}
	last := s.Describe(p, tx.Revision)
	if len(last.Routers) > 0 && !request.Force {
		return nil, api.Errorf(api.Error_conflict, "%s is in use by %.400s; stop them first, or add --force", request.Name, strings.Join(last.Routers, ", "))
	}
	var buckets []part
	for at := range s.bucketsOf(p) {
		buckets = append(buckets, at)
	}
	for _, at := range buckets {
		s.buckets.Delete(at)
	}
	for _, w := range p.Record.Workers {
		s.loads.Delete(part{p.Record.Id, w.Spec.Number})
	}
	s.timers.Move(request.Name, p.due(), 0)
	s.pools.Delete(request.Name)
	tx.Emit(txn.Event{Topic: api.Event_pool, Key: request.Name, Kind: "deleted"})
	return last, nil
}

// Describe returns a pool as users see it, at a revision of the event log.
func (s *State) Describe(p *Pool, revision uint64) *api.Pool {
	view := &api.Pool{Name: p.Spec().Name, Spec: p.Spec(), Pins: uint32(p.Pins), MovingSlots: uint32(len(p.Record.Windows)), Revision: revision}
	slots := map[uint32]uint32{}
	for _, owner := range p.Record.Layout.Owners {
		slots[owner]++
	}
	for _, w := range p.Record.Workers {
		worker := &api.Worker{
			Number: w.Spec.Number, Address: w.Spec.Address, Host: w.Spec.Host, Healthy: !failed(w), Reason: cmp.Or(healthReason(w), drainReason(w)),
			Slots: slots[w.Spec.Number], Pins: uint32(s.load(p, w.Spec.Number)),
		}
		if w.Drained {
			worker.State = api.Worker_drained
		} else if draining(w) {
			worker.State = api.Worker_draining
		}
		view.Workers = append(view.Workers, worker)
	}
	for _, r := range p.Record.Routers {
		view.Routers = append(view.Routers, r.Name)
	}
	slices.Sort(view.Routers)
	for _, out := range p.Record.LeftOut {
		view.LeftOut = append(view.LeftOut, out.Host+": "+out.Reason)
	}
	return view
}

func healthReason(w *statepb.PoolWorker) string {
	switch {
	case w.HostDown:
		return "its host is Down"
	case w.Unhealthy:
		return "it fails its health checks"
	default:
		return ""
	}
}

func drainReason(w *statepb.PoolWorker) string {
	switch {
	case w.Leaving:
		return "it is leaving the pool"
	case w.Maintenance:
		return "its host is in maintenance"
	case w.ByOperator:
		return "an operator asked"
	case w.ByRun != "":
		return "run " + w.ByRun + " asked"
	default:
		return ""
	}
}
