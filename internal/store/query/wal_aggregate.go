package query

import (
	"slices"
	"time"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

// WAL records and retracted records are not aggregated in SQL, because a query takes milliseconds even for few rows.
// Each is passed to the consumer as its own bucket. A test checks that the boundaries match sql/rollup.sql.

// AggregateWALRecords passes one bucket per encoded record to consumer, with its amounts multiplied by sign.
func AggregateWALRecords(
	records [][]byte,
	boundaries snapshot.RollupBoundaries,
	consumer BucketConsumer,
	sign int64,
) error {
	zone, err := boundaries.GetLocation()
	if err != nil {
		return err
	}
	var record usage.Record
	var bucket Bucket
	symbols := consumer.GetSymbols()
	for _, encodedRecord := range records {
		usage.CurrentLayout.DecodeRecord(encodedRecord, &record)
		bucket = Bucket{
			BilledCost:    record.GetDecimal(usage.BilledCost).MulInt(sign),
			EstimatedCost: record.GetDecimal(usage.EstimatedCost).MulInt(sign),
			Retracted:     sign < 0,
		}
		bucket.Dimensions.HasBilledCost = record.HasField(usage.BilledCost)
		bucket.Dimensions.HasEstimatedCost = record.HasField(usage.EstimatedCost)
		for f, n := range record.GetCounts() {
			bucket.Counts[f] = sign * n
		}
		dimensionFields := record.GetFields() & usage.DimensionFields
		if !record.HasField(usage.CustomerID) {
			dimensionFields |= usage.FallbackIDFields
		}
		for field := range dimensionFields.IterateFields() {
			*symbolAccessorByField[field](&bucket) = symbols.InternText(record.GetText(field))
		}
		bucket.Micros = record.GetInt(usage.Timestamp)
		bucket.IsAggregate = record.HasField(usage.SumPromptTokens)
		bucket.ConversationID = record.GetText(usage.ConversationID)
		if record.GetInt(usage.TaskPassed) != 0 {
			bucket.PassedTaskID = record.GetText(usage.TaskID)
		}
		bucket.Day = assignRateBand(&boundaries,
			&bucket.Dimensions,
			bucket.Micros,
			record.GetPromptSize(),
			boundaries.HasTimedRate(record.GetText(usage.Model)),
			zone,
		)
		consumer.AddBucket(&bucket)
	}
	return nil
}

// assignRateBand sets the rate band in dimensions, and returns the day of timestampMicros in zone.
func assignRateBand(rollupBoundaries *snapshot.RollupBoundaries,
	dimensions *DimensionKey,
	timestampMicros, promptSize int64,
	hasTimedRate bool,
	zone *time.Location,
) calendar.Day {
	day := calendar.Day(timestampMicros / usage.MicrosPerDay)
	if zone != time.UTC {
		localDay := calendar.GetDay(time.UnixMicro(timestampMicros).In(zone))
		dimensions.DayShift = int8(day - localDay)
		day = localDay
	}
	if sizeIndex, _ := slices.BinarySearch(rollupBoundaries.PromptSizes, promptSize); sizeIndex > 0 {
		dimensions.PromptSize = int32(min(rollupBoundaries.PromptSizes[sizeIndex-1]+1, 1<<31-1))
	}
	if !hasTimedRate {
		return day
	}
	minuteOfDay := int(timestampMicros % usage.MicrosPerDay / usage.MicrosPerMinute)
	if minuteIndex, _ := slices.BinarySearch(rollupBoundaries.Minutes, minuteOfDay+1); minuteIndex > 0 {
		dimensions.Minute = int16(rollupBoundaries.Minutes[minuteIndex-1])
	}
	return day
}
