package normalize

import (
	"fmt"
	"slices"

	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
)

// columnStats records how a column was used in one input.
type columnStats struct {
	// readCount is the number of the column's values that were assigned to a field.
	readCount int64
	// isRecorded is true once RecordColumns has seen a value in the column.
	isRecorded bool
	// hasTypeMismatch is true if a value was skipped for having the wrong type for its field.
	hasTypeMismatch bool
}

// RecordColumns records the columns of the application-defined row that was just bound, for GetUnreadColumns. It omits
// columns for which isFormatKey returns true.
func (b *Binder) RecordColumns(object value.Object, isFormatKey func(name string) bool) {
	if !b.hasUnrecordedColumns {
		return
	}
	b.hasUnrecordedColumns = false
	columnInfo := &b.sentinel
	for i := range object.Members {
		member := &object.Members[i]
		columnInfo = b.getColumn(columnInfo, member.Name)
		// The last condition is true for columns beyond maxColumns.
		if columnInfo.isRecorded || !member.IsPresent() || b.columnsByName[columnInfo.name] != columnInfo {
			continue
		}
		columnInfo.isRecorded = true
		if columnInfo.tagName == "" && !columnInfo.isMapped && (isFormatKey == nil || !isFormatKey(columnInfo.name)) {
			b.recordedColumns = append(b.recordedColumns, columnInfo)
		}
	}
}

// GetUnreadColumns returns the recorded columns that none of binders has read, or that had a type mismatch.
func GetUnreadColumns(binders []*Binder, sources []usage.CustomerSource) (names []string) {
	for _, binder := range binders {
		for _, columnInfo := range binder.recordedColumns {
			isRead := slices.ContainsFunc(binders, func(binder *Binder) bool {
				return binder.hasReadColumn(columnInfo.name, sources)
			})
			if columnInfo.hasTypeMismatch || !isRead {
				names = append(names, columnInfo.getLabel())
			}
		}
	}
	return names
}

func (b *Binder) hasReadColumn(name string, sources []usage.CustomerSource) bool {
	columnInfo := b.columnsByName[name]
	switch {
	case columnInfo == nil:
		return false
	case b.hasTaggedDimensions && slices.ContainsFunc(aggregateDimensions, func(dimension string) bool {
		return value.IsSameName(dimension, name)
	}):
		return true
	case columnInfo.field == SlotOrganization:
		// This column is bound even if customer_id takes precedence, so check sources.
		return slices.ContainsFunc(sources, func(source usage.CustomerSource) bool {
			return source.Column == columnInfo.getLabel()
		})
	}
	return columnInfo.readCount > 0
}

// getLabel returns the column name for a report, truncated because a JSON key can contain data.
func (c *column) getLabel() string { return fmt.Sprintf("%.60s", value.CleanText(c.name)) }

// CustomerSourceCounter counts accepted records by the column that supplied their customer.
type CustomerSourceCounter struct{ counts []customerSourceCount }

type customerSourceCount struct {
	field        usage.Field // 0 for records without a customer.
	sourceColumn *column
	recordCount  int64
}

// AddRecord counts an accepted record. fallbackField is the field of --customer-from, or 0.
func (c *CustomerSourceCounter) AddRecord(rawRecord *RawRecord, record *usage.Record, fallbackField usage.Field) {
	var count customerSourceCount
	switch {
	case record.HasField(usage.CustomerID):
		count.field = usage.CustomerID
	case fallbackField != 0 && record.HasField(fallbackField):
		count.field = fallbackField
	case record.HasField(usage.UserID):
		count.field = usage.UserID
	}
	if count.field != 0 {
		count.sourceColumn = rawRecord.sourceColumns[count.field]
	}
	for i := range c.counts {
		existingCount := &c.counts[i]
		// Columns beyond maxColumns are not interned, so also compare names.
		if existingCount.field == count.field &&
			(existingCount.sourceColumn == count.sourceColumn || existingCount.sourceColumn != nil && count.sourceColumn != nil && existingCount.sourceColumn.name == count.sourceColumn.name) {
			existingCount.recordCount++
			return
		}
	}
	if len(c.counts) < maxColumns {
		count.recordCount = 1
		c.counts = append(c.counts, count)
	}
}

// GetSources returns the accumulated count for each customer source.
func (c *CustomerSourceCounter) GetSources() (sources []usage.CustomerSource) {
	for _, count := range c.counts {
		source := usage.CustomerSource{RecordCount: count.recordCount, IsConstant: count.sourceColumn == constantColumn}
		if count.field != 0 {
			source.Field = count.field.String()
		}
		if count.sourceColumn != nil {
			source.Column = count.sourceColumn.getLabel()
		}
		sources = append(sources, source)
	}
	return sources
}
