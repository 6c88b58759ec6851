package network

import (
	"io"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"
)

// Link describes a bad link.
type Link struct {
	// Each packet takes from Delay to Delay+Jitter longer. Order is kept.
	Delay, Jitter time.Duration
	// Loss is the share of packets that is dropped.
	Loss float64
}

const (
	packetBytes = 1 << 16
	// lineLength is how many packets can be under way; more wait in the kernel, which then drops them.
	lineLength = 4096
)

// delayLine does in user space what netem does, since not every kernel has that.
type delayLine struct {
	link          atomic.Pointer[Link]
	delayed, lost atomic.Int64
}

type packet struct {
	data []byte
	due  time.Time
}

// newDelayLine gives back to a TUN device what it reads from it, for as long as the process lives.
func newDelayLine(device io.ReadWriter) *delayLine {
	line, packets := &delayLine{}, make(chan packet, lineLength)
	line.link.Store(&Link{})
	go func() {
		defer close(packets)
		for buffer := make([]byte, packetBytes); ; {
			size, err := device.Read(buffer)
			if err != nil {
				return
			}
			if link := line.link.Load(); rand.Float64() < link.Loss {
				line.lost.Add(1)
			} else {
				line.delayed.Add(1)
				packets <- packet{slices.Clone(buffer[:size]), time.Now().Add(link.Delay + rand.N(link.Jitter+1))}
			}
		}
	}()
	go func() {
		for p := range packets {
			time.Sleep(time.Until(p.due))
			_, _ = device.Write(p.data) // One more lost packet.
		}
	}()
	return line
}
