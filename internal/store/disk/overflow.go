package disk

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/zeebo/xxh3"
)

// The overflow directory is on another file system. It holds the files that reads must write while the data
// directory's disk is full. All of them can be recreated.
const (
	// OverflowPrefix is the prefix of the names that GetPath resolves in the overflow directory.
	OverflowPrefix = "overflow/"
	// OverflowTempDirectory is the TempDirectory within the overflow directory.
	OverflowTempDirectory = OverflowPrefix + TempDirectory

	minOverflowBytes = 4 << 20
)

type overflowState struct {
	// createMutex serializes CreateOverflow.
	createMutex sync.Mutex
	root        atomic.Pointer[string]
	// isRedirected makes NewTempName return names in the overflow directory.
	isRedirected atomic.Bool
}

// IsOverflow reports whether a name is in the overflow directory.
func IsOverflow(name string) bool { return strings.HasPrefix(name, OverflowPrefix) }

// listOverflowParents includes /dev/shm, because the OS temporary directory is often on the full disk.
func listOverflowParents() []string { return []string{os.TempDir(), "/dev/shm"} }

// getOverflowPrefix depends only on Root, so that a later process can find the directories of a killed one.
func (d *Dir) getOverflowPrefix() string {
	return fmt.Sprintf("tokenmargin-%016x-", xxh3.HashString(d.Root))
}

// CreateOverflow creates the overflow directory, unless it exists. Only its owner can read it.
func (d *Dir) CreateOverflow() error {
	d.overflow.createMutex.Lock()
	defer d.overflow.createMutex.Unlock()
	if d.overflow.root.Load() != nil {
		return os.MkdirAll(d.GetPath(OverflowTempDirectory), 0o700) // A /tmp cleanup job may have deleted it.
	}
	for _, parent := range listOverflowParents() {
		if !filepath.IsAbs(parent) || isSameFileSystem(parent, d.Root) {
			continue
		}
		root, err := os.MkdirTemp(parent, d.getOverflowPrefix())
		if err != nil {
			continue
		}
		candidate := &Dir{Root: root}
		err = os.Mkdir(candidate.GetPath(TempDirectory), 0o700)
		if err == nil {
			_, err = candidate.ProbeSpace(minOverflowBytes)
		}
		if err == nil {
			d.overflow.root.Store(&root)
			return nil
		}
		_ = os.RemoveAll(root) // It is empty.
	}
	return fmt.Errorf(
		"none of %q is on another file system with %d bytes free; set TMPDIR to a directory that is",
		listOverflowParents(),
		minOverflowBytes,
	)
}

// RemoveOverflow deletes the overflow directory, if there is one.
func (d *Dir) RemoveOverflow() error {
	root := d.overflow.root.Load()
	if root == nil {
		return nil
	}
	return os.RemoveAll(*root)
}

// RemoveStaleOverflow deletes the overflow directories left by killed processes. The caller must hold the data
// directory's lock.
func (d *Dir) RemoveStaleOverflow() (err error) {
	for _, parent := range listOverflowParents() {
		entries, _ := os.ReadDir(parent) // A missing parent has nothing to delete.
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), d.getOverflowPrefix()) {
				err = errors.Join(err, os.RemoveAll(filepath.Join(parent, entry.Name())))
			}
		}
	}
	return err
}

// RedirectTempFiles sets whether new temporary files are created in the overflow directory, which must exist.
func (d *Dir) RedirectTempFiles(isRedirected bool) { d.overflow.isRedirected.Store(isRedirected) }

// IsRedirected reports whether new temporary files go to the overflow directory.
func (d *Dir) IsRedirected() bool { return d.overflow.isRedirected.Load() }

// NewTempName returns an unused name for a temporary file.
func (d *Dir) NewTempName() string {
	if d.IsRedirected() {
		return OverflowTempDirectory + "/" + rand.Text()
	}
	return GenerateTempName()
}
