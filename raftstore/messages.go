package raftstore

import (
	"github.com/hashicorp/raft"

	"github.com/muster-fleet/muster/raftstore/internal/wire"
)

// The requests between servers. The two frequent ones are lists of uvarints and
// byte strings; the others are JSON. A new layout takes a new kind, which an
// older server refuses.
const (
	kindAppend = wire.FirstKind + iota
	kindTerm
	kindStatus
	kindVote
	kindPreVote
	kindStand    // asks a follower in the given term to start an election
	kindSnapshot // the snapshot's content follows the frame
)

// status is a server's account of itself. It is given without Raft's main
// goroutine, which may be stuck.
type status struct {
	Term                         uint64
	LastTerm, LastIndex, Applied uint64
	Leads                        bool
	Fit                          bool // could lead: neither stalled nor closing
	Suspects                     bool // has found the leader of Term gone
}

// isHeartbeat tells Raft's heartbeats from its replication, which always names an entry.
func isHeartbeat(req *raft.AppendEntriesRequest) bool {
	return req.PrevLogEntry == 0 && len(req.Entries) == 0
}

// reach is the index up to which an accepted request makes the two logs agree.
func reach(req *raft.AppendEntriesRequest) uint64 { return req.PrevLogEntry + uint64(len(req.Entries)) }

// skipEntries moves the start of a request past its first n entries.
func skipEntries(req *raft.AppendEntriesRequest, n int) {
	last := req.Entries[n-1]
	req.PrevLogEntry, req.PrevLogTerm, req.Entries = last.Index, last.Term, req.Entries[n:]
}

func encodeAppend(b []byte, req *raft.AppendEntriesRequest) []byte {
	b = appendBytes(appendBytes(b, req.ID), req.Addr)
	// A follower would apply up to the commit index even where its log has not
	// been checked against the leader's.
	b = appendNumbers(b, req.Term, req.PrevLogEntry, req.PrevLogTerm, min(req.LeaderCommitIndex, reach(req)))
	for _, entry := range req.Entries {
		b = appendBytes(appendNumbers(b, entry.Term, uint64(entry.Type)), entry.Data)
	}
	return b
}

func decodeAppend(body []byte) (*raft.AppendEntriesRequest, error) {
	d := decoder{rest: body}
	req := &raft.AppendEntriesRequest{
		RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: d.bytes(), Addr: d.bytes()},
		Term:      d.number(), PrevLogEntry: d.number(), PrevLogTerm: d.number(), LeaderCommitIndex: d.number(),
	}
	for len(d.rest) > 0 {
		entry := &raft.Log{Index: reach(req) + 1, Term: d.number(), Type: raft.LogType(d.number()), Data: d.bytes()}
		req.Entries = append(req.Entries, entry)
	}
	return req, d.err
}

const (
	flagSuccess = 1 << iota
	flagNoBackoff
)

func encodeAppended(resp *raft.AppendEntriesResponse) []byte {
	var flags uint64
	if resp.Success {
		flags |= flagSuccess
	}
	if resp.NoRetryBackoff {
		flags |= flagNoBackoff
	}
	return appendNumbers(make([]byte, 0, 16), resp.Term, resp.LastLog, flags)
}

func decodeAppended(body []byte, resp *raft.AppendEntriesResponse) error {
	d := decoder{rest: body}
	resp.Term, resp.LastLog = d.number(), d.number()
	flags := d.number()
	resp.Success, resp.NoRetryBackoff = flags&flagSuccess != 0, flags&flagNoBackoff != 0
	return d.err
}
