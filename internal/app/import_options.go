package app

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"tokenmargin/ingest"
	"tokenmargin/internal/store"
	"tokenmargin/internal/store/resolve"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// ImportOptions configures how an input is parsed and stored.
type ImportOptions struct {
	ingest.Options
	Keep   resolve.OverlapPolicy
	DryRun bool
	// ShouldBatchFiles stores the small usage files of an archive as one import.
	ShouldBatchFiles bool
	// Live describes the sender of a live batch.
	Live store.LiveOptions
	// Actor is the user or API key that performs the import.
	Actor string

	resync      *store.ResyncOptions
	fileDigests map[string]string
}

// customerFieldByOption maps each value of the customer_from option to its field.
var customerFieldByOption = map[string]usage.Field{"user": usage.UserID, "team": usage.TeamID, "key": usage.APIKeyID}

// ParseImportOptions parses the query parameters shared by the upload page, the API and the CLI.
func ParseImportOptions(query url.Values) (importOptions ImportOptions, err error) {
	var userErrors usererror.List
	parseEnum := func(name string, allowedValues ...string) string {
		value := query.Get(name)
		if value != "" && !slices.Contains(allowedValues, value) {
			userErrors.AddErrorf("%s is %q; use %s", name, value, strings.Join(allowedValues, " or "))
		}
		return value
	}
	parseFieldPairs := func(name string) map[string]string {
		var valueByField map[string]string
		for _, pair := range query[name] {
			field, value, ok := strings.Cut(pair, "=")
			if !ok || field == "" {
				userErrors.AddErrorf(
					"%s is %q; write it as field=value, such as output_tokens=GeneratedTokens",
					name,
					pair,
				)
			}
			if valueByField == nil {
				valueByField = map[string]string{}
			}
			valueByField[strings.TrimSpace(field)] = value
		}
		return valueByField
	}
	importOptions.Kind, err = ingest.ParseKind(query.Get("kind"))
	userErrors.AddError(err)
	importOptions.ColumnByField = parseFieldPairs("map")
	importOptions.DefaultByField = parseFieldPairs("set")
	importOptions.DateOrder = parseEnum("date_order", "dmy", "mdy")
	importOptions.DecimalMark = parseEnum("decimal", "point", "comma")
	importOptions.Keep = resolve.OverlapPolicy(
		parseEnum("overlap", string(resolve.KeepStored), string(resolve.KeepNew), string(resolve.KeepBoth)),
	)
	// Within a file, KeepStored selects the earlier row and KeepNew the later row.
	importOptions.PreserveOrder = importOptions.Keep == resolve.KeepStored || importOptions.Keep == resolve.KeepNew
	importOptions.CustomerFrom = customerFieldByOption[parseEnum("customer_from", "user", "team", "key")]
	importOptions.DryRun = parseEnum("dry_run", "true", "false") == "true"
	importOptions.InDirectory = parseEnum("in_folder", "true", "false") == "true"
	importOptions.ShouldBatchFiles = parseEnum("together", "true", "false") == "true"
	if includesCache, err := strconv.ParseBool(parseEnum("input_includes_cache", "true", "false")); err == nil {
		importOptions.InputIncludesCache = &includesCache
	}
	if name := query.Get("time_zone"); name != "" {
		importOptions.Location, err = LoadZone(name)
		userErrors.AddError(err)
	}
	if len(userErrors) == 0 {
		userErrors.AddError(importOptions.Validate())
	}
	return importOptions, userErrors.ToError()
}
