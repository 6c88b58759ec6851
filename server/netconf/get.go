package netconf

import (
	"context"

	"github.com/muster-fleet/muster/fsm"
)

func (s *session) get(ctx context.Context, c *call) error { return s.appendData(ctx, c, running, true) }

func (s *session) getConfig(ctx context.Context, c *call) error {
	source, err := c.datastore("source")
	if err != nil {
		return err
	}
	return s.appendData(ctx, c, source, false)
}

func (s *session) appendData(ctx context.Context, c *call, source datastore, withState bool) error {
	f, err := readFilter(c.parameters["filter"])
	if err != nil {
		return err
	}
	state, schema, err := s.read(ctx)
	if err != nil {
		return err
	}
	c.reply, err = appendSelected(append(c.reply, "<data>"...), schema.Root(s.tree(state, source)), f)
	if err == nil && withState {
		l := s.library(state, schema)
		monitoring := branch("netconf-state", l.capabilities(), s.datastores(state), l.schemas(), s.sessionList(state))
		stream := branch("stream", key("name", streamName), leaf("description", "Commits, sessions and locks of this store"), leaf("replaySupport", "false"))
		c.reply, err = appendSelected(c.reply, branch("data",
			monitoring.in(monitoringNamespace), l.modulesState().in(libraryNamespace), branch("netconf", branch("streams", stream)).in(streamsNamespace),
		), f)
	}
	c.reply = append(c.reply, "</data>"...)
	return err
}

// datastores shows the store's one lock on both of them.
func (s *session) datastores(state *fsm.State) *element {
	list := branch("datastores")
	for _, d := range []datastore{running, candidate} {
		entry := branch("datastore", key("name", d.String()))
		if holder := state.Configs.Holder(s.store); holder != nil {
			entry.add(branch("locks", branch("global-lock", leaf("locked-by-session", s.holderIn(state)), timeLeaf("locked-time", holder.WallSince))))
		}
		list.add(entry)
	}
	return list
}

// holderIn returns the NETCONF session that holds the store's lock; zero for any other holder.
func (s *session) holderIn(state *fsm.State) uint64 {
	if holder, _ := state.Locks.Session(state.Configs.Holder(s.store).GetSession()); holder.GetNetconf() != nil {
		return holder.Id
	}
	return 0
}

func (s *session) sessionList(state *fsm.State) *element {
	list := branch("sessions")
	for other := range state.Locks.NetconfSessions(s.store) {
		list.add(branch("session", key("session-id", other.Id), leaf("transport", "netconf-ssh"), leaf("username", other.Actor),
			leaf("source-host", other.Netconf.SourceHost), timeLeaf("login-time", other.WallLogin)))
	}
	return list
}
