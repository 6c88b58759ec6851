package raftstore

import (
	"encoding/json"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/muster-fleet/muster/raftstore/internal/wire"
)

const (
	// appendBytesLimit splits what Raft, which counts only entries, would send at once.
	appendBytesLimit = 512 << 10
	// restoreTimeout is how long a peer may take to sync and load a snapshot it has received.
	restoreTimeout = 2 * time.Minute
)

// transport is Raft's way to its peers. This file sends; inbound.go receives.
type transport struct {
	*node
	pool     *wire.Pool
	consumer chan raft.RPC

	installing atomic.Int32 // snapshots being sent
	appending  atomic.Int32 // AppendEntries requests being handled
	heard      atomic.Int64 // when a leader's request last arrived, since epoch
	epoch      time.Time
	hungUp     signal

	mu   sync.Mutex
	told map[wire.Peer]progress
}

// progress is what a follower last acknowledged.
type progress struct {
	term, index, commit uint64
	at                  time.Time
}

var (
	_ raft.WithPreVote = (*transport)(nil)

	errStalled = errors.New("this server's disk has stalled")
)

func newTransport(n *node) *transport {
	return &transport{
		node: n, pool: wire.NewPool(n.ctx, n.config.Network.Dial), consumer: make(chan raft.RPC),
		epoch: time.Now(), hungUp: newSignal(), told: map[wire.Peer]progress{},
	}
}

func peerOf(id raft.ServerID, address raft.ServerAddress) wire.Peer {
	return wire.Peer{ID: string(id), Address: string(address)}
}

func (t *transport) Consumer() <-chan raft.RPC     { return t.consumer }
func (t *transport) LocalAddr() raft.ServerAddress { return raft.ServerAddress(t.config.Address) }

func (*transport) EncodePeer(_ raft.ServerID, address raft.ServerAddress) []byte {
	return []byte(address)
}

func (*transport) DecodePeer(address []byte) raft.ServerAddress { return raft.ServerAddress(address) }

// SetHeartbeatHandler declines Raft's fast path, which changes the term off the
// main goroutine and can make logs diverge.
func (*transport) SetHeartbeatHandler(func(raft.RPC)) {}

// AppendEntriesPipeline declines pipelining, which can deadlock.
func (*transport) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

func (t *transport) AppendEntries(id raft.ServerID, address raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	<-t.started
	peer := peerOf(id, address)
	if t.alreadyTold(peer, req) {
		*resp = raft.AppendEntriesResponse{Term: req.Term, LastLog: req.PrevLogEntry, Success: true}
		return nil
	}
	for rest := *req; ; {
		part := rest
		part.Entries = leadingEntries(rest.Entries)
		err := t.persist(peer, req.Term, isHeartbeat(req), func() error { return t.sendAppend(peer, &part, resp) })
		if err != nil || !resp.Success || isHeartbeat(req) {
			return err
		}
		if len(part.Entries) == len(rest.Entries) {
			break
		}
		skipEntries(&rest, len(part.Entries))
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.told[peer] = progress{req.Term, reach(req), req.LeaderCommitIndex, time.Now()}
	return nil
}

// alreadyTold spots the requests with no news that an idle leader makes after
// every commitNotice. One still goes now and then, for a peer that has restarted.
func (t *transport) alreadyTold(peer wire.Peer, req *raft.AppendEntriesRequest) bool {
	if len(req.Entries) > 0 {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	told := t.told[peer]
	return told == progress{req.Term, req.PrevLogEntry, req.LeaderCommitIndex, told.at} &&
		time.Since(told.at) < t.config.ElectionTimeout/2
}

func leadingEntries(entries []*raft.Log) []*raft.Log {
	size := 0
	for i, entry := range entries {
		if size += len(entry.Data); size > appendBytesLimit && i > 0 {
			return entries[:i]
		}
	}
	return entries
}

func (t *transport) sendAppend(peer wire.Peer, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	// Heartbeats would keep a leader in place that can commit nothing.
	if t.stalled() {
		return errStalled
	}
	return t.pool.Exchange(peer, t.config.patience(), func(conn *wire.Conn) error {
		if err := conn.Send(kindAppend, t.config.patience(), func(b []byte) []byte { return encodeAppend(b, req) }); err != nil {
			return err
		}
		// The leader syncs while the follower does; see storage.StoreLogs.
		if err := t.storage.sync(reach(req)); err != nil {
			return err
		}
		body, err := conn.Reply()
		if err != nil {
			return err
		}
		return decodeAppended(body, resp)
	})
}

// persist repeats send for as long as this server leads that peer in that term.
// Raft answers errors with a back-off of up to ten seconds that it keeps to
// after the peer is back, and with a line in the log for each.
func (t *transport) persist(peer wire.Peer, term uint64, report bool, send func() error) error {
	err := send()
	if err == nil {
		return nil
	}
	for attempt := 0; pause(t.ctx, t.config.ElectionTimeout/5) && t.replicates(peer, term); attempt++ {
		if report && attempt == 0 {
			t.config.Logger.Warn("cannot reach a server", "id", peer.ID, "address", peer.Address, "error", err)
		}
		if err = send(); err == nil {
			if report {
				t.config.Logger.Info("reached the server again", "id", peer.ID)
			}
			break
		}
	}
	return err
}

func (t *transport) replicates(peer wire.Peer, term uint64) bool {
	member, found := t.member(peer.ID)
	return found && string(member.Address) == peer.Address && t.raft.State() == raft.Leader && t.raft.CurrentTerm() == term
}

func (t *transport) InstallSnapshot(id raft.ServerID, address raft.ServerAddress, req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, content io.Reader) error {
	peer := peerOf(id, address)
	// Wait for the peer here, not in Raft's back-off. By then the snapshot may be
	// stale, and the error makes Raft choose again.
	if _, absent := t.term(peer); absent != nil {
		return errors.Join(absent, t.persist(peer, req.Term, false, func() error {
			_, err := t.term(peer)
			return err
		}))
	}
	t.installing.Add(1)
	defer t.installing.Add(-1)
	patience := t.config.patience()
	return t.pool.ExchangeOnce(peer, patience, func(conn *wire.Conn) error {
		if err := sendJSON(conn, kindSnapshot, patience, req); err != nil {
			return err
		}
		if _, err := io.CopyN(conn.Stream(4*patience), content, req.Size); err != nil {
			return err
		}
		if err := conn.Extend(restoreTimeout); err != nil {
			return err
		}
		return replyJSON(conn, resp)
	})
}

func (t *transport) RequestVote(id raft.ServerID, address raft.ServerAddress, req *raft.RequestVoteRequest, resp *raft.RequestVoteResponse) error {
	return call(t, peerOf(id, address), kindVote, t.config.patience(), req, resp)
}

func (t *transport) RequestPreVote(id raft.ServerID, address raft.ServerAddress, req *raft.RequestPreVoteRequest, resp *raft.RequestPreVoteResponse) error {
	return call(t, peerOf(id, address), kindPreVote, t.config.patience(), req, resp)
}

// TimeoutNow belongs to Raft's own transfer of leadership, which transfer.go replaces.
func (*transport) TimeoutNow(raft.ServerID, raft.ServerAddress, *raft.TimeoutNowRequest, *raft.TimeoutNowResponse) error {
	return errors.ErrUnsupported
}

// term asks a peer for its current term.
func (t *transport) term(peer wire.Peer) (term uint64, err error) {
	err = t.pool.Exchange(peer, t.config.patience(), t.askTerm(&term))
	return term, err
}

func (t *transport) askTerm(term *uint64) func(*wire.Conn) error {
	return func(conn *wire.Conn) error {
		if err := conn.Send(kindTerm, t.config.patience(), func(b []byte) []byte { return b }); err != nil {
			return err
		}
		body, err := conn.Reply()
		d := decoder{rest: body}
		*term = d.number()
		if err != nil {
			return err
		}
		return d.err
	}
}

// statusOf asks any server, this one too, for its status.
func (t *transport) statusOf(peer wire.Peer, timeout time.Duration) (answer status, err error) {
	if peer.ID == t.config.ID {
		return t.status(), nil
	}
	err = call(t, peer, kindStatus, timeout, struct{}{}, &answer)
	return answer, err
}

func call[Request, Response any](t *transport, peer wire.Peer, kind wire.Kind, timeout time.Duration, req Request, resp *Response) error {
	return t.pool.Exchange(peer, timeout, func(conn *wire.Conn) error {
		if err := sendJSON(conn, kind, timeout, req); err != nil {
			return err
		}
		return replyJSON(conn, resp)
	})
}

func sendJSON[Request any](conn *wire.Conn, kind wire.Kind, timeout time.Duration, req Request) error {
	body, err := json.Marshal(req)
	if err != nil {
		return err
	}
	return conn.Send(kind, timeout, func(b []byte) []byte { return append(b, body...) })
}

func replyJSON[Response any](conn *wire.Conn, resp *Response) error {
	body, err := conn.Reply()
	if err != nil {
		return err
	}
	return json.Unmarshal(body, resp)
}
