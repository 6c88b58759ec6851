package rpc

import (
	"context"
	"sync"

	"google.golang.org/grpc"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/wire"
)

// local brings the unary calls of a face in this process onto the path that all others take.
type local struct {
	server     *Server
	credential *nodepb.Passport

	// writing lets one write out at a time, so that each acknowledges all before it.
	writing          sync.Mutex
	client, sequence uint64
}

// AsToken returns a connection whose calls are those of the token with the given hash. Each write
// is made exactly once, through changes of leader.
func (s *Server) AsToken(hash []byte) grpc.ClientConnInterface {
	return &local{server: s, credential: &nodepb.Passport{TokenHash: hash}}
}

// AsSelf returns a connection for this server's own calls, which must be repeatable.
func (s *Server) AsSelf() grpc.ClientConnInterface {
	return &local{server: s, credential: &nodepb.Passport{Node: &api.Caller{Name: s.Self.Name, Role: s.Self.Role, Id: s.Self.ID}}}
}

func (l *local) Invoke(ctx context.Context, name string, request, response any, _ ...grpc.CallOption) error {
	payload, err := request.(wire.Message).MarshalVT()
	if err != nil {
		return err
	}
	if m := l.server.methods[name]; m.rule.Repeatable {
		payload, err = l.call(ctx, m, payload, nil)
	} else {
		payload, err = l.write(ctx, m, payload)
	}
	if err != nil {
		return err
	}
	return response.(wire.Message).UnmarshalVT(payload)
}

func (*local) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, api.Errorf(api.Error_internal, "a face in this process follows the replica, and opens no stream")
}

func (l *local) call(ctx context.Context, m *method, payload []byte, origin *statepb.Origin) ([]byte, error) {
	passport := &nodepb.Passport{TokenHash: l.credential.TokenHash, Node: l.credential.Node, Origin: origin}
	return l.server.call(ctx, &request{method: m, passport: passport, payload: payload})
}

func (l *local) write(ctx context.Context, m *method, payload []byte) ([]byte, error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	for {
		if l.client == 0 {
			var issued api.RegisterResponse
			if err := l.Invoke(ctx, api.Stream_Register_FullMethodName, &api.RegisterRequest{}, &issued); err != nil {
				return nil, err
			}
			l.client, l.sequence = issued.Client, 0
		}
		l.sequence++
		response, err := l.call(ctx, m, payload, &statepb.Origin{Client: l.client, Sequence: l.sequence, Acknowledged: l.sequence})
		// route reports this only if no attempt can have been applied.
		if !api.HasCode(err, api.Error_client_expired) {
			return response, err
		}
		l.client = 0
	}
}
