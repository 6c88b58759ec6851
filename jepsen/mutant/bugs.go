package mutant

// All lists the planted bugs.
var All = []Mutant{
	{
		// A leader answers reads without asking whether it still leads.
		Name: "stale-read", Workload: "lock", Nemesis: "pause", Check: "linearizable",
		file: "server/service/service.go",
		from: "if CallOf(ctx).Stale {",
		to:   "if true {",
	},
	{
		// A grant to a waiter gets the token of the grant before.
		Name: "reused-token", Workload: "lock", Nemesis: "kill", Check: "tokens only rise",
		file: "fsm/lock/claim.go",
		from: "s.lastToken++",
		to:   "if waiting == nil { s.lastToken++ }",
	},
	{
		// A retried write is applied again.
		Name: "no-deduplication", Workload: "lock", Nemesis: "kill", Check: "no undeserved refusal",
		file: "fsm/retries.go",
		from: "return c.results[at].Result, true",
		to:   "return c.results[at].Result, false",
	},
	{
		// Once the cluster has formed, most entries are acknowledged while they are only in memory.
		Name: "reply-before-sync", Workload: "lock", Nemesis: "power", Check: "tokens only rise",
		file: "raftstore/storage.go",
		from: "return s.check(s.log.Sync(index))",
		to:   "if index > 30 && index%100 != 0 { return nil }; return s.check(s.log.Sync(index))",
	},
	{
		// Leases run on the leader's wall clock.
		Name: "expiry-by-wall-clock", Workload: "lock", Nemesis: "clock", Check: "linearizable",
		file: "server/replica/machine.go",
		from: "Now: stamp.Time,",
		to:   "Now: time.Duration(stamp.Wall.UnixNano()),",
	},
	{
		// A pre-empted holder loses the lock before it has been told.
		Name: "grant-before-notice", Workload: "lock", Nemesis: "client", Check: "no two live contexts",
		file: "fsm/lock/claim.go",
		from: "if claim.Fenced {",
		to:   "if true {",
	},
	{
		// A store takes writes under the token of a lock that was lost.
		Name: "stale-token", Workload: "config", Nemesis: "client", Check: "no edit of a lost lock is committed",
		file: "fsm/config/ticket.go",
		from: "known && t.Lock.State == api.StoreLock_held {",
		to:   "known { t = t.advance(api.StoreLock_held).withCandidate(nil, t.candidate)",
	},
	{
		// A watch that resumes starts from the present instead.
		Name: "watch-skips-ahead", Workload: "watch", Nemesis: "kill", Check: "no gap, repeat or reordering",
		file: "server/service/configreads.go",
		from: "first := &api.ConfigUpdate{Revision: w.after}",
		to:   "if w.after > 0 { w.after = max(w.after, s.Replica.View().Configs.Store(w.store).Running.Number) }; first := &api.ConfigUpdate{Revision: w.after}",
	},
	{
		// A barrier opens when all hosts but one have finished, and counts that one as a success.
		Name: "early-barrier", Workload: "run", Nemesis: "kill", Check: "no barrier is crossed early",
		file: "server/controller/lockstep/tally.go",
		from: "		t.results++\n",
		to: `if t.results++; t.results == t.hosts-1 {
			for last := range hostset.All(t.word.Hosts) { t.note(last, run.Sighting{Result: api.RunHost_succeeded}) }
		}`,
	},
	{
		// An agent forgets on a restart which steps it has begun.
		Name: "forgetful-agent", Workload: "run", Nemesis: "agent", Check: "no step runs twice",
		file: "internal/agent/steps/runner.go",
		from: "r.runs[run.id] = run",
		to:   "r.runs[run.id] = newRun(run.id)",
	},
	{
		// A host that stopped answering is taken to have succeeded.
		Name: "silence-is-success", Workload: "run", Nemesis: "agent", Check: "success means finished",
		file: "server/controller/lockstep/tally.go",
		from: "if seen.Result == api.RunHost_succeeded {",
		to:   "if seen.Result != api.RunHost_failed {",
	},
	{
		// A host whose parent has gone is marked Down.
		Name: "orphan-is-down", Workload: "hosts", Nemesis: "kill", Check: "transitions are in the table",
		file: "fsm/host/events.go",
		from: "	next.Status = to\n",
		to:   "	if next.Status = to; seen.Event == api.HostTransition_ManagementServerDown { next.Status = api.Host_Down }\n",
	},
	{
		// A snapshot leaves out a counter, so a server that restores it goes its own way.
		Name: "lossy-snapshot", Workload: "lock", Nemesis: "snapshot", Check: "replicas agree",
		file: "fsm/state.go",
		from: "Revision: s.revision,",
		to:   "",
	},
	{
		// A slot changes owner with no window in which its live codes are pinned.
		Name: "move-at-once", Workload: "dispatch", Nemesis: "restart", Check: "live codes keep their worker",
		file: "fsm/pool/slots.go",
		from: "if deserted || windows[i] != 0 &&",
		to:   "if deserted || i >= 0 || windows[i] != 0 &&",
	},
	{
		// A rider's pin is used before the other dispatchers have it.
		Name: "unsettled-rider", Workload: "dispatch", Nemesis: "partition", Check: "live codes keep their worker",
		file: "fsm/pool/pins.go",
		from: "if c.Kind == api.PinClaim_ride {",
		to:   "if false {",
	},
}
