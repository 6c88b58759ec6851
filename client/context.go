package client

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/muster-fleet/muster/internal/atomicfile"
	"github.com/muster-fleet/muster/internal/pki"
)

// ErrNoContext means that there is no context file where one was looked for.
var ErrNoContext = errors.New("no context")

// Context says where a cluster is, how to recognise it, and who is calling.
type Context struct {
	// Servers are HOST:PORT addresses. One is enough to find the rest.
	Servers []string `json:"servers"`
	// CA is the cluster's certificate authority, in PEM.
	CA    string `json:"ca"`
	Token string `json:"token"`
	// Fixed keeps the client to Servers, for when it reaches them through a tunnel or a balancer.
	Fixed bool `json:"fixed,omitempty"`
}

// ContextPath returns the file that MUSTER_CONTEXT names, or else UserContextPath.
func ContextPath() (string, error) {
	if path := os.Getenv("MUSTER_CONTEXT"); path != "" {
		return path, nil
	}
	return UserContextPath()
}

// UserContextPath returns the context in use in the user's config folder.
func UserContextPath() (string, error) {
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", fmt.Errorf("%w: set MUSTER_CONTEXT to a context file, since %w", ErrNoContext, err)
	}
	return filepath.Join(dir, "muster", "context.json"), nil
}

// ReadContext reads a context file.
func ReadContext(path string) (Context, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Context{}, fmt.Errorf("%w at %s: run `muster context import DIR/admin.json` with the file that `muster server --init` or `muster dev` wrote, or name it in MUSTER_CONTEXT", ErrNoContext, path)
	} else if err != nil {
		return Context{}, err
	}
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	var c Context
	if err = json.Unmarshal(data, &c); err == nil {
		err = c.check()
	}
	if err != nil {
		return Context{}, &ContextError{Path: path, Position: position(data, err), Err: err}
	}
	return c, nil
}

// Write saves the context to a file that only its owner can read.
func (c Context) Write(path string) error { return atomicfile.WriteJSON(path, c) }

// check also trims what people paste.
func (c *Context) check() error {
	if len(c.Servers) == 0 {
		return errors.New(`"servers" must list at least one HOST:PORT`)
	}
	servers := make([]string, len(c.Servers))
	for i, address := range c.Servers {
		servers[i] = strings.TrimSpace(address)
		if _, _, err := net.SplitHostPort(servers[i]); err != nil {
			return fmt.Errorf(`"servers" must hold HOST:PORT: %w`, err)
		}
	}
	c.Servers, c.Token, c.CA = servers, strings.TrimSpace(c.Token), strings.TrimSpace(c.CA)+"\n"
	if c.Token == "" || strings.ContainsFunc(c.Token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return errors.New(`"token" must be one word of ASCII, as "muster token create" prints it`)
	}
	_, err := pki.DialWithCA(c.CA)
	return err
}

// ContextError is a mistake in a context file.
type ContextError struct {
	Path string
	// Position is ":LINE:COLUMN", or empty for a mistake that has none.
	Position string
	Err      error
}

func (e *ContextError) Error() string {
	return fmt.Sprintf("%s%s: not a valid context: %v", e.Path, e.Position, e.Err)
}

func (e *ContextError) Unwrap() error { return e.Err }

func position(data []byte, err error) string {
	var before []byte
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		before = data[:syntax.Offset]
	} else if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		before = data[:mismatch.Offset]
	} else {
		return ""
	}
	return fmt.Sprintf(":%d:%d", 1+bytes.Count(before, []byte("\n")), max(1, len(before)-1-bytes.LastIndexByte(before, '\n')))
}
