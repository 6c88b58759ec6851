package gossip

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
)

const anyPort = "127.0.0.1:0"

func config(name, listen string) Config {
	return Config{
		Name: name, Listen: listen, Advertise: listen, Key: bytes.Repeat([]byte{1}, 32),
		ProbeInterval: 50 * time.Millisecond, Logger: hclog.NewNullLogger(),
	}
}

func start(t *testing.T, cfg Config, seeds ...Member) *Pool {
	t.Helper()
	p, err := Start(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { p.Close() })
	p.SetSeeds(seeds)
	return p
}

func await(t *testing.T, p *Pool, name string, alive bool) {
	t.Helper()
	timeout := time.After(time.Minute)
	for p.Alive(name) != alive {
		select {
		case <-p.Changed():
		case <-timeout:
			t.Fatalf("%s never saw %s with alive=%v", p.Self().Name, name, alive)
		}
	}
}

func TestDeadMemberMayReturnAtAnotherAddress(t *testing.T) {
	seed := start(t, config("seed", anyPort))
	member := start(t, config("member", anyPort), seed.Self())
	await(t, seed, "member", true)
	member.Close()
	await(t, seed, "member", false)
	start(t, config("member", anyPort), seed.Self())
	await(t, seed, "member", true)
}

// A restarted seed remembers nobody, like one that was cut off for days.
func TestMembersRejoinASeedThatForgotThem(t *testing.T) {
	seed := start(t, config("seed", anyPort))
	member := start(t, config("member", anyPort), seed.Self())
	await(t, member, "seed", true)
	seed.Close()
	await(t, member, "seed", false)
	await(t, start(t, config("seed", seed.Self().Address)), "member", true)
}

func TestProbeNeedsTheKeyAndNameButNoMembership(t *testing.T) {
	a, b := start(t, config("a", anyPort)), start(t, config("b", anyPort))
	for deadline := time.Now().Add(time.Minute); !a.Probe(b.Self()); {
		if time.Now().After(deadline) {
			t.Fatal("b never answered")
		}
	}
	if a.Probe(Member{Name: "c", Address: b.Self().Address}) {
		t.Error("b answered for another name")
	}
	stranger := config("stranger", anyPort)
	stranger.Key = bytes.Repeat([]byte{2}, 32)
	if start(t, stranger).Probe(b.Self()) {
		t.Error("b answered a member of another pool")
	}
}

func TestPortInUse(t *testing.T) {
	taken := start(t, config("a", anyPort)).Self().Address
	if _, err := Start(config("b", taken)); err == nil || !strings.Contains(err.Error(), "address already in use") {
		t.Errorf("got %v, want an error that names the cause", err)
	}
}
