package pool

import (
	"cmp"
	"slices"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
)

// slotCounts returns how many slots each worker owns or is about to.
func (p *Pool) slotCounts() map[uint32]int {
	counts := map[uint32]int{}
	for _, owner := range p.Record.Layout.Owners {
		counts[owner]++
	}
	for _, move := range p.Record.Layout.Moves {
		counts[move.To]++
	}
	return counts
}

// rebalance plans the fewest moves that give the active workers equal shares. A move that is under
// way keeps its window, and its target if that still has room.
func (e *edit) rebalance() {
	layout := e.Record.Layout
	var active []uint32
	for _, w := range layout.Workers {
		if !w.Draining {
			active = append(active, w.Number)
		}
	}
	if len(active) == 0 {
		layout.Moves, e.Record.Windows = nil, nil
		return
	}
	if layout.Owners == nil {
		for slot := range limits.PoolSlots {
			layout.Owners = append(layout.Owners, active[slot%len(active)])
		}
		return
	}

	room := shares(active, layout.Owners)
	moves, windows := make([]*api.SlotMove, limits.PoolSlots), make([]int64, limits.PoolSlots)
	// settled counts the slots that an owner may yet give up.
	settled := map[uint32]int{}
	for _, owner := range layout.Owners {
		settled[owner]++
	}
	start := func(slot int, to uint32) {
		owner := layout.Owners[slot]
		moves[slot] = &api.SlotMove{Slot: uint32(slot), To: to}
		room[owner]++
		room[to]--
	}
	for i, move := range layout.Moves {
		if windows[move.Slot] = e.Record.Windows[i]; room[layout.Owners[move.Slot]] < 0 && room[move.To] > 0 {
			start(int(move.Slot), move.To)
			settled[layout.Owners[move.Slot]]--
		}
	}

	// Each owner gives up slots at even steps, so a code that reaches only the first few slots, such
	// as one read by its last digit, is spread as well.
	surplus, credit, turn := map[uint32]int{}, map[uint32]int{}, 0
	for i, w := range layout.Workers {
		surplus[w.Number] = max(-room[w.Number], 0)
		credit[w.Number] = settled[w.Number] * i / len(layout.Workers)
	}
	for slot, owner := range layout.Owners {
		if moves[slot] != nil {
			continue
		}
		if credit[owner] += surplus[owner]; credit[owner] < settled[owner] {
			continue
		}
		credit[owner] -= settled[owner]
		for turn++; room[active[turn%len(active)]] <= 0; {
			turn++
		}
		start(slot, active[turn%len(active)])
	}

	layout.Moves, e.Record.Windows = nil, nil
	for slot, move := range moves {
		if move != nil {
			layout.Moves, e.Record.Windows = append(layout.Moves, move), append(e.Record.Windows, windows[slot])
		}
	}
}

// shares returns how many slots each worker lacks, or below zero, has too many.
func shares(active, owners []uint32) map[uint32]int {
	room := map[uint32]int{}
	for _, owner := range owners {
		room[owner]--
	}
	// The slots that do not divide evenly go to those who have the most.
	byHolding := slices.SortedStableFunc(slices.Values(active), func(a, b uint32) int { return cmp.Compare(room[a], room[b]) })
	for i, worker := range byHolding {
		if room[worker] += limits.PoolSlots / len(active); i < limits.PoolSlots%len(active) {
			room[worker]++
		}
	}
	return room
}

// flip opens the windows that every router knows of, and hands over the slots whose windows have
// lasted for pin_idle: by then each live code in them has a pin.
func (e *edit) flip(known knowledge) {
	layout, windows := e.Record.Layout, e.Record.Windows
	kept := 0
	for i, move := range layout.Moves {
		if windows[i] == 0 && known.revision >= e.Record.Moved {
			windows[i] = int64(e.tx.Now)
		}
		deserted := len(e.Record.Routers) == 0 && e.unused(e.worker(layout.Owners[move.Slot]), known)
		if deserted || windows[i] != 0 && time.Duration(windows[i])+e.idle() <= known.horizon {
			layout.Owners[move.Slot] = move.To
			continue
		}
		layout.Moves[kept], windows[kept] = move, windows[i]
		kept++
	}
	if kept < len(windows) {
		e.emit("moved", "%d slots", len(windows)-kept)
		layout.Moves, e.Record.Windows = layout.Moves[:kept], windows[:kept]
		e.reviseLayout()
	}
}

// prolong restarts the window of a slot that has a live code with no pin.
func (e *edit) prolong(slot uint32) {
	i, moving := slices.BinarySearchFunc(e.Record.Layout.Moves, slot, func(m *api.SlotMove, slot uint32) int { return cmp.Compare(m.Slot, slot) })
	if moving && e.Record.Windows[i] != 0 {
		e.Record.Windows[i] = int64(e.tx.Now)
	}
}
