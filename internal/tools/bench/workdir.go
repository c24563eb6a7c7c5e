//go:build linux

package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/gofrs/flock"
)

func (b *benchmarkRunner) joinPath(names ...string) string {
	return filepath.Join(b.directory, filepath.Join(names...))
}

// lockDirectory locks the work directory, so that a second benchmark process cannot delete its files.
func (b *benchmarkRunner) lockDirectory() (releaseLock func(), err error) {
	if err := os.MkdirAll(b.directory, 0o755); err != nil {
		return nil, err
	}
	lock := flock.New(b.joinPath("bench.lock"))
	if isLocked, err := lock.TryLock(); err != nil {
		return nil, err
	} else if !isLocked {
		return nil, fmt.Errorf("another benchmark is using %s", b.directory)
	}
	return func() {
		if err := errors.Join(os.RemoveAll(b.joinPath(scratchDirectoryName)), lock.Unlock()); err != nil {
			logProgress("cleaning up: %v", err)
		}
	}, nil
}

const scratchDirectoryName = "bench-scratch"

// createScratchDirectory returns an empty directory that is removed when the benchmark exits.
func (b *benchmarkRunner) createScratchDirectory(name string) (string, error) {
	directory := b.joinPath(scratchDirectoryName, name)
	if err := os.RemoveAll(directory); err != nil {
		return "", err
	}
	return directory, os.MkdirAll(directory, 0o755)
}

// ensureCached calls create unless path was already created with the same key.
func ensureCached(path, key string, create func() error) error {
	markerPath := path + ".done"
	if storedKey, err := os.ReadFile(markerPath); err == nil && string(storedKey) == key {
		if _, err := os.Stat(path); err == nil {
			return nil
		}
	}
	err := errors.Join(os.RemoveAll(markerPath), os.RemoveAll(path), os.MkdirAll(filepath.Dir(path), 0o755))
	if err != nil {
		return err
	}
	logProgress("preparing %s", path)
	if err := create(); err != nil {
		return errors.Join(err, os.RemoveAll(path))
	}
	return os.WriteFile(markerPath, []byte(key), 0o644)
}

// syncFileSystems flushes dirty pages, so that a measured fsync does not include earlier writes.
func syncFileSystems() { syscall.Sync() }

// measureDirectory returns the count and total size of the files under directory.
func measureDirectory(directory string) (fileCount int, sizeBytes int64, err error) {
	err = filepath.WalkDir(directory, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			fileCount++
			sizeBytes += info.Size()
		}
		return err
	})
	return fileCount, sizeBytes, err
}

func getFreeBytes(directory string) (int64, error) {
	var stats syscall.Statfs_t
	err := syscall.Statfs(directory, &stats)
	return int64(stats.Bavail * uint64(stats.Bsize)), err
}
