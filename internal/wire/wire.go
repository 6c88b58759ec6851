// Package wire holds what both ends of every gRPC connection agree on: the codec, flow control,
// metadata keys and the rule of each method.
package wire

import (
	"crypto/tls"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/mem"

	"github.com/muster-fleet/muster/internal/limits"
)

// Metadata keys, which are also HTTP headers.
const (
	AuthorizationKey = "authorization"
	IdempotencyKey   = "idempotency-key"
	StaleKey         = "muster-stale"
)

// window is fixed, because gRPC's estimate of it costs a ping with every message.
const window = 4 << 20

// Message is any generated message.
type Message interface {
	MarshalVT() ([]byte, error)
	UnmarshalVT([]byte) error
}

// Raw is a message that is passed on without being decoded.
type Raw []byte

// MarshalVT returns the bytes as they are.
func (r *Raw) MarshalVT() ([]byte, error) { return *r, nil }

// UnmarshalVT keeps data.
func (r *Raw) UnmarshalVT(data []byte) error {
	*r = data
	return nil
}

// codec uses the generated methods of a message, which need no reflection.
type codec struct{}

func (codec) Name() string { return "proto" }

func (codec) Marshal(v any) (mem.BufferSlice, error) {
	message, ok := v.(Message)
	if !ok {
		return nil, fmt.Errorf("cannot encode a %T", v)
	}
	data, err := message.MarshalVT()
	return mem.BufferSlice{mem.SliceBuffer(data)}, err
}

func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	message, ok := v.(Message)
	if !ok {
		return fmt.Errorf("cannot decode a %T", v)
	}
	return message.UnmarshalVT(data.Materialize())
}

// Dial returns a connection that is made on first use, and made again promptly when it breaks.
func Dial(address string, config *tls.Config, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+address, append([]grpc.DialOption{
		grpc.WithTransportCredentials(credentials.NewTLS(config)),
		grpc.WithNoProxy(),
		grpc.WithDisableRetry(),
		grpc.WithStaticStreamWindowSize(window),
		grpc.WithStaticConnWindowSize(window),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 10 * time.Second}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.5, Jitter: 0.3, MaxDelay: time.Second},
			MinConnectTimeout: 3 * time.Second,
		}),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(codec{}), grpc.MaxCallRecvMsgSize(limits.ResponseBytes)),
	}, options...)...)
}

// NewServer returns a gRPC server that matches Dial.
func NewServer(options ...grpc.ServerOption) *grpc.Server {
	return grpc.NewServer(append([]grpc.ServerOption{
		grpc.ForceServerCodecV2(codec{}),
		grpc.StaticStreamWindowSize(window),
		grpc.StaticConnWindowSize(window),
		grpc.MaxRecvMsgSize(limits.RequestBytes + 2*limits.FrameBytes),
		grpc.MaxConcurrentStreams(limits.CallsPerStream),
		grpc.ConnectionTimeout(limits.Handshake),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second, Timeout: 20 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	}, options...)...)
}
