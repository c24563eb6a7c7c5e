package normalize

import (
	"strings"

	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
)

// maxColumns limits the cached columns, for files that use data values as keys.
const maxColumns = 2000

// providerExportHint is the bit in column.formatHints that is set if IsProviderExportColumn is true. Vendor formats
// use the low bits.
const providerExportHint = 1 << 31

// column is a Binder's cached classification of one column name.
type column struct {
	name string
	fieldBinding
	isBound          bool   // The column supplies fieldBinding.field.
	tagName          string // The tag that the column supplies, if any.
	isUnread         bool   // No field, tag or rule reads the column.
	isMapped         bool   // A --map rule reads the column.
	isUTC            bool   // The name indicates UTC timestamps.
	isTokenLike      bool
	isUsageContainer bool // The name is usage or tokens, so any number in it is a token count.
	formatHints      uint32
	isResponseID     bool
	columnStats
	// next is the column that most recently followed this one. Logs repeat their key order, so this avoids nearly all
	// map lookups.
	next *column
}

// Binder fills raw records from columns, by column name and by --map. It is not safe for concurrent use.
type Binder struct {
	mapping           *Mapping
	getFormatHints    func(key string) uint32
	columnsByName     map[string]*column
	sentinel          column
	matchedRuleBits   uint64 // Bit i is set once mapping.pathRules[i] has matched a column.
	seenFields        usage.FieldSet
	columnNameByField [slotCount]string

	recordedColumns []*column
	// hasUnrecordedColumns is true if the latest row has a column that RecordColumns has not processed.
	hasUnrecordedColumns bool
	// hasTaggedDimensions is true once an aggregate record's dimensions have been stored as tags.
	hasTaggedDimensions bool
}

// Reset prepares b for a new input. BindColumns returns the union of getFormatHints over each row's normalized names.
// Without --map rules the column cache is retained, which speeds up single-record API calls.
func (b *Binder) Reset(mapping *Mapping, getFormatHints func(key string) uint32) {
	cachedColumns := b.columnsByName
	// Discard a cache that is half full. Once it is full, new names are classified again on every row.
	if cachedColumns == nil || len(cachedColumns) >= maxColumns/2 ||
		len(mapping.pathRules)+len(b.mapping.pathRules) > 0 {
		cachedColumns = map[string]*column{}
		b.sentinel = column{}
	}
	for _, columnInfo := range cachedColumns {
		columnInfo.columnStats = columnStats{}
	}
	*b = Binder{mapping: mapping, getFormatHints: getFormatHints, columnsByName: cachedColumns, sentinel: b.sentinel}
}

func (b *Binder) getColumn(previous *column, name string) *column {
	if columnInfo := previous.next; columnInfo != nil && columnInfo.name == name {
		return columnInfo
	}
	return b.lookUpColumn(previous, name)
}

func (b *Binder) lookUpColumn(previous *column, name string) *column {
	columnInfo := b.columnsByName[name]
	if columnInfo == nil {
		columnInfo = b.classifyColumn(strings.Clone(name))
		if len(b.columnsByName) >= maxColumns || len(name) > maxTextBytes {
			return columnInfo
		}
		b.columnsByName[columnInfo.name] = columnInfo
	}
	previous.next = columnInfo
	return columnInfo
}

func (b *Binder) classifyColumn(name string) *column {
	cleanName := value.CleanText(name)
	key := value.NormalizeName(cleanName)
	isMapped, isMappedAsCount := b.mapping.isColumnMapped(cleanName)
	columnInfo := &column{
		name:         name,
		formatHints:  b.getFormatHints(key),
		isMapped:     isMapped,
		isUTC:        IsUTCColumn(cleanName),
		isResponseID: IsResponseIDColumn(cleanName),
	}
	if IsProviderExportColumn(key) {
		columnInfo.formatHints |= providerExportHint
	}
	binding, isKnown := lookUpBinding(key)
	switch {
	case len(cleanName) > 5 && strings.EqualFold(cleanName[:5], "tags."):
		columnInfo.tagName = cleanName[5:]
	case isKnown:
		columnInfo.fieldBinding = binding
		// An ambiguous name that --map assigns to another field supplies only that field.
		columnInfo.isBound = !b.mapping.mappedFields.HasField(binding.field) && !isMappedAsCount &&
			(!binding.isAmbiguous || !isMapped)
	case !isMapped:
		columnInfo.isUnread = true
		columnInfo.isTokenLike = isTokenLikeKey(key)
		columnInfo.isUsageContainer = key == "usage" || key == "tokens" || key == "tokenusage"
	}
	return columnInfo
}

// BindColumns fills the record from every column whose name is a native field name or a synonym.
func (b *Binder) BindColumns(rawRecord *RawRecord, object value.Object) (formatHints uint32) {
	columnInfo := &b.sentinel
	for i := range object.Members {
		member := &object.Members[i]
		columnInfo = b.getColumn(columnInfo, member.Name)
		formatHints |= columnInfo.formatHints
		if !member.IsPresent() {
			continue
		}
		if !columnInfo.isRecorded {
			b.hasUnrecordedColumns = true
		}
		switch field := columnInfo.field; {
		case columnInfo.isBound:
			if columnInfo.isAmbiguous && !hasFieldType(field, member.Value) {
				columnInfo.hasTypeMismatch = true
				continue
			}
			if rawRecord.HasField(field) {
				if rawRecord.sourceColumns[field] == nil || rawRecord.sourceColumns[field].rank <= columnInfo.rank {
					continue
				}
				rawRecord.sourceColumns[field].readCount--
			}
			columnInfo.readCount++
			rawRecord.values[field] = member.Value
			rawRecord.sourceColumns[field] = columnInfo
			rawRecord.presentFields |= 1 << field
		case columnInfo.tagName != "":
			rawRecord.tags = append(rawRecord.tags, tag{name: columnInfo.tagName, value: member.String()})
		case columnInfo.isUnread && rawRecord.unreadColumn == "" && hasTokenCount(columnInfo, member.Value):
			rawRecord.unreadColumn = columnInfo.name
		}
	}
	if rawRecord.HasField(usage.Tags) {
		rawRecord.expandTagsField(object)
	}
	if formatHints&providerExportHint != 0 {
		rawRecord.ClearField(SlotOrganization)
		rawRecord.DatesInUTC = true
	}
	return formatHints &^ providerExportHint
}

// hasTokenCount reports whether an unread column appears to contain a token count greater than 0.
func hasTokenCount(columnInfo *column, fieldValue value.Value) bool {
	switch {
	case columnInfo.isUsageContainer:
		return strings.ContainsAny(fieldValue.Text, "123456789") ||
			fieldValue.Type == value.TypeInteger && fieldValue.Int > 0
	case fieldValue.Type == value.TypeJSON:
		return len(fieldValue.Text) < 2000 &&
			strings.Count(fieldValue.Text, `okens":`) > strings.Count(
				fieldValue.Text,
				`"max`,
			)+strings.Count(fieldValue.Text, `"budget`)
	}
	if !columnInfo.isTokenLike || len(fieldValue.Text) > 20 {
		return false
	}
	text := fieldValue.String()
	return strings.Trim(text, "0123456789., ") == "" && strings.ContainsAny(text, "123456789")
}

// vendorPriorityFields are the fields whose native names are also vendor keys. A value set by the vendor format takes
// precedence.
const vendorPriorityFields usage.FieldSet = 1<<usage.ID | 1<<usage.Model | 1<<usage.ServiceTier | 1<<usage.Region | 1<<usage.Provider | 1<<usage.Status

// OverlayNativeColumns adds the columns that have exact native field names to a record parsed by a vendor format. It
// skips counts and excludedFields.
func (b *Binder) OverlayNativeColumns(rawRecord *RawRecord, object value.Object, excludedFields usage.FieldSet) {
	excludedFields |= countSlots | rawRecord.presentFields&vendorPriorityFields | ^usage.AllFields
	columnInfo := &b.sentinel
	for i := range object.Members {
		member := &object.Members[i]
		switch columnInfo = b.getColumn(columnInfo, member.Name); {
		case !member.IsPresent():
		case columnInfo.isBound && columnInfo.rank == 0 && !excludedFields.HasField(columnInfo.field):
			rawRecord.SetField(columnInfo.field, member.Value)
			rawRecord.sourceColumns[columnInfo.field] = columnInfo
		case columnInfo.tagName != "":
			rawRecord.tags = append(rawRecord.tags, tag{name: columnInfo.tagName, value: member.String()})
		}
	}
	rawRecord.expandTagsField(object)
}

// ApplyMapping applies the --map rules to the record, resolving paths in the given object. Call it after all other
// binding.
func (b *Binder) ApplyMapping(rawRecord *RawRecord, object value.Object) {
	for i, rule := range b.mapping.pathRules {
		if rule.text == "" { // An empty path means that the field's column is ignored.
			rawRecord.ClearField(rule.field)
			continue
		}
		fieldValue := object.GetValue(rule.text)
		if bit := uint64(1) << i; b.matchedRuleBits&bit == 0 && (fieldValue.IsPresent() || object.HasKey(rule.text)) {
			b.matchedRuleBits |= bit
		}
		if rule.tagName != "" {
			rawRecord.tags = append(rawRecord.tags, tag{name: rule.tagName, value: fieldValue.String()})
		} else if fieldValue.IsPresent() {
			rawRecord.presentFields &^= GetEquivalentFields(rule.field)
			rawRecord.setFieldFromColumn(rule.field, fieldValue, rule.sourceColumn)
			rawRecord.expandTagsField(object)
		}
	}
	if rawRecord.HasField(usage.Requests) && !rawRecord.HasField(usage.ID) && rawRecord.Format == "" &&
		!object.HasKey("sum_prompt_tokens") {
		b.hasTaggedDimensions = true
		for _, name := range aggregateDimensions {
			rawRecord.AddOptionalTag(name, object.GetValue(name))
		}
	}
	for field := range (rawRecord.presentFields &^ b.seenFields).IterateFields() {
		if rawRecord.sourceColumns[field] != nil && rawRecord.sourceColumns[field].isBound {
			b.columnNameByField[field] = rawRecord.sourceColumns[field].name
		}
	}
	b.seenFields |= rawRecord.presentFields
	rawRecord.RejectRow(object.TakeOverflowError())
}

// MergeState merges the fields and rules that another goroutine's Binder has matched.
func (b *Binder) MergeState(other *Binder) {
	for field := range (other.seenFields &^ b.seenFields).IterateFields() {
		b.columnNameByField[field] = other.columnNameByField[field]
	}
	b.seenFields |= other.seenFields
	b.matchedRuleBits |= other.matchedRuleBits
}

// GetUsedColumns returns the source column of each field that was matched by name or by --map.
func (b *Binder) GetUsedColumns() map[string]string {
	columnByField := map[string]string{}
	for field := range b.seenFields.IterateFields() {
		if b.columnNameByField[field] != "" && field != SlotOrganization {
			columnByField[GetFieldName(field)] = value.CleanText(b.columnNameByField[field])
		}
	}
	for _, rule := range b.mapping.pathRules {
		columnByField[rule.name] = rule.text
	}
	return columnByField
}
