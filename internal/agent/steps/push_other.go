//go:build !linux

package steps

import (
	"errors"
	"os"
)

func (a *account) act(func() error) error { return errors.ErrUnsupported }

func createUnnamed(path string) (*os.File, func() error, error) { return createNamed(path) }
