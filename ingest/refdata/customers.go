package refdata

import (
	"slices"
	"strings"

	"tokenmargin/ingest/schema"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
)

var customerSchema = schema.Table{Kind: "customers", Fields: []string{
	"customer_id customer",
	"name customer_name display_name company",
	"alias log_customer_id logged_customer_id",
	"user_id user",
	"team_id team",
	"api_key_id api_key_name key_id",
}}

var linkColumns = []struct {
	column string
	field  usage.Field
}{
	{column: "alias", field: usage.CustomerID},
	{column: "user_id", field: usage.UserID},
	{column: "team_id", field: usage.TeamID},
	{column: "api_key_id", field: usage.APIKeyID},
}

// HasCustomerColumns reports whether names are the columns of a customers table.
func HasCustomerColumns(names schema.ColumnNames) bool {
	isTokenColumn := func(name string) bool { return strings.Contains(value.NormalizeName(name), "token") }
	if names.HasAny("timestamp", "date", "type") || slices.ContainsFunc(names, isTokenColumn) {
		return false
	}
	hasField := func(field string) bool { return customerSchema.HasFields(names, field) }
	return hasField("customer_id") &&
		slices.ContainsFunc([]string{"name", "user_id", "team_id", "api_key_id", "alias"}, hasField)
}

// ReadCustomers parses a table that maps the IDs in usage logs to paying customers and their names.
func ReadCustomers(source *schema.Source) ([]usage.CustomerLink, error) {
	type linkOwner struct {
		customer string
		line     int64
	}
	var links []usage.CustomerLink
	err := source.ReadRows(&customerSchema, []string{"customer_id"}, func() func(*schema.Row) {
		links = links[:0]
		ownerByLink := map[usage.CustomerLink]linkOwner{}
		return func(row *schema.Row) {
			row.RequireFields("customer_id")
			customer := row.GetText("customer_id")
			name := row.GetText("name")
			hasLink := false
			for _, linkColumn := range linkColumns {
				linkKey := usage.CustomerLink{Field: linkColumn.field, Value: row.GetText(linkColumn.column)}
				if linkKey.Value == "" {
					continue
				}
				if existingOwner, ok := ownerByLink[linkKey]; ok && existingOwner.customer != customer {
					row.AddErrorf(
						"%s %s already belongs to %s, on line %d: remove one of the rows",
						linkColumn.column,
						linkKey.Value,
						existingOwner.customer,
						existingOwner.line,
					)
				}
				ownerByLink[linkKey] = linkOwner{customer: customer, line: row.Line}
				hasLink = true
				links = append(links, usage.CustomerLink{
					Field:    linkColumn.field,
					Value:    linkKey.Value,
					Customer: customer,
					Name:     name,
				})
			}
			if !hasLink {
				links = append(links, usage.CustomerLink{Field: usage.CustomerID, Customer: customer, Name: name})
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return links, nil
}
