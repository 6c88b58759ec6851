package workflow

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/yamldoc"
)

// Folder is the Files of a workflow on this machine. It remembers what was
// asked of it, which is what must go to the cluster with the workflow.
type Folder struct {
	dir  string
	used map[string]*api.WorkflowFile
}

// Load reads a workflow file. Its Files are the returned Folder.
func Load(file string) (Source, *Folder, error) {
	text, err := yamldoc.ReadText(file)
	folder := &Folder{dir: filepath.Dir(file), used: map[string]*api.WorkflowFile{}}
	return Source{Name: filepath.ToSlash(file), Text: text, Files: folder}, folder, err
}

// Path returns where a file is on this machine.
func (f *Folder) Path(name string) string {
	if path.IsAbs(name) {
		return name
	}
	return filepath.Join(f.dir, filepath.FromSlash(name))
}

// Used returns the files asked for, by name. Those that were read carry their content.
func (f *Folder) Used() []*api.WorkflowFile {
	var files []*api.WorkflowFile
	for _, name := range slices.Sorted(maps.Keys(f.used)) {
		files = append(files, f.used[name])
	}
	return files
}

// Stat implements Files.
func (f *Folder) Stat(name string) (*api.PlanFile, error) {
	if f.used[name] == nil {
		file, err := f.open(name)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		hash := sha256.New()
		size, err := io.Copy(hash, file)
		if err != nil {
			return nil, err
		}
		f.used[name] = &api.WorkflowFile{Name: name, Sha256: hex.EncodeToString(hash.Sum(nil)), Size: uint64(size)}
	}
	return planFile(f.used[name]), nil
}

// Read implements Files.
func (f *Folder) Read(name string, limit int) ([]byte, error) {
	if _, err := f.Stat(name); err != nil {
		return nil, err
	}
	data, err := readWhole(f.used[name], limit, func() (io.ReadCloser, error) { return f.open(name) })
	f.used[name].Content = data
	return data, err
}

func (f *Folder) open(name string) (*os.File, error) {
	location := f.Path(name)
	info, err := os.Stat(location)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("there is no file %s; paths start at the folder of the workflow file", location)
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file; to send a folder, pack it into an archive", location)
	}
	return os.Open(location)
}

// Bundle is the Files that came with a request, or were stored with a template.
type Bundle struct {
	files map[string]*api.WorkflowFile
	fetch func(*api.PlanFile) (io.ReadCloser, error)
}

// NewBundle checks files, and fills in the digest and size of those that carry
// their content. fetch opens the others in the cluster's file store.
func NewBundle(files []*api.WorkflowFile, fetch func(*api.PlanFile) (io.ReadCloser, error)) (*Bundle, error) {
	b := &Bundle{files: map[string]*api.WorkflowFile{}, fetch: fetch}
	for _, f := range files {
		f.Name = path.Clean(f.GetName())
		if f.Content != nil {
			sum := digest(f.GetContent())
			if f.GetSha256() != "" && f.GetSha256() != sum {
				return nil, fmt.Errorf("the content of file %.200q does not match its sha256", f.GetName())
			}
			f.Sha256, f.Size = sum, uint64(len(f.GetContent()))
		}
		if sum, err := hex.DecodeString(f.GetSha256()); err != nil || len(sum) != sha256.Size || hex.EncodeToString(sum) != f.GetSha256() {
			return nil, fmt.Errorf("file %.200q needs its content, or the lower-case sha256 of an uploaded file", f.GetName())
		}
		if b.files[f.GetName()] != nil {
			return nil, fmt.Errorf("file %.200q is given twice", f.GetName())
		}
		b.files[f.GetName()] = f
	}
	return b, nil
}

// Stat implements Files.
func (b *Bundle) Stat(name string) (*api.PlanFile, error) {
	if b.files[name] == nil {
		return nil, fmt.Errorf("no file %.200q came with the workflow; %s", name, yamldoc.Hint(name, slices.Sorted(maps.Keys(b.files))))
	}
	return planFile(b.files[name]), nil
}

// Read implements Files.
func (b *Bundle) Read(name string, limit int) ([]byte, error) {
	if _, err := b.Stat(name); err != nil {
		return nil, err
	}
	return readWhole(b.files[name], limit, func() (io.ReadCloser, error) { return b.fetch(planFile(b.files[name])) })
}

// PlanFiles returns files as the file store knows them.
func PlanFiles(files []*api.WorkflowFile) []*api.PlanFile {
	described := make([]*api.PlanFile, len(files))
	for i, f := range files {
		described[i] = planFile(f)
	}
	return described
}

func planFile(f *api.WorkflowFile) *api.PlanFile {
	return &api.PlanFile{Name: f.GetName(), Sha256: f.GetSha256(), Size: f.GetSize()}
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// readWhole returns the content of f, opening it only if f does not carry it.
func readWhole(f *api.WorkflowFile, limit int, open func() (io.ReadCloser, error)) ([]byte, error) {
	if f.GetSize() > uint64(limit) {
		return nil, fmt.Errorf("%s is larger than the %d MiB allowed for a template or a workflow", f.GetName(), limit>>20)
	}
	if f.Content != nil {
		return f.GetContent(), nil
	}
	r, err := open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)))
	if err == nil && digest(data) != f.GetSha256() {
		return nil, fmt.Errorf("%s changed while it was being read; try again", f.GetName())
	}
	return data, err
}
