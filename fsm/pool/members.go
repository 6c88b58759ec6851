package pool

import (
	"fmt"
	"iter"
	"net"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/routing"
	"github.com/muster-fleet/muster/internal/selector"
	"github.com/muster-fleet/muster/internal/txn"
)

// Host is what pools see of a host.
type Host struct {
	selector.Host
	// IP is empty until its agent has connected.
	IP                string
	Down, Maintenance bool
}

// Fleet is the hosts that have not been removed.
type Fleet interface {
	Host(name string) (Host, bool)
	// Names is in order.
	Names() iter.Seq[string]
}

// FollowHosts carries changes to the named hosts into the pools; with no names, to any host.
func (s *State) FollowHosts(tx *txn.Tx, fleet Fleet, names ...string) {
	for _, p := range slices.Collect(s.All()) {
		if p.Spec().Selector == "" && !p.has(func(w *statepb.PoolWorker) bool { return w.Spec.Host != "" }) {
			continue
		}
		e := s.edit(tx, p)
		if e.followHosts(fleet, names); !proto.Equal(e.Record, p.Record) {
			e.finish()
		}
	}
}

// setWorkers follows a new spec.
func (e *edit) setWorkers(fleet Fleet) error {
	spec := e.Spec()
	for _, w := range e.Record.Workers {
		w.Leaving = true
	}
	e.Record.LeftOut = nil
	for _, given := range spec.Workers {
		if _, ok := fleet.Host(given.Host); given.Host != "" && !ok {
			return api.Errorf(api.Error_not_found, "worker %d is on the host %s, and there is none of that name; `muster host list` shows them", given.Number, given.Host)
		}
		w := e.worker(given.Number)
		switch {
		case w == nil:
			e.add(given)
		case w.Spec.Address != given.Address && e.inUse(w) && !failed(w):
			return api.Errorf(api.Error_conflict, "worker %d may hold live transactions at %s; run `muster pool drain %s %[1]d` before changing its address",
				given.Number, w.Spec.Address, spec.Name)
		default:
			w.Spec, w.Leaving = given, false
		}
	}
	e.followHosts(fleet, nil)
	switch {
	case len(e.Record.Workers) > limits.PoolWorkers:
		return api.Errorf(api.Error_too_large, "with those that are still leaving, the pool would have more than %d workers", limits.PoolWorkers)
	case spec.Selector == "":
		return nil
	}
	for _, out := range e.Record.LeftOut {
		if host, _ := fleet.Host(out.Host); host.IP != "" {
			return api.Errorf(api.Error_conflict, "the selector picks %s, which cannot be a worker: %s", out.Host, out.Reason)
		}
	}
	if len(e.Record.LeftOut) == 0 && !e.has(func(w *statepb.PoolWorker) bool { return !w.Leaving }) {
		return api.Errorf(api.Error_not_found, "no host matches %.200q; `muster host list` shows the hosts and their labels", spec.Selector)
	}
	return nil
}

func (e *edit) add(spec *api.WorkerSpec) {
	at, _ := e.find(spec.Number)
	e.Record.Workers = slices.Insert(e.Record.Workers, at, &statepb.PoolWorker{Spec: spec})
	e.Record.Former = slices.DeleteFunc(e.Record.Former, func(f *api.WorkerSpec) bool { return f.Number == spec.Number || f.Host == spec.Host })
}

func (e *edit) remember(spec *api.WorkerSpec) {
	if spec.Host != "" {
		e.Record.Former = append(e.Record.Former[max(len(e.Record.Former)+1-limits.PoolWorkers, 0):], spec)
	}
}

func (e *edit) followHosts(fleet Fleet, names []string) {
	if picks, err := selector.Parse(e.Spec().Selector); e.Spec().Selector != "" && err == nil {
		if names == nil {
			names = slices.Collect(fleet.Names())
			for _, w := range e.Record.Workers {
				names = append(names, w.Spec.Host)
			}
		}
		// Those that were left out get another try, since a number may have come free.
		for _, out := range e.Record.LeftOut {
			names = append(slices.Clip(names), out.Host)
		}
		e.Record.LeftOut = nil
		onHost := map[string]*statepb.PoolWorker{}
		for _, w := range e.Record.Workers {
			if other := onHost[w.Spec.Host]; other == nil || other.Leaving {
				onHost[w.Spec.Host] = w
			}
		}
		for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
			host, exists := fleet.Host(name)
			if w := onHost[name]; exists && picks.Matches(host.Host) {
				if reason := e.admit(host, w); reason != "" {
					e.Record.LeftOut = append(e.Record.LeftOut, &statepb.PoolLeftOut{Host: name, Reason: reason})
				}
			} else if w != nil {
				w.Leaving = true
			}
		}
	}
	for _, w := range e.Record.Workers {
		host, _ := fleet.Host(w.Spec.Host)
		w.HostDown, w.Maintenance = host.Down, host.Maintenance
	}
}

// admit makes a host a worker, or says why it cannot be one. w is the worker that it is, if any.
func (e *edit) admit(host Host, w *statepb.PoolWorker) (reason string) {
	port, ok := e.Spec().Port, true
	if label := e.Spec().PortLabel; label != "" {
		port, ok = routing.ParsePort(host.Labels[label])
	}
	address := net.JoinHostPort(host.IP, strconv.Itoa(int(port)))
	switch {
	case host.IP == "":
		reason = "its agent has not connected yet"
	case !ok:
		reason = fmt.Sprintf("its label %s holds no port", e.Spec().PortLabel)
	case w != nil && (w.Spec.Address == address || !e.inUse(w) || failed(w) || !sameIP(w.Spec.Address, host.IP) && !w.Leaving):
		// A machine that has a new IP address has taken its worker along.
		w.Spec, w.Leaving = &api.WorkerSpec{Number: w.Spec.Number, Address: address, Host: host.Name}, false
		return ""
	default:
		// On another port is another worker, and the old one drains.
		var number uint32
		if number, reason = e.freeNumber(host.Name); reason == "" {
			e.add(&api.WorkerSpec{Number: number, Address: address, Host: host.Name})
		}
	}
	if w != nil {
		w.Leaving = true
	}
	return reason
}

func sameIP(address, ip string) bool {
	host, _, _ := net.SplitHostPort(address)
	return host == ip
}

// freeNumber prefers the number that the host had, then one that no host has had, then the one
// that has been free for longest.
func (e *edit) freeNumber(host string) (number uint32, reason string) {
	if len(e.Record.Workers) >= limits.PoolWorkers {
		return 0, fmt.Sprintf("the pool has its limit of %d workers", limits.PoolWorkers)
	}
	highest, bound := routing.HighestWorker(e.Spec().Codes...)
	former := slices.DeleteFunc(slices.Clone(e.Record.Former), func(f *api.WorkerSpec) bool { return f.Number > highest })
	reserved := map[uint32]bool{}
	for _, f := range former {
		if reserved[f.Number] = true; f.Host == host {
			return f.Number, ""
		}
	}
	// Counting starts at 1, and comes round to 0 last.
	for n := uint32(1); n <= highest+1; n++ {
		if number = n % (highest + 1); !reserved[number] && e.worker(number) == nil {
			return number, ""
		}
	}
	if len(former) > 0 {
		return former[0].Number, ""
	}
	return 0, fmt.Sprintf("the code %s has no number left for it", bound.GetName())
}
