package openapi

import (
	"reflect"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics/report"
	"tokenmargin/analytics/simulate"
	"tokenmargin/web/api"
)

// operation is a route's OpenAPI metadata, excluding its path and role.
type operation struct {
	id, summary    string
	parameters     []apiParameter
	body, response payload
	// status is the success status; 0 means 200. otherResponses holds the other responses whose body is not just an
	// ErrorResponse.
	status         int
	otherResponses map[int]payload
}

func newQueryParameter(name, description string, allowedValues ...string) apiParameter {
	return apiParameter{
		Name:        name,
		In:          "query",
		Description: description,
		Schema:      &schema{Type: "string", Enum: allowedValues},
	}
}

// newGroupByParameter returns the "by" parameter for groupings. A grouping that ends in a colon is a prefix.
func newGroupByParameter(groupings []string) apiParameter {
	parameter := newQueryParameter("by", "The grouping of the rows.")
	var prefixSchemas []*schema
	for _, grouping := range groupings {
		if strings.HasSuffix(grouping, ":") {
			parameter.Description += " " + grouping + "NAME goes by one of your own."
			prefixSchemas = append(prefixSchemas, &schema{Pattern: "^" + grouping + ".+"})
		} else {
			parameter.Schema.Enum = append(parameter.Schema.Enum, grouping)
		}
	}
	if prefixSchemas != nil {
		return parameter.withSchema(schema{
			Type:  "string",
			AnyOf: slices.Insert(prefixSchemas, 0, &schema{Enum: parameter.Schema.Enum}),
		})
	}
	return parameter
}

func (p apiParameter) withSchema(schema schema) apiParameter {
	p.Schema = &schema
	return p
}

func (p apiParameter) markRequired() apiParameter {
	p.IsRequired = true
	return p
}

var (
	integerSchema, numberSchema, booleanSchema = schema{
		Type: "integer",
	}, schema{
		Type: "number",
	}, schema{
		Type: "boolean",
	}
	stringListSchema = schema{Type: "array", Items: &schema{Type: "string"}}

	periodParameters = []apiParameter{
		newQueryParameter("from", "The first month, as 2026-03, or day."),
		newQueryParameter("to", "The last month or day, inclusive."),
	}
	rowParameters = []apiParameter{
		newQueryParameter("sort", "A row key, after a minus sign to sort downwards."),
		newQueryParameter("search", "Keeps the rows that hold this text."),
		newQueryParameter("limit", "The most rows; 0 means all.").withSchema(integerSchema),
		newQueryParameter("offset", "How many rows to skip.").withSchema(integerSchema),
		newQueryParameter("format", "The default is json.", "json", "csv", "xlsx", "table"),
	}
	reportParameters = slices.Concat(periodParameters, []apiParameter{
		newQueryParameter("plan", "Only the days on this plan."), newQueryParameter("customer", "Only this customer."),
	}, rowParameters)
	simulationParameters = append(
		slices.Clip(reportParameters),
		newQueryParameter("by", "Keeps only the customers who pay more or hit a limit.", simulate.OnlyAffected),
	)
	importParameters = []apiParameter{
		newQueryParameter("kind", "What the body holds, instead of detecting it."),
		newQueryParameter(
			"map",
			"FIELD=COLUMN: reads a field from a column or a dotted JSON path.",
		).withSchema(stringListSchema),
		newQueryParameter(
			"set",
			"FIELD=VALUE: gives a field to the records that lack it.",
		).withSchema(stringListSchema),
		newQueryParameter("customer_from", "What stands in for a missing customer_id.", "user", "team", "key"),
		newQueryParameter(
			"input_includes_cache",
			"Whether input_tokens holds the cache counts.",
		).withSchema(booleanSchema),
		newQueryParameter("date_order", "How to read 3/4/2026.", "dmy", "mdy"),
		newQueryParameter("decimal", "The decimal mark.", "point", "comma"),
		newQueryParameter("time_zone", "The zone of times that name none."),
		newQueryParameter(
			"overlap",
			"Answers an import's questions: which rows count where they differ from stored ones, or may repeat them.",
			"stored",
			"new",
			"both",
		),
		newQueryParameter("dry_run", "Counts, and stores nothing.").withSchema(booleanSchema),
	}
	liveParameters = append(slices.Clip(importParameters), apiParameter{
		Name: api.IdempotencyKeyHeader, In: "header", Schema: &schema{Type: "string"},
		Description: "The same for each attempt to send one batch, so that records without ids count once.",
	})
	nameParameter      = newQueryParameter("name", "The name of the key or user.").markRequired()
	monthParameter     = newQueryParameter("month", "The month, as 2026-03.").markRequired()
	ruleParameter      = newQueryParameter("id", "The rule's id.").markRequired()
	thresholdParameter = newQueryParameter(
		"threshold",
		"An amount, a share as 0.7 or 70%, a multiple or hours, by the rule's kind.",
	)
	destinationParameter = []apiParameter{newQueryParameter("name", "The destination's name.").markRequired()}

	reportMediaTypes = []string{
		"text/csv",
		"text/plain",
		"application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
	}
	simulationPayload = newJSONPayload[simulate.Result](reportMediaTypes...)
	userPayload       = payload{
		description:    "A password is taken only from the body.",
		typesMediaType: echo.MIMEApplicationForm,
		types: []reflect.Type{reflect.TypeFor[struct {
			Name     string `json:"name"`
			Role     string `json:"role,omitempty"`
			Password string `json:"password,omitempty"`
		}]()},
	}
)

func newRowsPayload[R any]() payload {
	return newJSONPayload[report.Report[struct{}, R]](reportMediaTypes...)
}

func newBinaryPayload(description string, mediaTypes ...string) payload {
	return payload{description: description, mediaTypes: mediaTypes}
}
