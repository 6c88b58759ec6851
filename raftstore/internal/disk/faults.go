package disk

// faults stands between a Log and its disk, for tests and the chaos build.
type faults interface {
	// wrap sees every access to the journal.
	wrap(file) file
	// beforeCommit precedes every bbolt transaction, and may fail it.
	beforeCommit() error
}

type noFaults struct{}

func (noFaults) wrap(f file) file    { return f }
func (noFaults) beforeCommit() error { return nil }
