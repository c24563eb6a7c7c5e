package trino

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"tokenmargin/ingest/value"
	"tokenmargin/internal/store/query"
	"tokenmargin/internal/usage"
	"tokenmargin/sql"
)

// requestsQuery holds the template parameters of sql/trino_requests.sql and sql/trino_calls.sql.
type requestsQuery struct {
	Table, Where, Timestamp string
	// ID is empty for a table without ids.
	ID      string
	Columns []requestColumn
	// Around filters on the window extended by one day on each side, because two records of one request can be on
	// opposite sides of a window boundary.
	Around, From, Until string
	// SQL predicates on a row.
	HasUsage, Valid, IsResponseID string

	Overlap                           OverlapPolicy
	ModelAffixPattern, ConflictPrefix string
	SameCallWindow                    string
	UniqueIDLength, MaxSharedRows     int
}

// requestColumn is a column of the requests relation.
type requestColumn struct {
	field      usage.Field
	Expression string
}

// Name returns the SQL column name.
func (c requestColumn) Name() string { return c.field.String() }

// IsCount reports whether the column holds integers.
func (c requestColumn) IsCount() bool { return c.field.GetKind() == usage.KindInt }

// IsCost reports whether the column holds decimal amounts.
func (c requestColumn) IsCost() bool { return c.field.GetKind() == usage.KindDecimal }

func getSQLType(field usage.Field) string {
	switch field.GetKind() {
	case usage.KindInt:
		return "bigint"
	case usage.KindDecimal:
		return "decimal(38, 18)"
	}
	return "varchar"
}

// RecordType returns the SQL row type of the array elements in sql/trino_calls.sql.
func (q requestsQuery) RecordType() string {
	fields := []string{"completeness_rank bigint", `"timestamp" timestamp(12) with time zone`, "family varchar",
		"prompt_size bigint", "token_count bigint", "standin_user_id varchar"}
	for _, column := range q.Columns {
		fields = append(fields, column.Name()+" "+getSQLType(column.field))
	}
	return "row(" + strings.Join(fields, ", ") + ")"
}

// comparedFields are referenced by sql/trino_calls.sql, so they are selected as NULL if the table lacks them.
const comparedFields usage.FieldSet = 1<<usage.CustomerID | 1<<usage.UserID | 1<<usage.BilledCost | 1<<usage.ResponsePart | 1<<usage.OtherPartsTokens

// buildRollupQuery returns the store's rollup query, applied to the table's requests.
func (s *SyncRequest) buildRollupQuery(binding *columnBinding, timeType string) (string, error) {
	dateZone := cmp.Or(s.Boundaries.TimeZone, "UTC")
	if binding.hasUTCDates {
		dateZone = "UTC"
	}
	timestamp, isComparable, err := buildTimestampExpression(binding.expressions[usage.Timestamp], timeType, dateZone)
	if err != nil {
		return "", err
	}
	filterExpression := timestamp
	if isComparable { // Filtering on the unconverted column lets Trino prune files and partitions.
		filterExpression = binding.expressions[usage.Timestamp]
	}
	const microsPerDay = int64(24 * time.Hour / time.Microsecond)
	requestsTemplate := requestsQuery{
		Table:     quoteIdentifier(s.Table),
		Where:     s.Where,
		Timestamp: timestamp,
		ID:        binding.expressions[usage.ID],
		Around: fmt.Sprintf(
			"%s >= %s and %[1]s < %[3]s",
			filterExpression,
			formatTimestamp(s.Window.From-microsPerDay),
			formatTimestamp(s.Window.Until+microsPerDay),
		),
		From:              formatTimestamp(s.Window.From),
		Until:             formatTimestamp(s.Window.Until),
		HasUsage:          buildHasUsageCondition(binding.expressions),
		IsResponseID:      buildResponseIDCondition(binding.columnByField[usage.ID]),
		Overlap:           s.Overlap,
		ModelAffixPattern: usage.ModelAffixPattern,
		ConflictPrefix:    conflictPrefix,
		SameCallWindow:    formatInterval(usage.SameCallWindow),
		UniqueIDLength:    usage.UniqueIDLength,
		MaxSharedRows:     maxSharedRows,
	}
	fields := s.buildFields(binding.expressions, buildOnTheHourCondition(timestamp, dateZone))
	var presentFields usage.FieldSet
	var conditions []string
	for _, field := range slices.Sorted(maps.Keys(fields)) {
		presentFields |= 1 << field
		if field < usage.QuantityCount || field.GetKind() == usage.KindDecimal {
			conditions = append(conditions, fmt.Sprintf("coalesce(%s, 0) >= 0", field))
		}
	}
	requestsTemplate.Valid = strings.Join(conditions, " and ")
	for field := range (presentFields | comparedFields).IterateFields() {
		expression := fmt.Sprintf("cast(%s as %s)", cmp.Or(fields[field], "null"), getSQLType(field))
		requestsTemplate.Columns = append(requestsTemplate.Columns, requestColumn{field: field, Expression: expression})
	}
	return query.BuildTrinoRollupQuery(
		sql.RenderQuery("trino_requests", requestsTemplate),
		presentFields,
		s.Boundaries,
	), nil
}

// buildFields returns the SQL expression of each field except ID and Timestamp.
func (s *SyncRequest) buildFields(expressions fieldExpressions, onTheHourCondition string) fieldExpressions {
	fields := s.buildCountExpressions(expressions)
	for field, source := range expressions {
		if field >= usage.QuantityCount && field < usage.FieldCount && field != usage.ID && field != usage.Timestamp {
			fields[field] = source
		}
	}
	if !expressions.hasAnyField(usage.Requests) {
		return fields
	}
	// An aggregate row has no single prompt size.
	aggregateCondition := fields[usage.Requests] + " > 1"
	if !expressions.hasAnyField(usage.SumPromptTokens) {
		aggregateCondition += fmt.Sprintf(
			" or %s is not null and (%s) is null and %s",
			expressions[usage.Requests],
			cmp.Or(expressions[usage.ID], "null"),
			onTheHourCondition,
		)
	}
	fields[usage.SumPromptTokens] = fmt.Sprintf(
		"coalesce(cast(%s as bigint), case when %s then 0 end)",
		cmp.Or(expressions[usage.SumPromptTokens], "null"),
		aggregateCondition,
	)
	return fields
}

// buildHasUsageCondition returns the SQL predicate that a row has a token count or a cost.
func buildHasUsageCondition(expressions fieldExpressions) string {
	var conditions []string
	for _, field := range slices.Sorted(maps.Keys(expressions)) {
		if field >= usage.FieldCount || field > usage.Requests && field < usage.CoreFieldCount ||
			field == usage.BilledCost ||
			field == usage.EstimatedCost {
			conditions = append(conditions, expressions[field]+" is not null")
		}
	}
	return "(" + strings.Join(conditions, " or ") + ")"
}

// buildResponseIDCondition returns the SQL predicate that a full-length id, read from idPath, is a response id.
func buildResponseIDCondition(idPath string) string {
	name := idPath[strings.LastIndex(idPath, ".")+1:]
	if value.IsSameName(name, "response_id") || value.IsSameName(name, "generation_id") {
		return "true"
	}
	var conditions []string
	for _, prefix := range usage.ResponseIDPrefixes {
		conditions = append(conditions, "starts_with(id, "+sql.QuoteString(prefix)+")")
	}
	return "(" + strings.Join(conditions, " or ") + ")"
}
