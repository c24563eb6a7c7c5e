package tabular

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"tokenmargin/internal/usererror"
)

func (w *Walker) walkSeekable(ctx context.Context, file *File, depth int) error {
	switch {
	case file.tail == nil:
		file.section = io.NewSectionReader(bytes.NewReader(file.Head), 0, int64(len(file.Head)))
	case file.section == nil:
		spoolFile, err := os.CreateTemp(w.TempDir, "spool-")
		if err != nil {
			return fmt.Errorf("spool %s: %w", file.Name, err)
		}
		defer os.Remove(spoolFile.Name())
		defer spoolFile.Close()
		size, err := io.Copy(spoolFile, file.NewReader())
		if err != nil {
			return AddFileNameToError(file.Name, err)
		}
		file.section = io.NewSectionReader(spoolFile, 0, size)
	}
	isZip := file.Head[1] == 'K'
	file.Head = nil
	file.tail = nil
	file.binaryFormat = "parquet"
	if !isZip {
		return w.VisitFile(file)
	}
	archive, err := zip.NewReader(file.section, file.section.Size())
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return AddFileNameToError(file.Name, newCorruptFileError("zip", err))
	}
	if slices.ContainsFunc(archive.File, func(entry *zip.File) bool { return entry.Name == "xl/workbook.xml" }) {
		file.binaryFormat = "xlsx"
		return w.VisitFile(file)
	}
	var priorityEntries, otherEntries []*zip.File
	for _, entry := range archive.File {
		switch {
		case entry.Name == "mimetype":
			return AddFileNameToError(
				file.Name,
				usererror.Newf("the OpenDocument format is not supported: save it as XLSX or CSV"),
			)
		case !entry.Mode().IsRegular() || isMetadataFile(entry.Name):
		case w.ShouldVisitFirst != nil && w.ShouldVisitFirst(entry.Name):
			priorityEntries = append(priorityEntries, entry)
		default:
			otherEntries = append(otherEntries, entry)
		}
	}
	if len(priorityEntries)+len(otherEntries) == 0 {
		return AddFileNameToError(file.Name, usererror.Newf("the archive contains no data files"))
	}
	defer func(outerEntryCount int) { w.zipEntryCount = outerEntryCount }(w.zipEntryCount)
	w.zipEntryCount = len(priorityEntries) + len(otherEntries)
	for _, entry := range append(priorityEntries, otherEntries...) {
		err := w.walkArchiveMember(file, entry.Name, func(name string) error {
			return w.walkZipEntry(ctx, name, entry, depth)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// walkArchiveMember calls walkMember for one archive entry. It prefixes name with archive.Name unless that is empty.
func (w *Walker) walkArchiveMember(archive *File, name string, walkMember func(name string) error) error {
	if archive.Name != "" {
		name = archive.Name + "/" + name
	}
	w.archiveDepth++
	err := walkMember(name)
	w.archiveDepth--
	if w.OnCorruptFile == nil || !usererror.IsUserError(err) || w.decompressedBytes > w.MaxBytes {
		return err
	}
	w.OnCorruptFile(name, err)
	return nil
}

func (w *Walker) walkZipEntry(ctx context.Context, name string, entry *zip.File, depth int) error {
	if entry.Flags&1 != 0 {
		return AddFileNameToError(name, usererror.Newf("the archive is encrypted: extract it first"))
	}
	r, err := entry.Open()
	if err != nil {
		return AddFileNameToError(name, newCorruptFileError("zip", err))
	}
	defer r.Close()
	if err := ctx.Err(); err != nil {
		return err
	}
	return w.walkStream(ctx, name, &decompressingReader{walker: w, reader: r, format: "zip"}, depth+1)
}

func (w *Walker) walkTar(ctx context.Context, file *File, depth int) error {
	archive := tar.NewReader(sourceReader{Reader: file.NewReader()})
	for ctx.Err() == nil {
		entry, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && !errors.Is(err, tar.ErrInsecurePath):
			return AddFileNameToError(file.Name, newCorruptFileError("tar", err))
		case entry.Typeflag != tar.TypeReg || isMetadataFile(entry.Name):
			continue
		}
		err = w.walkArchiveMember(file, entry.Name, func(name string) error {
			return w.walkStream(ctx, name, &decompressingReader{walker: w, reader: archive, format: "tar"}, depth+1)
		})
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// isMetadataFile reports whether name is a hidden or marker file added by an archiver, operating system or exporter.
func isMetadataFile(name string) bool {
	baseName := strings.ToLower(path.Base(name))
	return strings.HasPrefix(name, "__MACOSX/") || strings.HasPrefix(baseName, ".") ||
		baseName == "_success" || baseName == "thumbs.db" || baseName == "desktop.ini"
}

// sourceReader wraps read errors in streamError, to distinguish them from decompression errors.
type sourceReader struct{ io.Reader }

type streamError struct{ error }

func (r sourceReader) Read(buffer []byte) (int, error) {
	n, err := r.Reader.Read(buffer)
	if err != nil && !errors.Is(err, io.EOF) {
		err = streamError{error: err}
	}
	return n, err
}

type decompressingReader struct {
	walker *Walker
	reader io.Reader
	format string
}

func (r *decompressingReader) Read(buffer []byte) (int, error) {
	n, err := r.reader.Read(buffer)
	r.walker.decompressedBytes += int64(n)
	if r.walker.decompressedBytes > r.walker.MaxBytes {
		return 0, usererror.Newf(
			"the decompressed size is more than the limit of %d MiB: split it",
			r.walker.MaxBytes>>20,
		)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		err = newCorruptFileError(r.format, err)
	}
	return n, err
}

func newCorruptFileError(format string, err error) error {
	if sourceErr, ok := errors.AsType[streamError](err); ok {
		return sourceErr.error
	}
	if _, ok := errors.AsType[*os.PathError](err); ok {
		return err
	}
	return usererror.Newf("the %s file is cut off or damaged: download or export it again", format)
}
