package tabular

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/zeebo/xxh3"
	"golang.org/x/text/transform"

	"tokenmargin/internal/usererror"
)

const (
	maxNestingDepth    = 4
	maxZstdWindowBytes = 128 << 20
)

// File is one file after decompression and archive extraction.
type File struct {
	Name string
	// Head is the first MiB of a text file.
	Head []byte
	// IsArchiveMember is true for a file in an archive. ZipEntryCount is the number of data files in the enclosing
	// zip.
	IsArchiveMember bool
	ZipEntryCount   int

	tail         io.Reader // The content after Head, or nil if Head is the entire file.
	binaryFormat string    // "parquet" or "xlsx", which are read through section; "" for text.
	section      *io.SectionReader
	tempDir      string
	// headHash is the hash of a text file's Head. tailHash hashes the bytes read from tail so far.
	headHash xxh3.Uint128
	tailHash *xxh3.Hasher
	// firstRecordKeys caches the result of PeekFirstRecord.
	firstRecordKeys []Key
}

// GetHash returns a hash of f's decompressed content. A text file must have been read to EOF.
func (f *File) GetHash() (string, error) {
	hash := cmp.Or(f.tailHash, xxh3.New())
	if !f.IsText() {
		content := io.NewSectionReader(f.section, 0, f.section.Size())
		if _, err := io.CopyBuffer(hash, content, make([]byte, 256<<10)); err != nil {
			return "", err
		}
	}
	tailDigest := hash.Sum128()
	return fmt.Sprintf("%016x%016x", f.headHash.Hi^tailDigest.Lo, f.headHash.Lo^tailDigest.Hi), nil
}

// IsSmall reports whether f is smaller than blockSize, in which case one goroutine is enough.
func (f *File) IsSmall() bool {
	return f.tail == nil && (f.section == nil || f.section.Size() < blockSize)
}

// NewReader returns a reader of a text file's bytes. After it is used, f cannot be read as rows.
func (f *File) NewReader() io.Reader {
	if f.tail == nil {
		return bytes.NewReader(f.Head)
	}
	return io.MultiReader(bytes.NewReader(f.Head), f.tail)
}

// IsText reports whether f is a text file. Only text files have a Head.
func (f *File) IsText() bool { return f.binaryFormat == "" }

// Walker decompresses a stream and visits the files in it.
type Walker struct {
	TempDir string
	// MaxBytes limits the total decompressed size.
	MaxBytes int64
	// VisitFile is called for each file. The file is valid only during the call.
	VisitFile func(*File) error
	// ShouldVisitFirst selects the zip entries that other entries depend on, which are visited first.
	ShouldVisitFirst func(name string) bool
	// OnCorruptFile, if non-nil, is called for each entry that cannot be extracted, and traversal continues.
	OnCorruptFile func(name string, err error)

	decompressedBytes           int64
	archiveDepth, zipEntryCount int // The number of open archives, and of data files in the innermost zip.
}

var headBufferPool = sync.Pool{New: func() any { return new([blockSize]byte) }}

// WalkFiles visits the files in r. Names are only labels and are never used as file system paths.
func (w *Walker) WalkFiles(ctx context.Context, name string, r io.Reader) error {
	return w.walkStream(ctx, name, r, 0)
}

func (w *Walker) walkStream(ctx context.Context, name string, r io.Reader, depth int) error {
	if depth > maxNestingDepth {
		return usererror.Newf(
			"%s: archives are nested more than %d levels deep: extract the inner archive first",
			name,
			maxNestingDepth,
		)
	}
	file := &File{
		Name:            name,
		IsArchiveMember: w.archiveDepth > 0,
		ZipEntryCount:   w.zipEntryCount,
		section:         newSectionReader(r),
		tempDir:         w.TempDir,
	}
	buffer := headBufferPool.Get().(*[blockSize]byte)
	defer headBufferPool.Put(buffer)
	n, isEOF, err := fillBuffer(r, buffer[:])
	if err != nil {
		return AddFileNameToError(name, err)
	}
	file.Head = buffer[:n]
	if !isEOF {
		file.tail = r
	}
	hasMagic := func(magic string) bool { return bytes.HasPrefix(file.Head, []byte(magic)) }
	switch {
	case hasMagic("\x1f\x8b"):
		decompressor, err := gzip.NewReader(sourceReader{Reader: file.NewReader()})
		if err != nil {
			return AddFileNameToError(name, newCorruptFileError("gzip", err))
		}
		return w.walkStream(ctx, name, &decompressingReader{walker: w, reader: decompressor, format: "gzip"}, depth+1)
	case hasMagic("\x28\xb5\x2f\xfd"), hasMagic("\x50\x2a\x4d\x18"):
		decompressor, err := zstd.NewReader(
			sourceReader{Reader: file.NewReader()},
			zstd.WithDecoderConcurrency(1),
			zstd.WithDecoderMaxWindow(maxZstdWindowBytes),
		)
		if err != nil {
			return fmt.Errorf("start zstd: %w", err)
		}
		defer decompressor.Close()
		return w.walkStream(ctx, name, &decompressingReader{walker: w, reader: decompressor, format: "zstd"}, depth+1)
	case hasMagic("PK\x03\x04"), hasMagic("PK\x05\x06"), hasMagic("PAR1"):
		return w.walkSeekable(ctx, file, depth)
	case n > 262 && string(file.Head[257:262]) == "ustar" && bytes.IndexByte(file.Head[:257], 0) >= 0:
		return w.walkTar(ctx, file, depth)
	case hasMagic("\xd0\xcf\x11\xe0"):
		return AddFileNameToError(
			name,
			usererror.Newf("the input is a legacy or password-protected Excel file: save it as XLSX or CSV"),
		)
	}
	if utf16Encoding := DetectUTF16(file.Head); utf16Encoding != nil {
		return w.walkStream(ctx, name, transform.NewReader(file.NewReader(), utf16Encoding.NewDecoder()), depth+1)
	}
	file.Head = bytes.TrimPrefix(file.Head, BOM)
	file.section = nil
	if bytes.IndexByte(file.Head, '\n') < 0 && bytes.IndexByte(file.Head, '\r') >= 0 {
		return w.walkStream(ctx, name, carriageReturnReader{Reader: file.NewReader()}, depth+1)
	}
	file.headHash = xxh3.Hash128(file.Head)
	if file.tail != nil {
		file.tailHash = xxh3.New()
		file.tail = io.TeeReader(file.tail, file.tailHash)
	}
	return w.VisitFile(file)
}

func newSectionReader(r io.Reader) *io.SectionReader {
	file, ok := r.(*os.File)
	if !ok {
		return nil
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	offset, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil
	}
	return io.NewSectionReader(file, offset, info.Size()-offset)
}

// AddFileNameToError prefixes each error message in err with name.
func AddFileNameToError(name string, err error) error {
	if err == nil || name == "" {
		return err
	}
	if !usererror.IsUserError(err) {
		return fmt.Errorf("read %s: %w", name, err)
	}
	return usererror.AddLocation(name, err)
}
