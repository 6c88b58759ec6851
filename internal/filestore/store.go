// Package filestore keeps files by checksum on one node's disk, and moves them between nodes.
// Nothing here holds more of a file in memory than one part.
package filestore

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/atomicfile"
	"github.com/muster-fleet/muster/internal/limits"
)

// A Store is a folder of files named by their SHA-256. A file's time is that of its last use.
type Store struct {
	dir string

	mu       sync.Mutex
	arriving map[string]chan struct{} // closed when that file's transfer ends
	promised uint64                   // disk space that transfers will need
}

// partial starts the names of files that are still being written.
const partial = "partial-"

// Open creates the folder if need be, and deletes what a crash has left half written.
func Open(dir string) (*Store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), partial) {
			err = errors.Join(err, os.Remove(filepath.Join(dir, entry.Name())))
		}
	}
	return &Store{dir: dir, arriving: map[string]chan struct{}{}}, errors.Join(err, atomicfile.SyncDir(filepath.Dir(dir)))
}

// Check refuses a description that no stored file could have.
func Check(file *api.PlanFile) error {
	if sum := file.GetSha256(); len(sum) != 2*sha256.Size || strings.Trim(sum, "0123456789abcdef") != "" {
		return api.Errorf(api.Error_invalid, "the checksum of file %.200q must be a SHA-256 in lower-case hexadecimal", file.GetName())
	}
	if file.GetSize() > limits.FileBytes {
		return api.Errorf(api.Error_too_large, "file %.200q has %d bytes; the limit is %d", file.GetName(), file.GetSize(), uint64(limits.FileBytes))
	}
	return nil
}

func (s *Store) path(file *api.PlanFile) string { return filepath.Join(s.dir, file.GetSha256()) }

// Has reports whether the file is here, and if so counts as a use of it.
func (s *Store) Has(file *api.PlanFile) bool {
	if Check(file) != nil {
		return false
	}
	s.mu.Lock() // against Collect
	defer s.mu.Unlock()
	info, err := os.Stat(s.path(file))
	if err != nil || uint64(info.Size()) != file.GetSize() {
		return false
	}
	// Stamping it at every look would keep an idle server's disk busy.
	return time.Since(info.ModTime()) < limits.FileGrace/10 || os.Chtimes(s.path(file), time.Time{}, time.Now()) == nil
}

// Read opens a file for which Has is true. The content is not verified.
func (s *Store) Read(file *api.PlanFile) (io.ReadCloser, error) { return os.Open(s.path(file)) }

// Pull stores a file from another node unless it is here. Calls for one file take turns,
// so it travels once.
func (s *Store) Pull(ctx context.Context, file *api.PlanFile, fetch Fetcher, source grpc.ClientConnInterface) error {
	done, err := s.takeTurn(ctx, file.GetSha256())
	if err != nil {
		return err
	}
	defer done()
	if s.Has(file) {
		return nil
	}
	content := fetch(ctx, source, file)
	defer content.Close()
	return s.Put(file, content)
}

func (s *Store) takeTurn(ctx context.Context, sum string) (done func(), err error) {
	for {
		s.mu.Lock()
		turn, busy := s.arriving[sum]
		if !busy {
			turn = make(chan struct{})
			s.arriving[sum] = turn
		}
		s.mu.Unlock()
		if !busy {
			return func() {
				s.mu.Lock()
				defer s.mu.Unlock()
				delete(s.arriving, sum)
				close(turn)
			}, nil
		}
		select {
		case <-turn:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Put stores the content durably if it is what file says, and otherwise stores nothing.
func (s *Store) Put(file *api.PlanFile, content io.Reader) error {
	if err := Check(file); err != nil {
		return err
	}
	release, err := s.reserve(file)
	if err != nil {
		return err
	}
	defer release()
	temporary, err := os.CreateTemp(s.dir, partial)
	if err != nil {
		return err
	}
	defer os.Remove(temporary.Name())
	defer temporary.Close()
	if _, err := io.Copy(SyncAsWritten(temporary), Verify(file, content)); err != nil {
		return err
	}
	if err := temporary.Sync(); err != nil {
		return err
	}
	s.mu.Lock() // against Collect
	err = os.Rename(temporary.Name(), s.path(file))
	s.mu.Unlock()
	return errors.Join(err, atomicfile.SyncDir(s.dir))
}

// reserve refuses a file that would leave the disk too full for the rest of the node.
func (s *Store) reserve(file *api.PlanFile) (release func(), err error) {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(s.dir, &disk); err != nil {
		return nil, fmt.Errorf("measure the free space in %s: %w", s.dir, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if free := disk.Bavail * uint64(disk.Bsize); free < s.promised+file.GetSize()+limits.FileDiskReserve {
		return nil, api.Errorf(api.Error_too_large, "no room for file %q (%d bytes): %s has %d bytes free, and %d must stay so",
			file.GetName(), file.GetSize(), s.dir, free, s.promised+limits.FileDiskReserve)
	}
	s.promised += file.GetSize()
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.promised -= file.GetSize()
	}, nil
}

// Collect deletes the files that have not been used for limits.FileGrace.
func (s *Store) Collect() error {
	entries, err := os.ReadDir(s.dir)
	for _, entry := range entries {
		s.mu.Lock()
		if info, gone := entry.Info(); gone == nil && time.Since(info.ModTime()) > limits.FileGrace {
			err = errors.Join(err, os.Remove(filepath.Join(s.dir, entry.Name())))
		}
		s.mu.Unlock()
	}
	return err
}

// SyncAsWritten returns a writer that keeps little of a large file unsynced. One sync of a
// gigabyte would hold up those of the log for seconds.
func SyncAsWritten(file *os.File) io.Writer { return &syncingWriter{file: file} }

type syncingWriter struct {
	file     *os.File
	unsynced int
}

func (w *syncingWriter) Write(p []byte) (int, error) {
	n, err := w.file.Write(p)
	if w.unsynced += n; err == nil && w.unsynced >= limits.FileUnsyncedBytes {
		w.unsynced, err = 0, w.file.Sync()
	}
	return n, err
}

// Verify returns a reader that ends with an error, not EOF, unless content is what file says.
func Verify(file *api.PlanFile, content io.Reader) io.Reader {
	return &verifier{file: file, content: content, sum: sha256.New()}
}

type verifier struct {
	file    *api.PlanFile
	content io.Reader
	sum     hash.Hash
	size    uint64
}

func (v *verifier) Read(p []byte) (int, error) {
	n, err := v.content.Read(p)
	v.sum.Write(p[:n])
	v.size += uint64(n)
	ended := errors.Is(err, io.EOF)
	if v.size > v.file.GetSize() || ended && (v.size < v.file.GetSize() || hex.EncodeToString(v.sum.Sum(nil)) != v.file.GetSha256()) {
		return 0, api.Errorf(api.Error_invalid, "file %q does not match its size and checksum: it was changed or damaged on the way", v.file.GetName())
	}
	return n, err
}
