package store

import (
	"errors"

	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/store/manifest"
)

// ErrDiskFull is returned for a write that was rejected without being attempted. The cause is logged when the disk
// fills.
var ErrDiskFull = errors.New("the data directory's disk is full")

// IsDiskFull reports whether err comes from a full disk or an exhausted quota.
func IsDiskFull(err error) bool {
	return errors.Is(err, ErrDiskFull) || manifest.IsDiskFull(err)
}

// CreateOverflowDirectory returns the path of a private directory on another
// file system, which is deleted when the store closes.
func (s *Store) CreateOverflowDirectory() (string, error) {
	err := s.dir.CreateOverflow()
	return s.dir.GetPath(disk.OverflowPrefix), err
}
