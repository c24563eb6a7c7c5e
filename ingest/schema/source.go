package schema

import (
	"io"
	"maps"
	"slices"

	"tokenmargin/ingest/tabular"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/usererror"
)

// Source is one input file with the settings that determine how its columns and values are parsed.
type Source struct {
	File   *tabular.File
	Locale *value.Locale
	// ColumnByField and DefaultByField are the values of --map and --set.
	ColumnByField, DefaultByField map[string]string
	// InputIncludesCache specifies whether input_tokens includes cached tokens. Nil means unspecified.
	InputIncludesCache *bool
	TempDir            string
	// IsKnownColumn identifies the header row.
	IsKnownColumn func(name string) bool

	table   *tabular.Table
	openErr error // The error from opening table.
}

// OpenTable opens the file as a table and caches the result. It does not consume a text file's stream.
func (s *Source) OpenTable() (*tabular.Table, error) {
	if s.table == nil && s.openErr == nil {
		s.table, s.openErr = s.File.OpenTable(s.IsKnownColumn, s.Locale)
	}
	return s.table, s.openErr
}

// CloseTable closes the table if it was opened.
func (s *Source) CloseTable() {
	if s.table != nil {
		s.table.Close()
	}
}

// GetDetectionPrefix returns the first 16 KiB of a text file, which is used to detect its kind.
func (s *Source) GetDetectionPrefix() []byte { return s.File.Head[:min(len(s.File.Head), 16<<10)] }

// ListColumnNames returns the header, or the keys of the first JSON record. OpenTable must have succeeded.
func (s *Source) ListColumnNames() ColumnNames {
	if s.table.Header != nil {
		return slices.Clone(s.table.Header)
	}
	return ListRecordKeys(s.File.PeekFirstRecord(), 3)
}

// ListAvailableNames returns ListColumnNames plus the fields that --map and --set supply.
func (s *Source) ListAvailableNames() ColumnNames {
	names := slices.AppendSeq(s.ListColumnNames(), maps.Keys(s.ColumnByField))
	return slices.AppendSeq(names, maps.Keys(s.DefaultByField))
}

// ReadText returns the entire file as UTF-8. kind names the content in the error for a file larger than maxBytes.
func (s *Source) ReadText(kind string, maxBytes int) ([]byte, error) {
	if !s.File.IsText() {
		return nil, usererror.Newf("the input is not a text file; expected YAML or JSON")
	}
	text, err := io.ReadAll(io.LimitReader(s.File.NewReader(), int64(maxBytes)+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxBytes {
		return nil, usererror.Newf("the file is larger than the limit of %d MiB for %s: split it", maxBytes>>20, kind)
	}
	return tabular.DecodeText(text), nil
}
