package raftstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/raft"

	"github.com/muster-fleet/muster/raftstore/internal/wire"
)

func (t *transport) handle(conn *wire.Conn, kind wire.Kind, body []byte) ([]byte, error) {
	switch kind {
	case kindAppend:
		return t.handleAppend(body)
	case kindTerm:
		return appendNumbers(nil, t.raft.CurrentTerm()), nil
	case kindStatus:
		return json.Marshal(t.status())
	case kindVote:
		return handleJSON(body, func(req *raft.RequestVoteRequest) (*raft.RequestVoteResponse, error) {
			return deliver[raft.RequestVoteResponse](t, raft.RPC{Command: req})
		})
	case kindPreVote:
		return handleJSON(body, func(req *raft.RequestPreVoteRequest) (*raft.RequestPreVoteResponse, error) {
			return deliver[raft.RequestPreVoteResponse](t, raft.RPC{Command: req})
		})
	case kindStand:
		return handleJSON(body, func(term *uint64) (struct{}, error) { return struct{}{}, t.stand(*term) })
	case kindSnapshot:
		return handleJSON(body, func(req *raft.InstallSnapshotRequest) (*raft.InstallSnapshotResponse, error) {
			return t.handleSnapshot(conn, req)
		})
	}
	return nil, fmt.Errorf("request kind %d is unknown to this release", kind)
}

func handleJSON[Request, Response any](body []byte, handle func(*Request) (Response, error)) ([]byte, error) {
	var req Request
	if err := json.Unmarshal(body, &req); err != nil {
		return nil, err
	}
	resp, err := handle(&req)
	if err != nil {
		return nil, err
	}
	return json.Marshal(resp)
}

// deliver passes a request to Raft's main goroutine.
func deliver[Response any](t *transport, rpc raft.RPC) (*Response, error) {
	answer := make(chan raft.RPCResponse, 1)
	rpc.RespChan = answer
	select {
	case t.consumer <- rpc:
	case <-t.ctx.Done():
		return nil, context.Cause(t.ctx)
	}
	select {
	case reply := <-answer:
		resp, _ := reply.Response.(*Response)
		return resp, reply.Error
	case <-t.ctx.Done():
		return nil, context.Cause(t.ctx)
	}
}

func (t *transport) handleAppend(body []byte) ([]byte, error) {
	req, err := decodeAppend(body)
	if err != nil {
		return nil, err
	}
	if req.Term >= t.raft.CurrentTerm() {
		t.heard.Store(int64(time.Since(t.epoch)))
	}
	// What a snapshot covers is committed, so it agrees with any current leader.
	// Raft would refuse it for not being in the log.
	if base := t.storage.base.Load(); req.PrevLogEntry < base.index && !isHeartbeat(req) {
		req.Entries = req.Entries[min(base.index, reach(req))-req.PrevLogEntry:]
		req.PrevLogEntry, req.PrevLogTerm = base.index, base.term
	}
	t.appending.Add(1)
	resp, err := deliver[raft.AppendEntriesResponse](t, raft.RPC{Command: req})
	t.appending.Add(-1)
	if err == nil && resp.Success {
		err = t.storage.sync(reach(req))
	}
	if err != nil {
		return nil, err
	}
	return encodeAppended(resp), nil
}

func (t *transport) handleSnapshot(conn *wire.Conn, req *raft.InstallSnapshotRequest) (resp *raft.InstallSnapshotResponse, err error) {
	content := io.LimitReader(conn.Stream(4*t.config.patience()), req.Size)
	// Raft would take the machine back to a late or repeated snapshot.
	if req.Term == t.raft.CurrentTerm() && req.LastLogIndex <= t.applied.Load() {
		_, err = io.Copy(io.Discard, content)
		resp = &raft.InstallSnapshotResponse{Term: req.Term, Success: true}
	} else {
		resp, err = deliver[raft.InstallSnapshotResponse](t, raft.RPC{Command: req, Reader: content})
	}
	return resp, errors.Join(err, conn.Extend(0))
}
