//go:build !linux

package steps

import "os"

func createUnnamed(path string) (*os.File, func() error, error) { return createNamed(path) }
