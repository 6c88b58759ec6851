package disk

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
)

// crashed returns a folder with "entry 1" in bbolt, and entries 2 to 5 synced in the journal only.
func crashed(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	var power error
	log, err := Open(dir, &Unreliable{Before: func() error { return power }})
	if err != nil {
		t.Fatal(err)
	}
	err = log.SetValue("vote", []byte("a candidate"))
	for index := uint64(1); index <= 5; index++ {
		err = errors.Join(err, log.Append([]*raft.Log{{Index: index, Term: 1, Data: fmt.Append(nil, "entry ", index)}}), log.Sync(index))
	}
	power = errPowerCut
	if closeErr := log.Close(); err != nil || !errors.Is(closeErr, errPowerCut) {
		t.Fatal(err, closeErr)
	}
	return dir
}

func TestOpenRefusesDamage(t *testing.T) {
	replace := func(old, with string) func([]byte) []byte {
		return func(b []byte) []byte { return bytes.ReplaceAll(b, []byte(old), []byte(with)) }
	}
	for name, test := range map[string]struct {
		file   string
		change func([]byte) []byte // nil removes the file
		want   error
	}{
		"entry in bbolt":          {boltName, replace("entry 1", "entry X"), ErrCorrupt},
		"value in bbolt":          {boltName, replace("a candidate", "a cXndidate"), ErrCorrupt},
		"synced entry in journal": {journalName, replace("entry 3", "entry X"), ErrCorrupt},
		"short journal":           {journalName, func(b []byte) []byte { return b[:100] }, ErrCorrupt},
		"no journal":              {journalName, nil, ErrCorrupt},
		"no bbolt file":           {boltName, nil, ErrCorrupt},
		"newer format":            {formatName, replace("1", "2"), ErrNewer},
	} {
		t.Run(name, func(t *testing.T) {
			dir := crashed(t)
			path := filepath.Join(dir, test.file)
			content, err := os.ReadFile(path)
			if err = errors.Join(err, os.Remove(path)); test.change != nil {
				err = errors.Join(err, os.WriteFile(path, test.change(content), 0o600))
			}
			if err != nil {
				t.Fatal(err)
			}
			log, err := Open(dir, Sound{})
			if err == nil {
				defer log.Close()
				_, err = log.Value("vote")
			}
			if !errors.Is(err, test.want) {
				t.Errorf("got %v, want %v", err, test.want)
			}
		})
	}
}

func TestFolderServesOneLogAtATime(t *testing.T) {
	dir := crashed(t)
	log, err := Open(dir, Sound{})
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	if first, last := log.Bounds(); first != 1 || last != 5 {
		t.Errorf("recovered %d to %d", first, last)
	}
	if _, err := Open(dir, Sound{}); !errors.Is(err, ErrLocked) {
		t.Errorf("second open: %v", err)
	}
}

// After a failed fsync the kernel may have dropped the pages, and the next would succeed.
func TestFailedSyncIsNeverRetried(t *testing.T) {
	var fault error
	log, err := Open(crashed(t), &Unreliable{Before: func() error { return fault }})
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	if err := log.Append([]*raft.Log{{Index: 6, Term: 1}}); err != nil {
		t.Fatal(err)
	}
	for _, fault = range []error{errPowerCut, nil} {
		if err := log.Sync(6); !errors.Is(err, errPowerCut) {
			t.Errorf("sync: %v", err)
		}
	}
}
