// Package ingest parses files and HTTP bodies into validated records.
//
// Package tabular reads containers as rows, package format extracts fields from vendor formats, and package normalize
// validates the fields. This package detects the kind of an input and reads usage; it delegates the other kinds to
// packages refdata and billingfile.
package ingest

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"tokenmargin/ingest/format"
	"tokenmargin/ingest/normalize"
	"tokenmargin/ingest/schema"
	"tokenmargin/ingest/tabular"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// Options configure how an input is parsed. The zero value enables auto-detection of every setting.
type Options struct {
	// Kind is detected if empty. A provider's daily aggregate records are imported as usage only if Kind is KindUsage.
	Kind Kind
	// ColumnByField (--map) maps a field to its column or dotted JSON path; "" ignores the field's column.
	// DefaultByField (--set) maps a field to its value for records that lack it.
	ColumnByField, DefaultByField map[string]string
	// InputIncludesCache specifies whether input_tokens includes cached tokens. Nil means infer it from the file.
	InputIncludesCache *bool
	// DateOrder is "", "dmy" or "mdy".
	DateOrder string
	// DecimalMark is "", "point" or "comma".
	DecimalMark string
	// Location is the time zone of timestamps that specify none. Nil means UTC.
	Location *time.Location
	// DateLocation is the time zone of date-only usage timestamps, if Location is nil.
	DateLocation *time.Location
	// CustomerFrom, if non-zero, is the fallback field for a missing customer_id, replacing the organization column.
	// The caller's sink copies the value.
	CustomerFrom usage.Field
	// ArrivalTime, if non-zero, is the timestamp assigned to records that have none.
	ArrivalTime time.Time
	// TempDir is the directory for temporary copies of streams that need random access.
	TempDir string
	// MaxBytes limits the decompressed size of an input. 0 means DefaultMaxBytes.
	MaxBytes int64
	// SpanCache, if shared between calls, lets a span be recognized as the parent of a span from an earlier call.
	SpanCache *SpanCache
	// PreserveOrder sends all records to a single sink in input order.
	PreserveOrder bool
	// InDirectory is true if the input was found by scanning a directory instead of being named explicitly.
	InDirectory bool
	// OnCorruptFile, if non-nil, is called for each archive entry that cannot be extracted, and the remaining entries
	// are still read.
	OnCorruptFile func(name string, err error)
}

// SpanCache is the type of Options.SpanCache. The zero value is ready to use.
type SpanCache = format.SpanCache

// DefaultMaxBytes is enough for nearly a billion requests.
const DefaultMaxBytes = 256 << 30

// Input is one input file. It can be read once, and only during the VisitInputs callback.
type Input struct {
	// Name is the name passed to VisitInputs, followed by the entry's path if the file is in an archive.
	Name string
	Kind Kind
	// IsInCollection is true for a file in a directory or archive. ZipEntryCount is the number of data files in the
	// enclosing zip.
	IsInCollection bool
	ZipEntryCount  int

	options    Options
	source     schema.Source
	traceIndex *format.LangfuseTraceIndex
}

// VisitInputs decompresses and unpacks r and calls visit for each file, stopping at the first error. name is only a
// label; it prefixes errors about the input.
func VisitInputs(ctx context.Context, name string, r io.Reader, options Options, visit func(*Input) error) error {
	if err := options.Validate(); err != nil {
		return err
	}
	traceIndex := new(format.LangfuseTraceIndex)
	hasVisitedInput := false
	walker := tabular.Walker{
		TempDir:          options.TempDir,
		MaxBytes:         cmp.Or(options.MaxBytes, DefaultMaxBytes),
		ShouldVisitFirst: isTracesPath,
		OnCorruptFile:    options.OnCorruptFile,
	}
	walker.VisitFile = func(file *tabular.File) error {
		input := &Input{
			Name:           file.Name,
			Kind:           options.Kind,
			IsInCollection: file.IsArchiveMember || options.InDirectory,
			ZipEntryCount:  file.ZipEntryCount,
			options:        options,
			source:         options.newSource(file),
			traceIndex:     traceIndex,
		}
		defer input.source.CloseTable()
		// A Langfuse export contains traces and scores files in addition to observations.
		switch entryPath := file.Name[len(name):]; {
		case name == "": // Separately uploaded files are not sorted with traces first.
		case isTracesPath(entryPath) && input.hasColumn("bookmarked") && !input.hasColumn("observations"):
			return tabular.AddFileNameToError(file.Name, input.indexTraces(ctx))
		case strings.Contains(entryPath, "/scores/") && input.hasColumn("data_type"):
			return nil
		}
		hasVisitedInput = true
		input.resolveKind()
		return visit(input)
	}
	if err := walker.WalkFiles(ctx, name, r); err != nil || hasVisitedInput || name == "" {
		return err
	}
	return tabular.AddFileNameToError(
		name,
		usererror.Newf("the archive holds no usage; a Langfuse export needs its observations as well as its traces"),
	)
}

func isTracesPath(name string) bool { return strings.Contains(strings.ToLower(name), "traces") }

type discardSink struct{}

func (discardSink) AddRecord(*usage.Record) error { return nil }

// indexTraces loads a Langfuse traces file into traceIndex, to be joined with the archive's observations.
func (i *Input) indexTraces(ctx context.Context) error {
	table, err := i.source.OpenTable()
	if err != nil {
		return err
	}
	traceImport, err := i.newUsageImport(ctx)
	if err != nil {
		return err
	}
	return traceImport.readTable(table, 1, func() usage.Sink { return discardSink{} })
}

// Validate returns the errors in the options that do not depend on the input.
func (o *Options) Validate() error {
	var userErrors usererror.List
	if _, err := ParseKind(string(o.Kind)); err != nil {
		userErrors.AddErrorf("%v", err)
	}
	if o.DateOrder != "" && o.DateOrder != "dmy" && o.DateOrder != "mdy" {
		userErrors.AddErrorf("--date-order %s: give dmy or mdy", o.DateOrder)
	}
	if o.DecimalMark != "" && o.DecimalMark != "point" && o.DecimalMark != "comma" {
		userErrors.AddErrorf("--decimal %s: expected point or comma", o.DecimalMark)
	}
	for flag, valueByField := range map[string]map[string]string{"--map": o.ColumnByField, "--set": o.DefaultByField} {
		for name := range valueByField {
			_, err := normalize.NewMapping(map[string]string{name: ""}, nil)
			if err != nil && !knownTableColumns[schema.NormalizeColumnName(name)] {
				userErrors.AddErrorf(
					"%s %s: there is no such field; usage fields include %s (see docs/inputs.md)",
					flag,
					name,
					strings.Join(MappableFields[:6], ", "),
				)
			}
		}
	}
	slices.Sort(userErrors)
	return userErrors.ToError()
}

func (o *Options) newSource(file *tabular.File) schema.Source {
	return schema.Source{
		File:               file,
		Locale:             o.newLocale(),
		ColumnByField:      o.ColumnByField,
		DefaultByField:     o.DefaultByField,
		InputIncludesCache: o.InputIncludesCache,
		TempDir:            o.TempDir,
		IsKnownColumn:      o.isKnownColumn,
	}
}

func (o *Options) newLocale() *value.Locale {
	locale := &value.Locale{Location: o.Location}
	locale.DayFirst.SetOverride(toTriState(o.DateOrder != "", o.DateOrder == "dmy"))
	locale.DecimalComma.SetOverride(toTriState(o.DecimalMark != "", o.DecimalMark == "comma"))
	return locale
}

func toTriState(isSpecified, isTrue bool) value.TriState {
	switch {
	case !isSpecified:
		return value.Unknown
	case isTrue:
		return value.Yes
	}
	return value.No
}

// IsSmall reports whether the input is a text file smaller than 1 MiB. ReadUsage uses a single sink for such a file.
func (i *Input) IsSmall() bool { return i.source.File.IsText() && i.source.File.IsSmall() }
