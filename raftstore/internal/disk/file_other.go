//go:build !linux

package disk

import "os"

// dataFile syncs with fsync where there is no fdatasync.
type dataFile struct{ *os.File }
