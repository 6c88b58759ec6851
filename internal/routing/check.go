package routing

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/selector"
)

const (
	defaultCheckInterval = time.Second
	defaultCheckTimeout  = 2 * time.Second
	// A field of this size still fits in 32 bits.
	maxFieldDigits = 8
	maxFieldBits   = 32
)

// Fault is a mistake in a pool's spec.
type Fault struct {
	// Path leads to it by keys and list indexes, such as "workers.2.number".
	Path    string
	Message string
}

type checker struct{ faults []Fault }

func (c *checker) add(path string, err error) {
	if err != nil {
		c.faults = append(c.faults, Fault{path, err.Error()})
	}
}

func (c *checker) addIf(wrong bool, path, format string, args ...any) bool {
	if wrong {
		c.add(path, fmt.Errorf(format, args...))
	}
	return wrong
}

// Prepare fills in a spec's defaults, and returns what is wrong with it.
func Prepare(spec *api.PoolSpec) []Fault {
	spec.Health = cmp.Or(spec.Health, &api.HealthCheck{})
	spec.Health.Interval = cmp.Or(spec.Health.Interval, durationpb.New(defaultCheckInterval))
	spec.Health.Timeout = cmp.Or(spec.Health.Timeout, durationpb.New(defaultCheckTimeout))
	spec.PinIdle = cmp.Or(spec.PinIdle, durationpb.New(limits.DefaultPinIdle))
	spec.MaxPins = cmp.Or(spec.MaxPins, limits.DefaultPins)

	var c checker
	if c.addIf(len(spec.Workers) > limits.PoolWorkers, "workers", "a pool may have %d workers", limits.PoolWorkers) ||
		c.addIf(len(spec.Codes) > limits.PoolCodes, "codes", "a pool may have %d codes", limits.PoolCodes) ||
		c.addIf(len(spec.Initial) > limits.PoolPlaces, "initial", "a pool may have %d kinds of initial request", limits.PoolPlaces) {
		return c.faults
	}
	if !c.addIf(spec.Name == "", "name", "the pool needs a name") {
		c.add("name", limits.CheckName("the pool's name", spec.Name))
	}
	sound := c.codes(spec.Codes)
	if spec.Selector == "" {
		c.workers(spec, sound)
	} else {
		c.selector(spec)
	}
	for i, initial := range spec.Initial {
		c.add(fmt.Sprintf("initial.%d.path", i), checkPath(initial.Path))
		c.addIf(strings.ContainsAny(strings.TrimSuffix(initial.Path, "*"), "*?"), fmt.Sprintf("initial.%d.path", i), "an initial path has no query, and * only at its end")
		initial.Method = strings.ToUpper(initial.Method)
		c.addIf(initial.Method != "" && !httpguts.ValidHeaderFieldName(initial.Method), fmt.Sprintf("initial.%d.method", i), "%.80q is not an HTTP method", initial.Method)
	}
	if spec.Health.Path != "" {
		c.add("health.path", checkPath(spec.Health.Path))
	}
	c.add("health.interval", limits.CheckDuration("the interval", spec.Health.Interval.AsDuration(), limits.MinCheckInterval, limits.Duration))
	c.add("health.timeout", limits.CheckDuration("the timeout", spec.Health.Timeout.AsDuration(), limits.MinCheckInterval, limits.Duration))
	c.add("pin_idle", limits.CheckDuration("pin_idle", spec.PinIdle.AsDuration(), limits.MinPinIdle, limits.Duration))
	c.addIf(spec.MaxPins > limits.Pins, "max_pins", "max_pins may be at most %d", limits.Pins)
	c.addIf(api.PoolSpec_OnFailure_name[int32(spec.OnFailure)] == "", "on_failure", "on_failure is failover or strict")
	return c.faults
}

func checkPath(path string) error {
	if _, err := url.ParseRequestURI(path); err != nil || !strings.HasPrefix(path, "/") || strings.ContainsAny(path, " #") {
		return fmt.Errorf("%.80q is not a path; write it as it is sent, starting with /", path)
	}
	return limits.CheckText("the path", path, limits.PoolTextBytes)
}

// codes returns those whose number makes sense.
func (c *checker) codes(codes []*api.PoolCode) (sound []*api.PoolCode) {
	for i, code := range codes {
		at := fmt.Sprintf("codes.%d.", i)
		c.add(at+"name", limits.CheckName("the code's name", code.Name))
		c.addIf(slices.ContainsFunc(codes[:i], func(other *api.PoolCode) bool { return other.Name == code.Name }), at+"name", "two codes are named %.80q", code.Name)
		if !c.addIf(len(code.From) == 0 || len(code.From) > limits.PoolPlaces, at+"from", "a code needs from 1 to %d places, such as `from: \"header:X-Txn\"`", limits.PoolPlaces) {
			for j, text := range code.From {
				_, err := parsePlace(text)
				c.add(at+"from."+strconv.Itoa(j), err)
			}
		}
		c.addIf(api.PoolCode_Issuer_name[int32(code.Issuer)] == "", at+"issuer", "issuer is worker or external")
		c.addIf(api.PoolCode_Format_name[int32(code.Format)] == "", at+"format", "format is decimal or hex")
		err := limits.CheckText("match", code.Match, limits.PoolTextBytes)
		if err == nil {
			_, err = compileMatch(code.Match)
		}
		c.add(at+"match", err)
		if err := checkNumber(code); err != nil {
			c.add(at+"number", err)
		} else {
			sound = append(sound, code)
		}
	}
	return sound
}

func checkNumber(code *api.PoolCode) error {
	n := code.Number
	switch bits := n.GetBits(); {
	case n == nil && code.Issuer == api.PoolCode_worker:
		return errors.New("a worker-issued code needs a number, such as `number: {last_digits: 1}`, which says where it names its worker")
	case n == nil:
		return nil
	case min(n.LastDigits, 1)+min(n.FirstDigits, 1)+min(bits.GetWidth(), 1) != 1:
		return errors.New("number takes one of last_digits, first_digits and bits with a width, and that above zero")
	case max(n.LastDigits, n.FirstDigits) > maxFieldDigits:
		return fmt.Errorf("a number may have %d digits", maxFieldDigits)
	case bits.GetWidth() > maxFieldBits || bits.GetOffset() > 64-bits.GetWidth():
		return fmt.Errorf("bits may be %d wide, and must lie within the lowest 64", maxFieldBits)
	}
	return nil
}

func (c *checker) workers(spec *api.PoolSpec, codes []*api.PoolCode) {
	c.addIf(len(spec.Workers) == 0, "workers", "a pool needs workers, or a selector and a port")
	c.addIf(spec.Port != 0, "port", "port goes with a selector; workers have theirs in their addresses")
	c.addIf(spec.PortLabel != "", "port_label", "port_label goes with a selector")
	highest, bound := HighestWorker(codes...)
	numbers, addresses := map[uint32]bool{}, map[string]bool{}
	for i, w := range spec.Workers {
		at := fmt.Sprintf("workers.%d.", i)
		if bound != nil {
			c.addIf(w.Number > highest, at+"number", "the code %s cannot express worker number %d; its highest is %d", bound.Name, w.Number, highest)
		} else {
			c.addIf(w.Number > highest, at+"number", "the highest worker number is %d", highest)
		}
		c.addIf(numbers[w.Number], at+"number", "two workers have the number %d", w.Number)
		c.addIf(addresses[w.Address], at+"address", "two workers have the address %.80s", w.Address)
		numbers[w.Number], addresses[w.Address] = true, true
		host, port, err := net.SplitHostPort(w.Address)
		_, isPort := ParsePort(port)
		c.addIf(err != nil || host == "" || !isPort || len(w.Address) > limits.PoolTextBytes || !httpguts.ValidHostHeader(w.Address),
			at+"address", "%.80q is not an address; write HOST:PORT, such as 192.0.2.1:8080", w.Address)
		if w.Host != "" {
			c.add(at+"host", selector.CheckName(w.Host))
		}
	}
}

// ParsePort reads a TCP port, and reports whether the text is one.
func ParsePort(text string) (uint32, bool) {
	port, err := strconv.ParseUint(text, 10, 16)
	return uint32(port), err == nil && port > 0
}

func (c *checker) selector(spec *api.PoolSpec) {
	c.addIf(len(spec.Workers) > 0, "selector", "give workers or a selector, not both")
	parsed, err := selector.Parse(spec.Selector)
	c.add("selector", err)
	for term := range strings.SplitSeq(parsed.String(), ",") {
		c.addIf(strings.HasPrefix(term, "status=") || strings.HasPrefix(term, "status!="), "selector",
			"a pool cannot select by status, or every blip would move its slots; a host that is Down counts as unhealthy")
	}
	c.addIf((spec.Port == 0) == (spec.PortLabel == ""), "selector", "a selector needs either port or port_label")
	c.addIf(spec.Port > 65535, "port", "%d is not a port", spec.Port)
	if spec.PortLabel != "" {
		c.add("port_label", selector.CheckLabelKey(spec.PortLabel))
	}
}
