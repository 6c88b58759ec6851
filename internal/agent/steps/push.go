package steps

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/atomicfile"
	"github.com/muster-fleet/muster/internal/filestore"
)

// push replaces the destination in one rename, after the new file is whole, verified,
// synced, and has its owner and mode.
func (t *task) push(push *api.PushAction) error {
	dest, err := t.values.Render(push.GetDest())
	if err != nil {
		return err
	}
	dest = resolve(t.dir, dest)
	if info, err := os.Stat(dest); err == nil && info.IsDir() {
		dest = filepath.Join(dest, path.Base(push.GetFile().GetName()))
	}
	scratch := filepath.Join(filepath.Dir(dest), ".muster-"+t.Job)
	if err := t.begin(func(entry *nodepb.JournalAttempt) { entry.Scratch = scratch }); err != nil {
		return err
	}
	if err := t.account.act(func() error { return t.replace(dest, scratch, push) }); err != nil {
		return fmt.Errorf("push to %s: %w", dest, err)
	}
	return nil
}

func (t *task) replace(dest, scratch string, push *api.PushAction) error {
	p, err := t.permissions(dest, push)
	if err != nil {
		return err
	}
	dir := filepath.Dir(dest)
	if err := makeFolders(dir); err != nil {
		return err
	}
	file, name, err := createUnnamed(scratch)
	if err != nil {
		return err
	}
	defer file.Close()
	err = t.fetch(push.GetFile(), func(content io.Reader) error {
		w := bufio.NewWriter(filestore.SyncAsWritten(file))
		if err := t.values.Fill(w, content, push.GetHoles()); err != nil {
			return err
		}
		return w.Flush()
	})
	if err != nil {
		return err
	}
	// Changing the owner clears the set-id bits, so the mode comes second.
	if err := file.Chown(p.uid, p.gid); err != nil {
		return err
	}
	if err := errors.Join(syscall.Fchmod(int(file.Fd()), p.mode), file.Sync()); err != nil {
		return err
	}
	if err := name(); err != nil {
		return err
	}
	if err := os.Rename(scratch, dest); err != nil {
		return err
	}
	return atomicfile.SyncDir(dir)
}

// makeFolders creates what is missing of a path, durably.
func makeFolders(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeFolders(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); errors.Is(err, fs.ErrExist) { // made by a parallel step
		return nil
	} else if err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(dir))
}

// permissions are those of a pushed file. An id of -1 is that of the step's user.
type permissions struct {
	uid, gid int
	mode     uint32
}

// permissions takes each from the step, else from the file replaced, else from the step's user.
func (t *task) permissions(dest string, push *api.PushAction) (permissions, error) {
	p := permissions{uid: -1, gid: -1, mode: 0o644}
	if slices.ContainsFunc(push.GetHoles(), holdsSecret) {
		p.mode = 0o600
	}
	switch old, err := os.Lstat(dest); {
	case err != nil || old.Mode()&fs.ModeSymlink != 0: // a link is replaced, never followed
	case old.Mode().IsRegular():
		stat := old.Sys().(*syscall.Stat_t)
		p.mode = uint32(old.Mode().Perm())
		if t.account != nil && t.account.uid != int(stat.Uid) { // who cannot give a file away
			break
		}
		p.uid, p.gid = int(stat.Uid), int(stat.Gid)
		if push.GetOwner() == nil && push.GetGroup() == nil { // or else set-id bits would change their meaning
			p.mode = uint32(stat.Mode) & 0o7777 //nolint:unconvert // it is narrower on macOS
		}
	default:
		return p, errors.New("it is not a regular file")
	}
	if push.Mode != nil {
		p.mode = push.GetMode()
	}
	owner, badOwner := t.values.Render(push.GetOwner())
	group, badGroup := t.values.Render(push.GetGroup())
	err := errors.Join(badOwner, badGroup)
	if err == nil && owner != "" {
		var a *account
		if a, err = findAccount(owner); err == nil {
			p.uid = a.uid
		}
	}
	if err == nil && group != "" {
		p.gid, err = findGroup(group)
	}
	return p, err
}

func holdsSecret(hole *api.Hole) bool {
	return slices.ContainsFunc(hole.GetValue().GetParts(), func(part *api.TextPart) bool { return part.GetSecret() != "" })
}

// createNamed is createUnnamed for file systems that cannot do that.
func createNamed(path string) (*os.File, func() error, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	return file, func() error { return nil }, err
}
