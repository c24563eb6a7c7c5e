package query

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
	"tokenmargin/sql"
)

// RollupFields are the fields that a rollup reads.
const RollupFields = usage.DimensionFields | usage.FallbackIDFields | usage.QuantityFields | usage.CostFields |
	1<<usage.Timestamp | 1<<usage.SumPromptTokens

// rollupQuery holds the template parameters of sql/rollup.sql.
type rollupQuery struct {
	Dialect sqlDialect
	// RemoteRequests, if set, is the SQL that defines the requests relation on a remote engine.
	RemoteRequests                             string
	Requests                                   RequestRelation
	columns                                    usage.FieldSet
	Dimensions, FallbackIDs, Costs, Quantities []usage.Field
	TimeZone, TimedPattern                     string
	Minutes                                    []int
	PromptSizes                                []promptSizeBand
	LastBandMinTokens                          int64
	// TagPointer, if set, is the JSON Pointer of a tag to use as an additional dimension.
	TagPointer string
}

// promptSizeBand is an inclusive range of prompt sizes that have the same rate.
type promptSizeBand struct{ MinTokens, MaxTokens int64 }

// sqlDialect holds the engine-specific SQL fragments of the rollup. LocalTime is a format string that takes a time zone.
type sqlDialect struct{ Micros, IntegerDivision, LocalTime, RegexpMatch string }

var (
	duckDBDialect = sqlDialect{
		Micros:          `epoch_us("timestamp")`,
		IntegerDivision: "//",
		LocalTime:       `timezone(%s, "timestamp")`,
		RegexpMatch:     "regexp_matches",
	}
	trinoDialect = sqlDialect{
		Micros:          `date_diff('millisecond', timestamp '1970-01-01 00:00:00 UTC', "timestamp") * 1000`,
		IntegerDivision: "/",
		LocalTime:       `at_timezone("timestamp", %s)`,
		RegexpMatch:     "regexp_like",
	}
)

// BuildTrinoRollupQuery returns the Trino rollup query over the relation that requestsSQL defines. Each row includes
// its earliest timestamp in the column micros.
func BuildTrinoRollupQuery(requestsSQL string, columns usage.FieldSet, boundaries snapshot.RollupBoundaries) string {
	query := newRollupQuery(RequestRelation{}, columns, boundaries)
	query.Dialect = trinoDialect
	query.RemoteRequests = requestsSQL
	return sql.RenderQuery("rollup", query)
}

// FormatGroupPositions returns the column positions for the GROUP BY clause.
func (q rollupQuery) FormatGroupPositions() string {
	columnCount := 1 + len(q.Dimensions) + len(q.FallbackIDs) + len(q.Costs)
	for _, isPresent := range []bool{q.TimeZone != "", len(q.Minutes) > 0, len(q.PromptSizes) > 0, q.TagPointer != ""} {
		if isPresent {
			columnCount++
		}
	}
	positions := make([]string, columnCount)
	for i := range positions {
		positions[i] = strconv.Itoa(i + 1)
	}
	return strings.Join(positions, ", ")
}

// HasColumn reports whether the requests have a column.
func (q rollupQuery) HasColumn(name string) bool {
	field, _ := usage.FindFieldByName(name)
	return q.columns.HasField(field)
}

func buildRollupSQL(requests RequestRelation, columns usage.FieldSet, boundaries snapshot.RollupBoundaries) string {
	return sql.RenderQuery("rollup", newRollupQuery(requests, columns, boundaries))
}

func newRollupQuery(
	requests RequestRelation,
	columns usage.FieldSet,
	boundaries snapshot.RollupBoundaries,
) rollupQuery {
	selectFields := func(set usage.FieldSet) []usage.Field { return slices.Collect((columns & set).IterateFields()) }
	query := rollupQuery{
		Dialect: duckDBDialect, Requests: requests, columns: columns, TimeZone: boundaries.TimeZone,
		Dimensions:  selectFields(usage.DimensionFields),
		FallbackIDs: selectFields(usage.FallbackIDFields),
		Costs:       selectFields(usage.CostFields),
		Quantities:  selectFields(usage.QuantityFields),
	}
	for _, maxPromptSize := range boundaries.PromptSizes {
		query.PromptSizes = append(query.PromptSizes, promptSizeBand{
			MinTokens: query.LastBandMinTokens,
			MaxTokens: maxPromptSize,
		})
		query.LastBandMinTokens = maxPromptSize + 1
	}
	if len(boundaries.TimedModelNames) > 0 {
		var names []string
		for _, name := range boundaries.TimedModelNames {
			names = append(names, regexp.QuoteMeta(name))
		}
		query.TimedPattern = strings.Join(names, "|")
		query.Minutes = slices.Clone(boundaries.Minutes)
		slices.Reverse(query.Minutes)
	}
	return query
}
