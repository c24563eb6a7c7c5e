package main

import (
	"fmt"
	"io"
	"net/url"
	"strconv"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/internal/usererror"
)

// defaultTableRowLimit is the row limit for table output when --limit is not set.
const defaultTableRowLimit = 50

type periodFlags struct {
	From string `help:"The first month, as 2026-03, or for usage and cache a day. The default is all data." placeholder:"MONTH"`
	To   string `help:"The last month or day, inclusive." placeholder:"MONTH"`
}

// Validate reports an invalid period as a usage error.
func (f *periodFlags) Validate() error {
	_, err := analytics.ParseFilter(f.buildPeriodQuery())
	return err
}

func (f *periodFlags) buildPeriodQuery() url.Values {
	return url.Values{"from": {f.From}, "to": {f.To}}
}

type rowFlags struct {
	outputFlags
	Format string `help:"table, json, csv or xlsx. The default is what --output ends in, or else table." enum:"table,json,csv,xlsx," default:"" placeholder:"FORMAT"`
	Sort   string `help:"A column to sort by; --sort=-cost sorts downwards." placeholder:"COLUMN"`
	Search string `help:"Keep the rows that hold this text." placeholder:"TEXT"`
	Limit  *uint  `help:"The most rows to print; 0 means all. The default is 50 in a table and all otherwise." placeholder:"N"`
	Offset uint   `help:"How many rows to skip." placeholder:"N"`
}

func (f *rowFlags) fetchRows(session *commandSession, method, path string, query url.Values, body io.Reader) error {
	f.Format = f.resolveFormat(f.Format, "json", "csv", "xlsx")
	query["format"] = []string{f.Format}
	query["sort"] = []string{f.Sort}
	query["search"] = []string{f.Search}
	query["offset"] = []string{fmt.Sprint(f.Offset)}
	if f.Limit != nil {
		query.Set("limit", fmt.Sprint(*f.Limit))
	} else if f.Format == "table" {
		query.Set("limit", strconv.Itoa(defaultTableRowLimit))
	}
	err := f.fetchToOutput(session, f.Format == "xlsx", method, path, query, body)
	// Only the report can validate the sort column.
	if usererror.IsUserError(err) && strings.HasPrefix(err.Error(), "cannot sort by") {
		return usageError{error: err}
	}
	return err
}

type scopeFlags struct {
	periodFlags
	Plan     string `help:"Only the days on this plan." placeholder:"PLAN"`
	Customer string `help:"Only this customer." placeholder:"ID"`
}

func (f *scopeFlags) buildScopeQuery() url.Values {
	query := f.buildPeriodQuery()
	query["plan"] = []string{f.Plan}
	query["customer"] = []string{f.Customer}
	return query
}
