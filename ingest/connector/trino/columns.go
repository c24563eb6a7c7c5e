package trino

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"tokenmargin/ingest/normalize"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/store/query"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
	"tokenmargin/sql"
)

// ColumnMapping overrides the name-based mapping of table columns to usage fields.
type ColumnMapping struct {
	// ColumnByField maps a field name to a column or a dotted path into one. An empty value omits the field.
	ColumnByField map[string]string
	// DefaultByField maps a field name to the value for rows that lack the field.
	DefaultByField     map[string]string
	InputIncludesCache *bool
}

// supportedFields are the fields that a sync can read from a table.
const supportedFields = query.RollupFields | 1<<usage.ID | 1<<usage.ResponsePart | 1<<usage.OtherPartsTokens | 1<<normalize.SlotInputTokens | 1<<normalize.SlotPromptTokens | 1<<normalize.SlotTotalCacheWriteTokens | 1<<normalize.SlotThinkingTokens | 1<<normalize.SlotDate | 1<<normalize.SlotOrganization

// fieldExpressions maps each field that a table provides to its SQL expression.
type fieldExpressions map[usage.Field]string

func quoteIdentifier(path string) string {
	parts := strings.Split(path, ".")
	for i, part := range parts {
		parts[i] = `"` + strings.ReplaceAll(strings.Trim(strings.TrimSpace(part), `"`), `"`, `""`) + `"`
	}
	return strings.Join(parts, ".")
}

// tableColumn is a column name and its Trino type name.
type tableColumn struct{ name, typeName string }

// columnBinding is the resolved mapping of a table's columns to usage fields.
type columnBinding struct {
	expressions fieldExpressions
	// columnByField holds the column or dotted path that each entry of expressions reads.
	columnByField map[usage.Field]string
	report        usage.ColumnReport
	// hasUTCDates is true if the table's date-only values are UTC days.
	hasUTCDates bool
}

// bindColumns maps columns to fields by name, as an import does, and then applies the overrides in m.
func (m *ColumnMapping) bindColumns(columns []tableColumn) (*columnBinding, error) {
	var userErrors usererror.List
	var columnNames []string
	for _, column := range columns {
		columnNames = append(columnNames, column.name)
	}
	binding := m.bindByName(columns)
	expressions := binding.expressions
	applyOverrides := func(flag string, overrides map[string]string, applyOverride func(usage.Field, string)) {
		for _, name := range slices.Sorted(maps.Keys(overrides)) {
			field, _, isKnown := normalize.LookUpField(name)
			if isKnown && supportedFields.HasField(field) && (field != normalize.SlotOrganization || flag == "--map") {
				applyOverride(field, overrides[name])
			} else {
				userErrors.AddErrorf("%s %s: daily aggregates have no such field", flag, name)
			}
		}
	}
	applyOverrides("--map", m.ColumnByField, func(field usage.Field, path string) {
		for conflictingField := range normalize.GetEquivalentFields(field).IterateFields() {
			binding.removeField(conflictingField)
		}
		if field == usage.CustomerID {
			binding.removeField(normalize.SlotOrganization)
		}
		if path == "" {
			return
		}
		if !slices.ContainsFunc(columnNames, func(name string) bool { return isPathRoot(name, path) }) {
			userErrors.AddErrorf("--map %s=%s: there is no such column", normalize.GetFieldName(field), path)
		}
		expressions[field] = quoteIdentifier(path)
		binding.columnByField[field] = path
	})
	if expressions[usage.Timestamp] == "" {
		expressions[usage.Timestamp] = expressions[normalize.SlotDate]
		binding.columnByField[usage.Timestamp] = binding.columnByField[normalize.SlotDate]
	}
	binding.removeField(normalize.SlotDate)
	binding.hasUTCDates = binding.hasUTCDates || normalize.IsUTCColumn(binding.columnByField[usage.Timestamp])
	for field, column := range expressions {
		if field >= usage.ID && field < usage.FieldCount || field == normalize.SlotOrganization {
			expressions[field] = fmt.Sprintf(
				"case when trim(cast(%s as varchar)) not in (%s) then trim(cast(%[1]s as varchar)) end",
				column,
				nullLiteralsSQL,
			)
		}
	}
	if organization := expressions[normalize.SlotOrganization]; organization != "" {
		expressions[usage.CustomerID] = fmt.Sprintf(
			"coalesce(%s, %s)",
			cmp.Or(expressions[usage.CustomerID], "null"),
			organization,
		)
		delete(expressions, normalize.SlotOrganization)
	}
	applyOverrides("--set", m.DefaultByField, func(field usage.Field, value string) {
		if overrides := expressions[field]; overrides == "" {
			expressions[field] = sql.QuoteString(value)
		} else if field >= usage.ID && field < usage.FieldCount {
			expressions[field] = fmt.Sprintf("coalesce(%s, %s)", overrides, sql.QuoteString(value))
		}
	})
	binding.buildColumnReport(columnNames)
	userErrors = append(userErrors, m.validateRequiredFields(expressions)...)
	if len(userErrors) > 0 {
		userErrors.AddErrorf("the table's columns are: %s", strings.Join(columnNames, ", "))
	}
	return binding, userErrors.ToError()
}

func (m *ColumnMapping) bindByName(columns []tableColumn) *columnBinding {
	binding := &columnBinding{expressions: fieldExpressions{}, columnByField: map[usage.Field]string{}}
	rankByField := map[usage.Field]int{}
	for _, column := range columns {
		field, rank, isKnown := normalize.LookUpField(column.name)
		isMapped := slices.ContainsFunc(slices.Collect(maps.Values(m.ColumnByField)), func(path string) bool {
			return value.IsSameName(path, column.name)
		})
		if !isKnown || !supportedFields.HasField(field) || isMapped ||
			binding.expressions[field] != "" && rankByField[field] <= rank {
			continue
		}
		expression := `"` + strings.ReplaceAll(column.name, `"`, `""`) + `"`
		if normalize.IsAmbiguousColumn(column.name) {
			switch getBaseType(column.typeName) {
			case "array", "map", "row", "json", "boolean", "varbinary":
				continue
			case "varchar":
				if field == usage.Requests {
					expression = "try_cast(" + expression + " as bigint)"
				}
			}
		}
		binding.expressions[field] = expression
		binding.columnByField[field] = column.name
		rankByField[field] = rank
	}
	if slices.ContainsFunc(columns, func(column tableColumn) bool {
		return normalize.IsProviderExportColumn(column.name)
	}) {
		binding.removeField(normalize.SlotOrganization)
		binding.hasUTCDates = true
	}
	return binding
}

func (b *columnBinding) removeField(field usage.Field) {
	delete(b.expressions, field)
	delete(b.columnByField, field)
}

// isPathRoot reports whether the column name is the first element of the dotted path.
func isPathRoot(name, path string) bool {
	rootColumn, _, _ := strings.Cut(path, ".")
	return strings.EqualFold(name, rootColumn) || name == path
}

// buildColumnReport sets b.report, without record counts.
func (b *columnBinding) buildColumnReport(columnNames []string) {
	var customer usage.CustomerSource
	for _, field := range []usage.Field{usage.UserID, usage.CustomerID} {
		if b.expressions[field] != "" {
			customer = usage.CustomerSource{Field: field.String(), Column: b.columnByField[field]}
		}
	}
	if organization := b.columnByField[normalize.SlotOrganization]; organization != "" && customer.Column != "" {
		customer.Column += ", else " + organization
	} else if organization != "" {
		customer.Column = organization
	}
	customer.IsConstant = customer.Field != "" && customer.Column == ""
	b.report.CustomerSources = []usage.CustomerSource{customer}
	paths := slices.Collect(maps.Values(b.columnByField))
	for _, name := range columnNames {
		if !slices.ContainsFunc(paths, func(path string) bool { return isPathRoot(name, path) }) {
			b.report.UnreadColumns = append(b.report.UnreadColumns, name)
		}
	}
}

var nullLiteralsSQL = func() string {
	var quotedLiterals []string
	for _, literal := range value.NullLiterals {
		quotedLiterals = append(quotedLiterals, sql.QuoteString(literal))
	}
	return strings.Join(quotedLiterals, ", ")
}()

func (expressions fieldExpressions) hasAnyField(fields ...usage.Field) bool {
	return slices.ContainsFunc(fields, func(field usage.Field) bool { return expressions[field] != "" })
}

func (m *ColumnMapping) validateRequiredFields(expressions fieldExpressions) (userErrors usererror.List) {
	for _, fields := range [][]usage.Field{
		{usage.Timestamp}, {usage.Model}, {
			normalize.SlotInputTokens,
			normalize.SlotPromptTokens,
			usage.UncachedInputTokens,
		}, {usage.OutputTokens},
	} {
		if !expressions.hasAnyField(fields...) {
			userErrors.AddErrorf(
				"no column gives %s: try --map %[1]s=COLUMN, or --set %[1]s=VALUE if all rows share one",
				normalize.GetFieldName(fields[0]),
			)
		}
	}
	hasCacheCounts := expressions.hasAnyField(
		usage.CacheReadTokens,
		usage.CacheWriteTokens,
		usage.CacheWriteLongTokens,
		normalize.SlotTotalCacheWriteTokens,
	)
	if hasCacheCounts && m.InputIncludesCache == nil && expressions.hasAnyField(normalize.SlotInputTokens) &&
		!expressions.hasAnyField(normalize.SlotPromptTokens, usage.UncachedInputTokens) {
		userErrors.AddErrorf(
			"input_tokens may or may not include the cached tokens beside it (it does at OpenAI and Google, and does not at Anthropic): " +
				"give --input-includes-cache=true or --input-includes-cache=false",
		)
	}
	return userErrors
}

func (expressions fieldExpressions) buildCountExpression(field usage.Field) string {
	if expressions[field] == "" {
		return "0"
	}
	return fmt.Sprintf("coalesce(cast(%s as bigint), 0)", expressions[field])
}

// buildCountExpressions returns the SQL expressions for the disjoint counts and their subtotals.
func (m *ColumnMapping) buildCountExpressions(expressions fieldExpressions) fieldExpressions {
	countExpressions := fieldExpressions{}
	for field := range usage.QuantityCount {
		if field < usage.CoreFieldCount || expressions[field] != "" {
			countExpressions[field] = expressions.buildCountExpression(field)
		}
	}
	countExpressions[usage.Requests] = "1"
	if expressions[usage.Requests] != "" {
		countExpressions[usage.Requests] = fmt.Sprintf("coalesce(cast(%s as bigint), 1)", expressions[usage.Requests])
	}
	if expressions.hasAnyField(normalize.SlotTotalCacheWriteTokens) {
		countExpressions[usage.CacheWriteTokens] = fmt.Sprintf(
			"(%s - %s)",
			expressions.buildCountExpression(normalize.SlotTotalCacheWriteTokens),
			countExpressions[usage.CacheWriteLongTokens],
		)
	}
	if expressions.hasAnyField(normalize.SlotThinkingTokens) {
		countExpressions[usage.OutputTokens] = countExpressions[usage.OutputTokens] + " + " + expressions.buildCountExpression(
			normalize.SlotThinkingTokens,
		)
		countExpressions[usage.ReasoningTokens] = expressions.buildCountExpression(normalize.SlotThinkingTokens)
	}
	if !expressions.hasAnyField(usage.UncachedInputTokens) {
		inputField := normalize.SlotInputTokens
		includesCache := false
		if expressions.hasAnyField(normalize.SlotPromptTokens) {
			inputField = normalize.SlotPromptTokens
			includesCache = true
		}
		countExpressions[usage.UncachedInputTokens] = expressions.buildCountExpression(inputField)
		if *cmp.Or(m.InputIncludesCache, &includesCache) {
			countExpressions[usage.UncachedInputTokens] = strings.Join([]string{
				expressions.buildCountExpression(inputField),
				countExpressions[usage.CacheReadTokens],
				countExpressions[usage.CacheWriteTokens],
				countExpressions[usage.CacheWriteLongTokens],
			}, " - ")
		}
	}
	return countExpressions
}
