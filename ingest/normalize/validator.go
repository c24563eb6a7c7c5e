package normalize

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"
	"time"

	"tokenmargin/ingest/value"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

// Per-record limits. They far exceed real usage and prevent totals from overflowing.
const (
	maxTextBytes    = 1024
	maxCount        = 1_000_000_000_000
	maxFutureOffset = 48 * time.Hour
	maxNotes        = 20
)

const secondsPerDay = 24 * 60 * 60

var (
	minTimestampMicros = time.Date(2015, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro()
	maxDecimal         = money.NewFromInt(1_000_000_000)
)

// ErrNoUsage is returned for a record with 0 requests and 0 tokens.
var ErrNoUsage = errors.New("holds no usage")

// Config is the state shared by the goroutines that validate one file.
type Config struct {
	Mapping *Mapping
	Locale  *value.Locale
	// InputIncludesCache infers whether input_tokens includes cached tokens in this file.
	InputIncludesCache value.Inference
	// ArrivalTime, if non-zero, is the timestamp assigned to records that have none.
	ArrivalTime time.Time
	Now         time.Time
	// HasAggregateColumn is true if the file has a sum_prompt_tokens column.
	HasAggregateColumn bool
	// DateLocation is the time zone of date-only values, unless Locale.Location is set. Nil means UTC.
	DateLocation *time.Location
	// CustomerFrom is the field of --customer-from, or 0.
	CustomerFrom usage.Field
}

// GetEvidence returns a bit set that changes whenever ambiguous records should be validated again.
func (c *Config) GetEvidence() uint32 {
	evidence := c.InputIncludesCache.GetEvidence() | c.Locale.DayFirst.GetEvidence()<<2 | c.Locale.DecimalComma.GetEvidence()<<4
	if c.Locale.HasFractionalDays() {
		evidence |= 1 << 6
	}
	return evidence
}

// CheckConsistency returns an error if the file mixes cache conventions, date orders or decimal marks.
func (c *Config) CheckConsistency() error {
	if c.InputIncludesCache.HasConflict() {
		return value.AmbiguityError("input_tokens includes the cached tokens in some rows and not in others: " +
			"import them separately, with --input-includes-cache=true and =false")
	}
	return c.Locale.CheckConsistency()
}

// Validator converts raw records to usage records. It is not safe for concurrent use.
type Validator struct {
	// Notes are warnings that do not cause a rejection.
	Notes []string

	config             *Config
	maxTimestampMicros int64
	record, partRecord usage.Record
	slotValues         [slotCount]int64
	tagsJSON           []byte
	lastUnreadColumn   string
}

// Reset prepares the validator for an input with the given configuration.
func (v *Validator) Reset(config *Config) {
	*v = Validator{config: config, maxTimestampMicros: config.Now.Add(maxFutureOffset).UnixMicro()}
}

// AddNote appends note to Notes, unless it is a duplicate or maxNotes is reached.
func (v *Validator) AddNote(note string) {
	if len(v.Notes) < maxNotes && !slices.Contains(v.Notes, note) {
		v.Notes = append(v.Notes, note)
	}
}

// ValidateRecord converts a raw record to a usage record, which is valid until the next call. The error is a
// FieldError, ErrNoUsage, or a value.AmbiguityError, after which the raw record can be validated again.
func (v *Validator) ValidateRecord(rawRecord *RawRecord) (*usage.Record, error) {
	if rawRecord.rejectionErr != nil {
		return nil, rawRecord.rejectionErr
	}
	if rawRecord.HasField(SlotOrganization) {
		v.applyOrganization(rawRecord)
	}
	v.config.Mapping.applyDefaults(rawRecord)
	record := &v.record
	record.Reset()
	clear(v.slotValues[SlotInputTokens:])
	// Continue after an ambiguous value, since a later value may supply the evidence that resolves it.
	var ambiguityErr error
	for remainingFields := uint64(rawRecord.presentFields); remainingFields != 0; remainingFields &= remainingFields - 1 {
		field := usage.Field(bits.TrailingZeros64(remainingFields))
		if err := v.assignField(rawRecord, field); err != nil {
			if _, ok := errors.AsType[value.AmbiguityError](err); !ok {
				return nil, FieldError{Field: GetFieldName(field), Reason: err.Error()}
			}
			ambiguityErr = value.AmbiguityError(GetFieldName(field) + " " + err.Error())
		}
	}
	if ambiguityErr != nil {
		return nil, ambiguityErr
	}
	if err := v.splitCounts(rawRecord); err != nil {
		return nil, err
	}
	return record, v.completeRecord(rawRecord)
}

// applyOrganization copies SlotOrganization to customer_id, unless the record has a customer_id or --customer-from or
// --map selects its source.
func (v *Validator) applyOrganization(rawRecord *RawRecord) {
	isOverridden := v.config.CustomerFrom != 0 || v.config.Mapping.mappedFields.HasField(usage.CustomerID)
	if !isOverridden && !rawRecord.HasField(usage.CustomerID) {
		rawRecord.setFieldFromColumn(
			usage.CustomerID,
			rawRecord.values[SlotOrganization],
			rawRecord.sourceColumns[SlotOrganization],
		)
	}
	rawRecord.ClearField(SlotOrganization)
}

func (v *Validator) assignField(rawRecord *RawRecord, field usage.Field) error {
	record := &v.record
	fieldValue := &rawRecord.values[field]
	locale := v.config.Locale
	switch {
	case field >= usage.ID && field < usage.FieldCount:
		return v.assignText(field, fieldValue)
	case field == usage.Timestamp, field == SlotDate:
		return v.assignTime(rawRecord, field)
	case field == SlotOrganization: // applyOrganization clears this slot, so only --set can reach this case.
		return errors.New("cannot be set: use --set customer_id=VALUE")
	case field == SlotEndTime, field == SlotFirstTokenTime:
		// Parse errors are ignored: these slots affect only durations, not cost.
		if timestamp, err := locale.ParseTime(*fieldValue); err == nil {
			v.slotValues[field] = timestamp.UnixMicro()
		}
	case field == usage.TaskPassed, field == usage.TimeAssumed:
		isTrue, ok := fieldValue.ParseBool()
		switch {
		case !ok:
			return fmt.Errorf("%s is not true or false", fieldValue.FormatForError())
		case isTrue:
			record.SetInt(field, 1)
		case field == usage.TaskPassed:
			record.SetInt(field, 0)
		}
	case field == SlotUpstreamCost,
		field.GetKind() == usage.KindDecimal,
		(field == usage.LatencyMillis || field == usage.TTFTMillis) && fieldValue.Type != value.TypeInteger:
		return v.assignDecimal(field, *fieldValue)
	default:
		count, err := parseCount(locale, *fieldValue)
		v.slotValues[field] = count
		if field < usage.FieldCount {
			record.SetInt(field, count)
		}
		return err
	}
	return nil
}

func parseCount(locale *value.Locale, fieldValue value.Value) (int64, error) {
	count, err := locale.ParseInteger(fieldValue)
	switch {
	case err != nil:
		return 0, err
	case count < 0:
		return 0, fmt.Errorf("%d is negative", count)
	case count > maxCount:
		return 0, fmt.Errorf("%d is above the limit of %d", count, int64(maxCount))
	}
	return count, nil
}

func (v *Validator) assignDecimal(field usage.Field, fieldValue value.Value) error {
	record := &v.record
	if field.GetKind() == usage.KindInt {
		if n, err := parseCount(v.config.Locale, fieldValue); err == nil {
			record.SetInt(field, n)
			return nil
		}
	}
	amount, err := v.config.Locale.ParseDecimal(fieldValue)
	switch {
	case err != nil && costSlots.HasField(field) && fieldValue.Type != value.TypeJSON && !strings.ContainsAny(fieldValue.Text, "0123456789"):
		v.AddNote(GetFieldName(field) + " holds words in some rows, which are priced from their tokens instead")
	case err != nil:
		return err
	case amount.IsNegative():
		return fmt.Errorf("%s is negative", amount)
	case maxDecimal.Less(amount):
		return fmt.Errorf("%s is above the limit of %s", amount, maxDecimal)
	case field == SlotUpstreamCost:
		// Without a billed cost, an upstream cost of 0 would turn an unknown cost into 0.
		if record.HasField(usage.BilledCost) {
			record.SetDecimal(usage.BilledCost, record.GetDecimal(usage.BilledCost).Add(amount))
		}
	case field.GetKind() == usage.KindInt:
		record.SetInt(field, amount.Round(0).ToInt64())
	default:
		record.SetDecimal(field, amount)
	}
	return nil
}

func (v *Validator) assignTime(rawRecord *RawRecord, field usage.Field) error {
	fieldValue := rawRecord.values[field]
	if rawRecord.HasField(SlotDate) && rawRecord.HasField(usage.Timestamp) {
		if field == SlotDate {
			return nil
		}
		if timeOfDay := fieldValue.String(); strings.Index(timeOfDay, ":") > 0 && strings.Index(timeOfDay, ":") <= 2 {
			fieldValue = value.FromString(rawRecord.values[SlotDate].String() + " " + timeOfDay)
		}
	}
	timestamp, err := v.config.Locale.ParseTime(fieldValue)
	if err != nil {
		return err
	}
	if v.config.Locale.Location != nil || v.config.DateLocation != nil && timestamp.Unix()%secondsPerDay == 0 {
		timestamp, err = v.moveDateToZone(rawRecord, field, fieldValue, timestamp)
		if err != nil {
			return err
		}
	}
	micros := timestamp.UnixMicro()
	if micros < minTimestampMicros || micros > v.maxTimestampMicros {
		return fmt.Errorf(
			"%s is read as %s, which is before 2015 or in the future",
			fieldValue.FormatForError(),
			timestamp.UTC().Format(time.DateOnly),
		)
	}
	v.record.SetInt(usage.Timestamp, micros)
	return nil
}

// moveDateToZone returns the start of the day in the configured time zone if the value is a date without a time.
// Otherwise it returns the parsed time unchanged.
func (v *Validator) moveDateToZone(
	rawRecord *RawRecord,
	field usage.Field,
	fieldValue value.Value,
	timestamp time.Time,
) (time.Time, error) {
	locale := v.config.Locale
	// The time cannot be midnight, even allowing for a daylight saving time shift.
	if hour := timestamp.Hour(); hour > 1 && hour < 23 {
		return timestamp, nil
	}
	form := value.GetDateForm(fieldValue)
	switch {
	case form == value.NotDate:
		return timestamp, nil
	case locale.Location != nil:
		return value.GetDayStart(timestamp, locale.Location), nil
	case rawRecord.DatesInUTC, rawRecord.sourceColumns[field] != nil && rawRecord.sourceColumns[field].isUTC:
		return timestamp, nil
	case form == value.SerialDate && locale.HasFractionalDays():
		// In a column of serial timestamps, an integer is the time 00:00.
		return timestamp, nil
	case form == value.SerialDate && !locale.IsInferenceFinished():
		return timestamp, value.AmbiguityError("may be a date or the time 00:00: give --time-zone")
	}
	return value.GetDayStart(timestamp, v.config.DateLocation), nil
}

// completeRecord sets the derived fields and checks that the required fields are present.
func (v *Validator) completeRecord(rawRecord *RawRecord) error {
	record := &v.record
	if !record.HasField(usage.Model) {
		return FieldError{
			Field:  "model",
			Reason: "is missing: name its column with --map model=COLUMN, or give --set model=NAME",
		}
	}
	v.classifyID(rawRecord)
	if err := v.completeTimestamps(); err != nil {
		return err
	}
	if rawRecord.Format != "" && !record.HasField(usage.Source) {
		record.SetText(usage.Source, rawRecord.Format)
	}
	if len(rawRecord.tags) > 0 {
		var err error
		v.tagsJSON, err = encodeTags(v.tagsJSON, rawRecord.tags)
		if err != nil {
			return FieldError{Field: "tags", Reason: err.Error()}
		}
		record.SetText(usage.Tags, value.ViewAsString(v.tagsJSON))
	}
	for _, part := range rawRecord.Parts {
		if len(part.Model) > maxTextBytes {
			return FieldError{Field: "model", Reason: errTooLong.Error()}
		}
		record.SetInt(usage.OtherPartsTokens, record.GetInt(usage.OtherPartsTokens)+part.Counts.GetTotalTokens())
	}
	switch requestCount := record.GetInt(usage.Requests); {
	case record.GetInt(usage.ResponsePart) > 0:
		record.SetInt(usage.Requests, 0)
	case requestCount == 0 && record.GetCounts().GetTotalTokens() == 0:
		return ErrNoUsage
	case requestCount == 0:
		return FieldError{
			Field:  "requests",
			Reason: "is 0 although the row has tokens: if its column does not count requests, give --map requests=",
		}
	case record.HasField(usage.SumPromptTokens):
	case requestCount > 1,
		rawRecord.HasField(usage.Requests) && !v.config.HasAggregateColumn && !record.HasField(usage.ID) && v.isOnHourBoundary():
		record.SetInt(usage.SumPromptTokens, 0)
	}
	if record.GetInt(usage.ResponsePart) == 0 {
		record.ClearField(usage.ResponsePart)
	}
	return nil
}

func (v *Validator) isOnHourBoundary() bool {
	timestamp := time.UnixMicro(v.record.GetInt(usage.Timestamp)).UTC()
	isWholeHour := func(timestamp time.Time) bool {
		return timestamp.Minute() == 0 && timestamp.Second() == 0 && timestamp.Nanosecond() == 0
	}
	zone := cmp.Or(v.config.Locale.Location, v.config.DateLocation)
	return isWholeHour(timestamp) || zone != nil && isWholeHour(timestamp.In(zone))
}

func (v *Validator) completeTimestamps() error {
	record := &v.record
	if !record.HasField(usage.Timestamp) {
		if v.config.ArrivalTime.IsZero() {
			return FieldError{
				Field:  "timestamp",
				Reason: "is missing: name its column with --map timestamp=COLUMN, or give --set timestamp=TIME",
			}
		}
		record.SetInt(usage.Timestamp, v.config.ArrivalTime.UnixMicro())
		record.SetInt(usage.TimeAssumed, 1)
		return nil
	}
	setElapsedMillis := func(field, endSlot usage.Field) {
		elapsedMicros := v.slotValues[endSlot] - record.GetInt(usage.Timestamp)
		if elapsedMicros > 0 && elapsedMicros < maxCount &&
			!record.HasField(field) {
			record.SetInt(field, (elapsedMicros+500)/1000)
		}
	}
	setElapsedMillis(usage.LatencyMillis, SlotEndTime)
	setElapsedMillis(usage.TTFTMillis, SlotFirstTokenTime)
	return nil
}

// BuildPartRecord returns the usage record for Parts[partIndex]. ValidateRecord must have accepted the raw record.
func (v *Validator) BuildPartRecord(rawRecord *RawRecord, partIndex int) *usage.Record {
	part := &v.partRecord
	*part = v.record
	for field := range usage.QuantityCount {
		part.SetInt(field, rawRecord.Parts[partIndex].Counts[field])
	}
	for _, field := range []usage.Field{
		usage.OtherPartsTokens,
		usage.LatencyMillis,
		usage.TTFTMillis,
		usage.ReviewMinutes,
	} {
		part.ClearField(field)
	}
	for field := range (costSlots & part.GetFields()).IterateFields() {
		part.SetDecimal(field, money.Zero) // The primary record carries the cost of the entire response.
	}
	if model := rawRecord.Parts[partIndex].Model; model != "" {
		part.SetText(usage.Model, model)
	}
	part.SetInt(usage.ResponsePart, int64(partIndex+1))
	return part
}
