package schema

import (
	"maps"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"tokenmargin/ingest/tabular"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/usererror"
)

// tableLoader is a tabular.Visitor that spools a reference table's rows and enforces its limits.
type tableLoader struct {
	schema *Table
	// fields are the schema's field names. isFieldFound[i] is true if a column supplies fields[i].
	fields       []string
	isFieldFound []bool
	// lastRowByField[i] is the number of the last row that had a value for fields[i].
	lastRowByField []int
	// pathByField is --map keyed by field name. mappedFields and defaultValues are --map and --set with field indexes.
	pathByField                 map[string]string
	mappedFields, defaultValues []fieldOption

	bindingByName map[string]columnBinding
	columns       []string
	// layoutNames are the previous row's column names. layout contains the bindings of those that supply a field,
	// sorted by rank.
	layoutNames []string
	layout      []columnBinding

	spool Spool
	// recordIDHashes contains the hashes of the id values, if the schema has CheckRecordCount. Rows with the same ID count as one record.
	recordIDHashes map[uint64]struct{}
	userErrors     usererror.List
}

type fieldOption struct {
	fieldIndex int
	text       string
}

type columnBinding struct {
	// fieldIndex is negative for a column that is not read.
	fieldIndex, rank, columnIndex int
}

var allEnvelopeKeys = slices.Concat(envelopeKeys, tabular.EnvelopeKeys)

func newTableLoader(schema *Table, source *Source) *tableLoader {
	loader := &tableLoader{
		schema:        schema,
		bindingByName: map[string]columnBinding{},
		spool:         Spool{TempDirectory: source.TempDir},
	}
	loader.pathByField = schema.resolveFlagFields("--map", source.ColumnByField, &loader.userErrors)
	defaultValues := schema.resolveFlagFields("--set", source.DefaultByField, &loader.userErrors)
	for i, names := range schema.Fields {
		field := strings.Fields(names)[0]
		loader.fields = append(loader.fields, field)
		if loader.pathByField[field] != "" {
			loader.mappedFields = append(loader.mappedFields, fieldOption{
				fieldIndex: i,
				text:       loader.pathByField[field],
			})
		}
		if text, isPresent := defaultValues[field]; isPresent {
			loader.defaultValues = append(loader.defaultValues, fieldOption{fieldIndex: i, text: text})
		}
	}
	loader.spool.names = loader.fields
	loader.isFieldFound = make([]bool, len(loader.fields))
	loader.lastRowByField = make([]int, len(loader.fields))
	if schema.CheckRecordCount != nil {
		loader.recordIDHashes = map[uint64]struct{}{}
	}
	return loader
}

func (l *tableLoader) SkipRow() {}

func (l *tableLoader) RejectRow(line int64, reason string) error {
	l.userErrors.AddErrorf("line %d: the row %s", line, reason)
	return l.checkLimits()
}

func (l *tableLoader) checkLimits() error {
	switch {
	case l.userErrors.IsFull():
		return l.userErrors
	case l.spool.rowCount > l.schema.getMaxRows():
		return l.schema.newRowLimitError()
	case l.schema.CheckRecordCount != nil:
		return l.schema.CheckRecordCount(len(l.recordIDHashes))
	}
	return nil
}

func (l *tableLoader) VisitRow(line int64, object value.Object) error {
	isNested := false
	for i := range object.Members {
		isNested = isNested || object.Members[i].Type == value.TypeJSON
	}
	if !isNested || len(object.Members) > 5 {
		return l.addRow(line, object)
	}
	isEnvelope := false
	for _, key := range allEnvelopeKeys {
		list := object.GetValue(key)
		if list.Type != value.TypeJSON || !list.IsArray() {
			continue
		}
		isEnvelope = true
		for item := range object.IterateObjects(key) {
			if err := l.addRow(max(line, int64(l.spool.rowCount+1)), item); err != nil {
				return err
			}
		}
	}
	if isEnvelope {
		return nil
	}
	return l.addRow(line, object)
}

func (l *tableLoader) addRow(line int64, object value.Object) error {
	l.spool.BeginRow(line)
	for _, option := range l.mappedFields {
		cellValue := object.GetValue(option.text)
		if cellValue.IsPresent() || object.HasKey(option.text) {
			l.addValue(option.fieldIndex, &cellValue)
		}
	}
	members := object.Members
	for i := range object.Members {
		if object.Members[i].IsObject() {
			members = slices.Concat(object.Members, object.GetObject("rates").Members)
			break
		}
	}
	for _, column := range l.getLayout(members) {
		l.addValue(column.fieldIndex, &members[column.columnIndex].Value)
	}
	for _, option := range l.defaultValues {
		l.addValue(option.fieldIndex, new(value.FromString(option.text)))
	}
	if err := l.spool.EndRow(); err != nil {
		return err
	}
	if err := object.TakeOverflowError(); err != nil {
		return l.RejectRow(line, err.Error())
	}
	return l.checkLimits()
}

func (l *tableLoader) addValue(fieldIndex int, cellValue *value.Value) {
	l.isFieldFound[fieldIndex] = true
	// The first value of a field has the highest priority.
	if !cellValue.IsPresent() || l.lastRowByField[fieldIndex] > l.spool.rowCount {
		return
	}
	l.lastRowByField[fieldIndex] = l.spool.rowCount + 1
	truncatedValue := *cellValue
	// The truncated text still exceeds the limit and is rejected.
	truncatedValue.Text = cellValue.Text[:min(len(cellValue.Text), value.MaxTextBytes+1)]
	l.spool.appendValue(fieldIndex, truncatedValue)
	if l.recordIDHashes != nil && l.fields[fieldIndex] == "id" {
		l.recordIDHashes[xxh3.HashString(cellValue.String())] = struct{}{}
	}
}

// getLayout returns the column bindings for members. It reuses the previous row's layout if the names are the same,
// which is the common case.
func (l *tableLoader) getLayout(members []value.Member) []columnBinding {
	isSame := len(members) == len(l.layoutNames)
	for i := 0; isSame && i < len(members); i++ {
		isSame = members[i].Name == l.layoutNames[i]
	}
	if isSame {
		return l.layout
	}
	l.layoutNames = l.layoutNames[:0]
	l.layout = l.layout[:0]
	for i, member := range members {
		l.layoutNames = append(l.layoutNames, strings.Clone(member.Name))
		column := l.getBinding(l.layoutNames[i])
		column.columnIndex = i
		if column.fieldIndex >= 0 {
			l.layout = append(l.layout, column)
		}
	}
	slices.SortStableFunc(l.layout, func(a, b columnBinding) int { return a.rank - b.rank })
	return l.layout
}

func (l *tableLoader) getBinding(name string) columnBinding {
	binding, isKnown := l.bindingByName[name]
	if isKnown {
		return binding
	}
	if len(l.bindingByName) >= MaxColumns {
		return columnBinding{fieldIndex: -1}
	}
	cleanName := value.CleanText(name)
	field, rank := l.schema.FindField(cleanName)
	_, isOverridden := l.pathByField[field]
	isMapped := slices.ContainsFunc(l.mappedFields, func(option fieldOption) bool {
		return value.IsSameName(option.text, cleanName)
	})
	if field == "" && !isMapped && l.schema.SuspiciousColumnPattern != nil &&
		l.schema.SuspiciousColumnPattern.MatchString(value.NormalizeName(cleanName)) {
		l.userErrors.AddErrorf(
			"the column %q is not one of %s: rename or remove it, or assign it to a field with --map FIELD=COLUMN",
			cleanName,
			l.schema.formatFieldNames(),
		)
	}
	if isOverridden || isMapped {
		field = ""
	}
	binding = columnBinding{fieldIndex: slices.Index(l.fields, field), rank: rank}
	l.bindingByName[name] = binding
	l.columns = AppendUnique(l.columns, cleanName)
	return binding
}

func (l *tableLoader) checkRequiredColumns(requiredFields []string) (userErrors usererror.List) {
	isFound := func(field string) bool {
		i := slices.Index(l.fields, field)
		return i >= 0 && l.isFieldFound[i]
	}
	for _, field := range slices.Sorted(maps.Keys(l.pathByField)) {
		if l.pathByField[field] != "" && !isFound(field) {
			userErrors.AddErrorf("--map %s=%s: there is no such column", field, l.pathByField[field])
		}
	}
	for _, field := range requiredFields {
		if !isFound(field) && l.pathByField[field] == "" {
			userErrors.AddErrorf(
				"no column gives %s: try --map %[1]s=COLUMN, or --set %[1]s=VALUE if all rows share one",
				field,
			)
		}
	}
	return userErrors
}
