// Package netconf serves the configuration stores over NETCONF on SSH (RFC 6241 and 6242).
//
// It is a face, and keeps nothing that matters: a NETCONF session is a lock session, every write is
// a call of the public services in the name of the token that logged in, and a read is of this
// server's copy of the state, once that has caught up with the leader's.
package netconf

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/fsm/access"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/pki"
	"github.com/muster-fleet/muster/server/rpc"
	"github.com/muster-fleet/muster/server/service"
)

// Port serves NETCONF unless another is given.
const Port = "7830"

const (
	defaultStore = "default"
	// catchUpPoll spaces the looks at a copy that is behind; not every command has an event to wait on.
	catchUpPoll = time.Millisecond
	// acceptPause follows a failure to accept, such as running out of file descriptors.
	acceptPause = 100 * time.Millisecond
	// farewell is how long a peer, or the leader, gets to take note of a session's end.
	farewell = time.Second
)

var errLogin = errors.New("no token has that name and credential")

// Server accepts NETCONF sessions.
type Server struct {
	rpc    *rpc.Server
	leader nodepb.NetconfClient

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	// sessions and large are semaphores.
	sessions, large chan struct{}

	mu sync.Mutex
	// logins are the connections that have not logged in yet, oldest first.
	logins []net.Conn
}

// New returns a server that makes its calls through r.
func New(r *rpc.Server) *Server {
	s := &Server{
		rpc: r, leader: nodepb.NewNetconfClient(r.AsSelf()),
		sessions: make(chan struct{}, limits.NetconfSessions), large: make(chan struct{}, limits.NetconfLarge),
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s
}

// Start serves the listener until Stop, or until it is closed.
func (s *Server) Start(listener net.Listener) {
	context.AfterFunc(s.ctx, func() { listener.Close() })
	s.running.Go(func() {
		for {
			switch conn, err := listener.Accept(); {
			case err == nil:
				s.running.Go(func() { s.serve(conn) })
			case errors.Is(err, net.ErrClosed):
				return
			default:
				s.rpc.Log.Warn("cannot accept a NETCONF connection", "error", err)
				time.Sleep(acceptPause)
			}
		}
	})
}

// Stop ends every session, which frees its locks at once if the cluster has a leader.
func (s *Server) Stop() {
	s.stop()
	s.running.Wait()
}

// serve runs the one NETCONF session of a connection.
func (s *Server) serve(conn net.Conn) {
	ctx, hangUp := context.WithCancelCause(s.ctx)
	defer hangUp(nil)
	context.AfterFunc(ctx, func() { conn.Close() })
	greeting := time.AfterFunc(limits.NetconfPatience, func() { hangUp(errSlow) })
	defer greeting.Stop()

	client, channels, err := s.handshake(ctx, conn)
	if err != nil {
		s.rpc.Log.Debug("a NETCONF login failed", "from", conn.RemoteAddr(), "error", err)
		return
	}
	var channel ssh.Channel
	select {
	case s.sessions <- struct{}{}:
		defer func() { <-s.sessions }()
		if channel = awaitSubsystem(channels); channel == nil {
			return
		}
	default:
		if offer, ok := <-channels; ok {
			_ = offer.Reject(ssh.ResourceShortage, "this server has as many NETCONF sessions as it takes; use another")
		}
		return
	}

	_, store := splitUser(client.User())
	token := client.Permissions.ExtraData[tokenKey{}].(*statepb.Token)
	host, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
	var status struct{ Code uint32 }
	if err := s.newSession(token, store, channel, hangUp).run(ctx, host, func() { greeting.Stop() }); err != nil {
		s.rpc.Log.Debug("a NETCONF session failed", "user", token.Name, "from", host, "error", err)
		status.Code = 1
	}
	// Closing first, with input unread, would reset the connection and lose the last reply.
	defer time.AfterFunc(farewell, func() { hangUp(nil) }).Stop()
	_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(status))
	channel.Close()
	_ = client.Wait() // How the connection ends no longer matters.
}

type tokenKey struct{}

func (s *Server) handshake(ctx context.Context, conn net.Conn) (*ssh.ServerConn, <-chan ssh.NewChannel, error) {
	defer s.admit(conn)()
	state, err := s.viewWith(ctx, func(state *fsm.State) bool { return state.Access.Cluster().Id != "" })
	if err != nil {
		return nil, nil, err
	}
	hostKey, err := service.HostKey(state.Access)
	if err != nil {
		return nil, nil, err
	}
	algorithms := ssh.SupportedAlgorithms()
	config := &ssh.ServerConfig{
		Config:        ssh.Config{KeyExchanges: algorithms.KeyExchanges, Ciphers: algorithms.Ciphers, MACs: algorithms.MACs},
		ServerVersion: "SSH-2.0-Muster",
		PasswordCallback: func(client ssh.ConnMetadata, password []byte) (*ssh.Permissions, error) {
			return s.login(ctx, client.User(), func(state *access.State, _ string) *statepb.Token {
				token, _ := state.TokenByHash(pki.HashToken(string(password)))
				return token
			})
		},
		PublicKeyCallback: func(client ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
			return s.login(ctx, client.User(), func(state *access.State, name string) *statepb.Token {
				if token := state.Token(name); slices.Contains(token.GetSshKeys(), ssh.FingerprintSHA256(key)) {
					return token
				}
				return nil
			})
		},
	}
	config.AddHostKey(hostKey)
	client, channels, requests, err := ssh.NewServerConn(conn, config)
	if err == nil {
		go ssh.DiscardRequests(requests)
	}
	return client, channels, err
}

// admit counts a connection among the logins until done is called.
func (s *Server) admit(conn net.Conn) (done func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.logins = append(s.logins, conn); len(s.logins) > limits.NetconfLogins {
		s.logins[0].Close()
		s.logins = s.logins[1:]
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.logins = slices.DeleteFunc(s.logins, func(other net.Conn) bool { return other == conn })
	}
}

// login may accept a token that has just been revoked; the session checks it again before its hello.
func (s *Server) login(ctx context.Context, user string, find func(state *access.State, name string) *statepb.Token) (*ssh.Permissions, error) {
	name, store := splitUser(user)
	if err := limits.CheckName("the store's name", store); err != nil {
		return nil, &ssh.BannerError{Err: err, Message: "Log in as NAME or NAME+STORE: " + err.Error() + "\n"}
	}
	var token *statepb.Token
	_, err := s.viewWith(ctx, func(state *fsm.State) bool {
		token = find(state.Access, name)
		return token != nil && token.Name == name && token.Role.Allows(api.Rule_viewer) && !access.Expired(token, time.Now())
	})
	if err != nil {
		return nil, err
	}
	return &ssh.Permissions{ExtraData: map[any]any{tokenKey{}: token}}, nil
}

func splitUser(user string) (name, store string) {
	if name, store, named := strings.Cut(user, "+"); named {
		return name, store
	}
	return user, defaultStore
}

// viewWith returns a state that allows a login. Only the latest can refuse one.
func (s *Server) viewWith(ctx context.Context, allows func(*fsm.State) bool) (*fsm.State, error) {
	if state := s.rpc.Replica.View(); allows(state) {
		return state, nil
	}
	state, err := s.latest(ctx)
	if err == nil && !allows(state) {
		return nil, errLogin
	}
	return state, err
}

// latest returns a state that holds every write that had completed before the call.
func (s *Server) latest(ctx context.Context) (*fsm.State, error) {
	progress, err := s.leader.GetProgress(ctx, &nodepb.GetProgressRequest{})
	if err != nil {
		return nil, err
	}
	for giveUp := time.Now().Add(limits.LeaderWait); ctx.Err() == nil && time.Now().Before(giveUp); time.Sleep(catchUpPoll) {
		if state := s.rpc.Replica.View(); state.Commands() >= progress.Commands && state.Revision() >= progress.Revision {
			return state, nil
		}
	}
	return nil, api.Errorf(api.Error_unavailable, "this server is behind the rest of the cluster; try again, or use another")
}

// awaitSubsystem returns the first channel once it has asked for NETCONF, and refuses all else.
func awaitSubsystem(offers <-chan ssh.NewChannel) ssh.Channel {
	const refusal = "this server offers the subsystem netconf, once on each connection"
	offer, ok := <-offers
	if !ok {
		return nil
	}
	go func() {
		for extra := range offers {
			_ = extra.Reject(ssh.Prohibited, refusal)
		}
	}()
	if offer.ChannelType() != "session" {
		_ = offer.Reject(ssh.Prohibited, refusal)
		return nil
	}
	channel, requests, err := offer.Accept()
	if err != nil {
		return nil
	}
	for request := range requests {
		var subsystem struct{ Name string }
		wanted := request.Type == "subsystem" && ssh.Unmarshal(request.Payload, &subsystem) == nil && subsystem.Name == "netconf"
		if request.Reply(wanted, nil) == nil && wanted {
			go ssh.DiscardRequests(requests)
			return channel
		}
	}
	return nil
}
