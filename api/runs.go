package api

// Over reports whether the run has ended. It may yet be resumed.
func (r *Run) Over() bool { return r.GetEnded() != nil }

// SucceededEverywhere reports whether every target has a recorded success.
func (r *Run) SucceededEverywhere() bool {
	return r.GetState() == Run_succeeded && r.Counts.GetSucceeded() == r.Counts.GetTotal()
}
