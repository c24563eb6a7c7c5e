package trino

import (
	"fmt"
	"strings"
	"time"

	"tokenmargin/internal/usererror"
	"tokenmargin/sql"
)

// formatTimestamp returns timestampMicros as a Trino timestamp literal.
func formatTimestamp(timestampMicros int64) string {
	return "timestamp " + sql.QuoteString(time.UnixMicro(timestampMicros).UTC().Format("2006-01-02 15:04:05")+" UTC")
}

// formatInterval returns a duration, truncated to seconds, as a Trino interval literal.
func formatInterval(duration time.Duration) string {
	return fmt.Sprintf("interval '%d' second", duration/time.Second)
}

// getBaseType returns typeName in lower case, without type parameters.
func getBaseType(typeName string) string {
	base, _, _ := strings.Cut(strings.ToLower(typeName), "(")
	return base
}

// buildTimestampExpression returns the SQL that converts column to a timestamp. A date-only value is midnight in
// dateZone, and a timestamp without a zone is in the session zone, UTC. isComparable is true if the unconverted column
// is within one day of the result.
func buildTimestampExpression(column, typeName, dateZone string) (expression string, isComparable bool, err error) {
	buildStartOfDay := func(date string) string {
		return fmt.Sprintf("with_timezone(cast(%s as timestamp(9)), %s)", date, sql.QuoteString(dateZone))
	}
	switch getBaseType(typeName) {
	case "timestamp", "timestamp with time zone":
		return fmt.Sprintf("cast(%s as timestamp(12) with time zone)", column), true, nil
	case "date":
		return buildStartOfDay(column), true, nil
	case "varchar":
		return fmt.Sprintf(`case when regexp_like(%[1]s, '^\d{4}-?\d\d-?\d\d$') then %[2]s `+
			"else coalesce(try(from_iso8601_timestamp_nanos(%[1]s)), cast(%[1]s as timestamp(9) with time zone)) end",
			column, buildStartOfDay(buildCompactDate("replace("+column+", '-')"))), false, nil
	case "bigint", "integer": // A date such as 20260304, or Unix time whose unit is inferred from its magnitude.
		return fmt.Sprintf(
			"case when %[1]s between 19000101 and 21991231 then %[2]s else from_unixtime_nanos(cast(%[1]s as bigint) * "+
				"case when %[1]s < 1e11 then 1000000000 when %[1]s < 1e14 then 1000000 when %[1]s < 1e17 then 1000 else 1 end) end",
			column,
			buildStartOfDay(buildCompactDate("cast("+column+" as varchar)")),
		), false, nil
	}
	return "", false, usererror.Newf(
		"the timestamp column has the type %s; use --map timestamp=COLUMN with a timestamp, a date, ISO 8601 text or an integer Unix time",
		typeName,
	)
}

func buildCompactDate(text string) string { return "date_parse(" + text + ", '%Y%m%d')" }

// buildOnTheHourCondition returns the SQL predicate that timestamp is on the hour in UTC or in zone.
func buildOnTheHourCondition(timestamp, zone string) string {
	const condition = "date_trunc('hour', at_timezone(%[1]s, %[2]s)) = %[1]s"
	return "(" + fmt.Sprintf(condition, timestamp, "'UTC'") + " or " + fmt.Sprintf(
		condition,
		timestamp,
		sql.QuoteString(zone),
	) + ")"
}
