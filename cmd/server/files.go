package main

import (
	"archive/tar"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"tokenmargin/internal/app"
	"tokenmargin/internal/usererror"
)

// dataExtensions selects the files to import from a directory. A file passed explicitly is imported regardless of its
// extension.
var dataExtensions = []string{
	".csv",
	".tsv",
	".xlsx",
	".json",
	".jsonl",
	".ndjson",
	".parquet",
	".yaml",
	".yml",
	".gz",
	".zst",
	".zip",
	".tar",
	".tgz",
}

// inputFile is a file to import. The path "-" means stdin.
type inputFile struct {
	path            string
	isFromDirectory bool
}

// expandPaths expands directories in arguments to files. skippedPaths lists the files whose extension is not in
// dataExtensions.
func expandPaths(arguments []string, dataDirectory string) (files []inputFile, skippedPaths []string, err error) {
	dataDirectoryInfo, _ := os.Stat(dataDirectory)
	for _, argument := range arguments {
		info, err := os.Stat(argument)
		if argument == "-" || err == nil && !info.IsDir() {
			files = append(files, inputFile{path: argument})
			continue
		} else if err != nil {
			return nil, nil, usererror.Newf("%v; check the path", err)
		}
		previousFileCount := len(files)
		err = fs.WalkDir(os.DirFS(argument), ".", func(name string, entry fs.DirEntry, err error) error {
			if err != nil || name == "." {
				return err
			}
			switch info, _ := entry.Info(); {
			case entry.IsDir() && (isHidden(name) || dataDirectoryInfo != nil && os.SameFile(info, dataDirectoryInfo)):
				return fs.SkipDir
			case entry.IsDir() || isHidden(name):
			case slices.Contains(dataExtensions, strings.ToLower(filepath.Ext(name))):
				files = append(files, inputFile{path: filepath.Join(argument, name), isFromDirectory: true})
			default:
				skippedPaths = append(skippedPaths, filepath.Join(argument, name))
			}
			return nil
		})
		if err != nil {
			return nil, nil, err
		}
		if len(files) == previousFileCount {
			return nil, nil, usererror.Newf(
				"%s holds no file that ends in %s; name the files to import",
				argument,
				strings.Join(dataExtensions, ", "),
			)
		}
	}
	return files, skippedPaths, nil
}

func isHidden(path string) bool {
	name := filepath.Base(path)
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "~$") || name == "__MACOSX"
}

func formatTruncatedList(names []string) string {
	const maxNames = 3
	if len(names) <= maxNames {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNames], ", "), len(names)-maxNames)
}

// fileBatch is the input of one import request: a single file or consecutive small files.
type fileBatch []inputFile

// groupIntoBatches preserves the order of files, because later prices and plans replace earlier ones.
func groupIntoBatches(files []inputFile) (batches []fileBatch) {
	canAppend := false
	for _, file := range files {
		isSmall := len(files) > app.MaxUnbatchedFiles && file.isBatchable()
		if isSmall && canAppend {
			batches[len(batches)-1] = append(batches[len(batches)-1], file)
		} else {
			batches = append(batches, fileBatch{file})
		}
		canAppend = isSmall
	}
	return batches
}

// isBatchable reports whether f is a regular file under 1 MiB that can be sent in a tar. It excludes hidden files,
// which tar import skips, and zip files, whose entries depend on each other.
func (f inputFile) isBatchable() bool {
	info, err := os.Stat(f.path)
	return err == nil && f.path != "-" && info.Mode().IsRegular() && info.Size() < 1<<20 && !isHidden(f.path) &&
		!strings.EqualFold(filepath.Ext(f.path), ".zip")
}

func (b fileBatch) getName() string {
	if len(b) == 1 {
		return b[0].path
	}
	return fmt.Sprintf("%s and the %d files after it", b[0].path, len(b)-1)
}

// openTarStream streams the files as a tar archive, with their paths as entry names.
func (b fileBatch) openTarStream() io.ReadCloser {
	reader, writer := io.Pipe()
	go func() { writer.CloseWithError(b.writeTar(writer)) }()
	return reader
}

func (b fileBatch) writeTar(out io.Writer) error {
	archive := tar.NewWriter(out)
	for _, file := range b {
		// Read the entire file first, because a log may grow after the header's size is written.
		content, err := os.ReadFile(file.path)
		if err != nil {
			return err
		}
		if err := archive.WriteHeader(&tar.Header{Name: file.path, Size: int64(len(content))}); err != nil {
			return err
		}
		if _, err := archive.Write(content); err != nil {
			return err
		}
	}
	return archive.Close()
}
