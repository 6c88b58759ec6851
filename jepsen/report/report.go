// Package report writes down a run, for people and for programs.
package report

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"html/template"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/jepsen/check"
	"github.com/muster-fleet/muster/jepsen/fault"
	"github.com/muster-fleet/muster/jepsen/history"
)

// The files of a run.
const (
	Page        = "report.html"
	historyFile = "history.jsonl"
	resultFile  = "result.json"
)

//go:embed report.html.tmpl
var layout string

// Run is all that is known of one run.
type Run struct {
	// Command repeats it.
	Command string `json:"command"`
	// Start and End are those of the clients.
	Start    history.Time    `json:"start"`
	End      history.Time    `json:"end"`
	Findings []Finding       `json:"findings"`
	Faults   []fault.Record  `json:"faults"`
	History  history.History `json:"-"`
}

// Finding is a finding about a workload, or about the cluster.
type Finding struct {
	Subject string `json:"subject"`
	check.Finding
}

// ExhibitFile is where the exhibit is saved.
func (f Finding) ExhibitFile() string {
	return strings.ReplaceAll(f.Subject+" "+f.Check, " ", "-") + ".html"
}

// Add records findings.
func (r *Run) Add(subject string, findings ...check.Finding) {
	for _, finding := range findings {
		r.Findings = append(r.Findings, Finding{subject, finding})
	}
	slices.SortStableFunc(r.Findings, func(a, b Finding) int { return strings.Compare(a.Subject, b.Subject) })
}

// Verdict returns the worst of the findings.
func (r *Run) Verdict() (worst check.Verdict) {
	for _, finding := range r.Findings {
		worst = max(worst, finding.Verdict)
	}
	return worst
}

// Text lists the findings.
func (r *Run) Text() string {
	var text strings.Builder
	for _, f := range r.Findings {
		line := fmt.Sprintf("%-9s %-7s %-32s %s", f.Verdict, f.Subject, f.Check, strings.ReplaceAll(f.Detail, "\n", "\n    "))
		text.WriteString(strings.TrimSpace(line) + "\n")
	}
	return text.String()
}

// Seconds returns how far into the run a time is.
func (r *Run) Seconds(t history.Time) float64 { return (t - r.Start).Seconds() }

// Save writes the run into the working folder.
func (r *Run) Save() error {
	result, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	var page bytes.Buffer
	if err := template.Must(template.New(Page).Parse(layout)).Execute(&page, r); err != nil {
		return err
	}
	for _, finding := range r.Findings {
		if finding.Exhibit != nil {
			err = errors.Join(err, os.WriteFile(finding.ExhibitFile(), finding.Exhibit, 0o644))
		}
	}
	return errors.Join(err, r.History.Save(historyFile), os.WriteFile(Page, page.Bytes(), 0o644), os.WriteFile(resultFile, result, 0o644))
}

// Load reads a saved run, without its history.
func Load(dir string) (*Run, error) {
	data, err := os.ReadFile(filepath.Join(dir, resultFile))
	if err != nil {
		return nil, err
	}
	r := &Run{}
	return r, json.Unmarshal(data, r)
}
