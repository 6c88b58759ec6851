package report

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/jepsen/history"
)

// The plotting area of each chart, in SVG units.
const (
	width, height = 1000.0, 140.0
	columns       = 200
	// Latency is plotted over five powers of ten.
	fastest = 100 * time.Microsecond
	decades = 5
)

var outcomes = []history.Outcome{history.OK, history.Refused, history.Failed, history.Unknown}

// Box is a rectangle.
type Box struct {
	X, Y, Width, Height float64
	Class, Title        string
}

// Tick is a label on an axis.
type Tick struct {
	At    float64
	Label string
}

// Series is the latency of one kind of operation.
type Series struct {
	Kind string
	// Dots is an SVG path with each operation as a dot, less those that would hide each other.
	Dots             string
	Counts           []int // by outcome
	Median, P99, Max time.Duration
}

// Chart shows one workload.
type Chart struct {
	Workload string
	// Bars are the operations that ended in each column, stacked by outcome.
	Bars      []Box
	RateTicks []Tick
	Series    []Series
	// LongestGap is the longest time in which no client got an answer.
	LongestGap time.Duration
}

func (r *Run) x(t history.Time) float64 {
	return round(width * float64(t-r.Start) / float64(r.End-r.Start))
}

func round(f float64) float64 { return math.Round(f*10) / 10 }

// Bands returns the faults, to be drawn behind each chart. Two at once get labels on different rows.
func (r *Run) Bands() (bands []Box) {
	for i, f := range r.Faults {
		band := Box{X: r.x(f.Start), Width: max(1, round(r.x(f.End)-r.x(f.Start))), Height: height, Title: f.Name + ": " + f.Detail}
		if i > 0 && f.Start < r.Faults[i-1].End {
			band.Class = "second"
		}
		bands = append(bands, band)
	}
	return bands
}

// Number counts from one.
func (*Run) Number(index int) int { return index + 1 }

// TimeTicks returns about ten round times.
func (r *Run) TimeTicks() (ticks []Tick) {
	step := time.Duration(roundUp((r.End-r.Start).Seconds()/12) * float64(time.Second))
	for t := time.Duration(0); r.Start+t <= r.End; t += step {
		ticks = append(ticks, Tick{r.x(r.Start + t), t.String()})
	}
	return ticks
}

// LatencyTicks returns the powers of ten.
func (*Run) LatencyTicks() (ticks []Tick) {
	for i, latency := 0, fastest; i <= decades; i, latency = i+1, 10*latency {
		ticks = append(ticks, Tick{latencyY(latency), latency.String()})
	}
	return ticks
}

func latencyY(latency time.Duration) float64 {
	return math.Round(height * (1 - min(1, math.Log10(float64(max(latency, fastest))/float64(fastest))/decades)))
}

// roundUp returns the next of 1, 2, 5, 10, 20 and so on.
func roundUp(f float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(f)))
	factors := []float64{1, 2, 5, 10}
	i, _ := slices.BinarySearch(factors[:3], f/power)
	return factors[i] * power
}

// Charts returns a chart for each workload, of the calls to the cluster that ended while the clients ran.
func (r *Run) Charts() (charts []Chart) {
	byWorkload := map[string]history.History{}
	for _, op := range r.History {
		if op.Return < r.End && !op.Local {
			byWorkload[op.Workload] = append(byWorkload[op.Workload], op)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byWorkload)) {
		ops, chart := byWorkload[name], Chart{Workload: name}
		chart.Bars, chart.RateTicks = r.bars(ops)
		chart.LongestGap = longestGap(ops)
		byKind := map[string]history.History{}
		for _, op := range ops {
			byKind[op.Kind] = append(byKind[op.Kind], op)
		}
		for _, kind := range slices.Sorted(maps.Keys(byKind)) {
			chart.Series = append(chart.Series, r.series(kind, byKind[kind]))
		}
		charts = append(charts, chart)
	}
	return charts
}

func (r *Run) bars(ops history.History) (bars []Box, ticks []Tick) {
	span := (r.End-r.Start)/columns + 1
	var counts [columns][4]float64
	var totals [columns]float64
	for _, op := range ops {
		column := (op.Return - r.Start) / span
		counts[column][slices.Index(outcomes, op.Outcome)] += 1 / span.Seconds()
		totals[column] += 1 / span.Seconds()
	}
	top := roundUp(slices.Max(totals[:]))
	for column, rates := range counts {
		y := height
		for i, rate := range rates {
			if rate > 0 {
				tall := max(1.5, round(height*rate/top))
				y = round(y - tall)
				bars = append(bars, Box{X: float64(column) * width / columns, Y: y, Width: width / columns, Height: tall, Class: string(outcomes[i])})
			}
		}
	}
	return bars, []Tick{{0, fmt.Sprint(top, "/s")}, {height / 2, fmt.Sprint(top/2, "/s")}, {height, "0"}}
}

func (r *Run) series(kind string, ops history.History) Series {
	s := Series{Kind: kind, Counts: make([]int, len(outcomes))}
	var dots strings.Builder
	drawn := map[[2]float64]bool{}
	latencies := make([]time.Duration, len(ops))
	for i, op := range ops {
		s.Counts[slices.Index(outcomes, op.Outcome)]++
		latencies[i] = op.Return - op.Call
		if at := [2]float64{math.Round(r.x(op.Call)), latencyY(latencies[i])}; !drawn[at] {
			drawn[at] = true
			fmt.Fprintf(&dots, "M%v %vh0", at[0], at[1])
		}
	}
	slices.Sort(latencies)
	percentile := func(p int) time.Duration { return latencies[(len(ops)-1)*p/100].Round(100 * time.Microsecond) }
	s.Dots, s.Median, s.P99, s.Max = dots.String(), percentile(50), percentile(99), percentile(100)
	return s
}

func longestGap(ops history.History) (longest time.Duration) {
	var answers []history.Time
	for _, op := range ops.Where(history.Op.Answered) {
		answers = append(answers, op.Return)
	}
	slices.Sort(answers)
	for i := 1; i < len(answers); i++ {
		longest = max(longest, answers[i]-answers[i-1])
	}
	return longest.Round(time.Millisecond)
}
