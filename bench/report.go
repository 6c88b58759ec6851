package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"text/tabwriter"
)

// limit stands for the peer of a target that is a fixed figure.
const limit = "limit"

// row is one quantity, measured for Muster and its peers.
type row struct {
	name, unit    string
	lowerIsBetter bool
	// targets gives, for each peer, how many times better Muster should be.
	targets map[string]float64
	// atMost, if set, is a figure that Muster's median should not pass.
	atMost *float64

	samples map[string][]float64
}

func (r *row) record(system string, value float64) {
	r.samples[system] = append(r.samples[system], value)
}

func median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

// result compares Muster with one peer or limit.
type result struct {
	Name string `json:"name"`
	Peer string `json:"peer"`
	// Ratio is above 1 where Muster is better, and null if either side was not measured.
	Ratio *float64 `json:"ratio"`
	// Target is zero for a comparison that has none.
	Target float64 `json:"target"`
	Met    bool    `json:"met"`

	Unit   string    `json:"unit"`
	Ours   []float64 `json:"muster_samples"`
	Theirs []float64 `json:"peer_samples"`
}

func (r *row) results() (results []result) {
	peers := slices.Concat(slices.Collect(maps.Keys(r.targets)), slices.Collect(maps.Keys(r.samples)))
	slices.Sort(peers)
	for _, peer := range slices.Compact(peers) {
		if peer != muster {
			results = append(results, r.compare(peer, r.samples[peer], r.targets[peer]))
		}
	}
	if r.atMost != nil {
		results = append(results, r.compare(limit, []float64{*r.atMost}, 1))
	}
	if len(results) == 0 {
		results = append(results, r.compare("no peer", nil, 0))
	}
	return results
}

func (r *row) compare(peer string, theirs []float64, target float64) result {
	outcome := result{Name: r.name, Peer: peer, Target: target, Unit: r.unit, Ours: r.samples[muster], Theirs: theirs}
	if len(outcome.Ours) == 0 || len(theirs) == 0 {
		return outcome
	}
	above, below := median(outcome.Ours), median(theirs)
	if r.lowerIsBetter {
		above, below = below, above
	}
	// Counts of bad events should be zero, so they are compared from one.
	if below == 0 || above == 0 && r.lowerIsBetter {
		above, below = above+1, below+1
	}
	outcome.Ratio, outcome.Met = new(above/below), above/below >= target
	return outcome
}

func printRows(w io.Writer, rows []*row) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "work\tMuster: median (range)\tpeer\tmedian (range)\tratio\ttarget\t")
	for _, r := range rows {
		name, ours := r.name, describe(r.samples[muster], r.unit)
		for _, outcome := range r.results() {
			ratio, target, verdict := "", "", ""
			if outcome.Ratio != nil {
				ratio = fmt.Sprintf("%.2fx", *outcome.Ratio)
			}
			if outcome.Target != 0 {
				target = fmt.Sprintf("%gx", outcome.Target)
				if outcome.Met {
					verdict = "met"
				} else if outcome.Ratio != nil {
					verdict = "MISSED"
				}
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", name, ours, outcome.Peer, describe(outcome.Theirs, r.unit), ratio, target, verdict)
			name, ours = "", ""
		}
	}
	return table.Flush()
}

func describe(samples []float64, unit string) string {
	switch len(samples) {
	case 0:
		return errMissing.Error()
	case 1:
		return figure(samples[0]) + " " + unit
	}
	return fmt.Sprintf("%s %s (%s to %s)", figure(median(samples)), unit, figure(slices.Min(samples)), figure(slices.Max(samples)))
}

func figure(value float64) string {
	if value < 100 {
		return strconv.FormatFloat(value, 'g', 3, 64)
	}
	return strconv.FormatFloat(value, 'f', 0, 64)
}

func writeJSON(path string, rows []*row) error {
	results := []result{}
	for _, r := range rows {
		results = append(results, r.results()...)
	}
	text, err := json.MarshalIndent(results, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o644)
}
