package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/store/manifest"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/store/wal"
	"tokenmargin/internal/usererror"
)

// formatVersion must be incremented whenever an older version would misread the data directory.
const formatVersion = 2

const (
	formatFile     = "FORMAT"
	headFileName   = "HEAD"
	lockFile       = "lock"
	usageDirectory = "usage"
	indexDirectory = "index"
)

var managedDirectories = []string{
	usageDirectory,
	wal.Directory,
	indexDirectory,
	snapshot.RollupDirectory,
	disk.TempDirectory,
}

// IsDataDirectory reports whether root contains a format file.
func IsDataDirectory(root string) bool {
	_, err := os.Stat(filepath.Join(root, formatFile))
	return err == nil
}

// checkFormat returns the directory's format version, or 0 if it is uninitialised. It returns an error for a directory
// that this version must not modify.
func checkFormat(dir *disk.Dir) (int, error) {
	// DuckDB interprets these as a URL query and a path separator.
	if strings.ContainsAny(filepath.ToSlash(dir.Root), `?\`) {
		return 0, usererror.Newf(
			"the query engine cannot use %s, whose path has a question mark or a backslash; rename it, or give --data another directory",
			dir.Root,
		)
	}
	text, err := os.ReadFile(dir.GetPath(formatFile))
	if errors.Is(err, fs.ErrNotExist) {
		for _, directory := range managedDirectories { // Open deletes unknown files in these directories.
			if _, err := os.Stat(dir.GetPath(directory)); err == nil {
				return 0, usererror.Newf(
					"%s has a folder %q but no %s file, so it is not a tokenmargin data directory; give --data a new or empty directory",
					dir.Root,
					directory,
					formatFile,
				)
			}
		}
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	version, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || version < 1 {
		return 0, &disk.CorruptionError{Path: dir.GetPath(formatFile), Cause: "it does not hold a version number"}
	}
	if version > formatVersion {
		return 0, usererror.Newf(
			"%s has storage format %d and this program knows up to %d; upgrade tokenmargin",
			dir.Root,
			version,
			formatVersion,
		)
	}
	if info, err := os.Stat(dir.GetPath(manifest.FileName)); err != nil || info.Size() == 0 {
		return 0, &disk.CorruptionError{Path: dir.GetPath(manifest.FileName), Cause: "the file is missing or empty"}
	}
	return version, nil
}

// upgradeFormat must be called before the first commit to a directory with an older format. No file needs migration,
// but an older version would misread the new commit. The caller must hold s.writeMutex.
func (s *Store) upgradeFormat() error {
	if s.storedFormat == formatVersion || s.overlay != nil {
		return nil
	}
	if err := writeFormat(s.dir); err != nil {
		return err
	}
	s.storedFormat = formatVersion
	return nil
}

func writeFormat(dir *disk.Dir) error {
	err := dir.RunOperation("write", formatFile, func() error {
		file, err := os.OpenFile(dir.GetPath(formatFile+".new"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintln(file, formatVersion)
		return errors.Join(err, file.Sync(), file.Close())
	})
	if err != nil {
		return err
	}
	if err := dir.MoveFile(&disk.FileInfo{Name: formatFile + ".new"}, formatFile); err != nil {
		return err
	}
	return errors.Join(dir.SyncDirectory("."), dir.SyncDirectory(".."))
}

// removeUncommittedFiles deletes the files in directories that are neither in the manifest nor pinned.
func (s *Store) removeUncommittedFiles(directories ...string) error {
	isReferenced := map[string]bool{s.wal.GetFileName(): true}
	for _, seg := range s.getState().Segments {
		isReferenced[seg.Name] = true
		isReferenced[path.Dir(seg.Name)] = true
		isReferenced[seg.GetRollupDirectory()] = true
	}
	for _, run := range s.getState().Runs {
		isReferenced[run.Name] = true
	}
	for _, name := range s.files.ListPinnedFiles() {
		isReferenced[name] = true
		isReferenced[path.Dir(name)] = true
	}
	for _, directory := range directories {
		if err := os.MkdirAll(s.dir.GetPath(directory), 0o700); err != nil {
			return err
		}
		err := fs.WalkDir(os.DirFS(s.dir.Root), directory, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || name == directory {
				return err
			}
			if !isReferenced[name] {
				if err := s.dir.RemovePath(name); err != nil {
					return err
				}
			}
			if entry.IsDir() && (directory != usageDirectory || !isReferenced[name]) {
				return fs.SkipDir
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
