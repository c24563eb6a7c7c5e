package main

import (
	"fmt"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"

	"tokenmargin/analytics/registry"
	"tokenmargin/internal/apiclient"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usererror"
)

type reportCommand struct {
	Name string `arg:"" enum:"${reports}" help:"One of: ${reports}. With a name, --help adds that report's own flags."`
	scopeFlags
	By       string `help:"The grouping. For usage and cache: model, customer, feature, tier, day, month, provider, plan, source or tag:NAME. A wrong one lists a report's own." placeholder:"GROUPING"`
	Restated bool   `help:"Show closed months as today's data and prices have them."`
	rowFlags
	// Plugins holds the struct that buildReportOptionFlags returns.
	kong.Plugins
}

// buildReportOptionFlags returns a struct with one flag per report-specific option. Help shows only the flags of the
// report named in args.
func buildReportOptionFlags(args []string) any {
	entries := registry.ListEntries()
	var selectedEntry *registry.Entry
	for _, arg := range args {
		if entry, err := registry.FindEntry(arg); err == nil {
			selectedEntry = entry
			// If reports share an option, use the selected report's help text.
			entries = slices.Insert(entries, 0, entry)
			break
		}
	}
	var fields []reflect.StructField
	seenOptions := map[string]bool{}
	for _, entry := range entries {
		for _, reportOption := range entry.Options {
			if seenOptions[reportOption.Name] {
				continue
			}
			seenOptions[reportOption.Name] = true
			tag := fmt.Sprintf(
				`name:%q option:%q help:%q placeholder:"VALUE" group:%q`,
				strings.ReplaceAll(reportOption.Name, "_", "-"),
				reportOption.Name,
				reportOption.Help,
				"For "+entry.Name+":",
			)
			if entry != selectedEntry {
				tag += ` hidden:""`
			}
			fields = append(fields, reflect.StructField{
				Name: fmt.Sprint("Option", len(fields)),
				Type: reflect.TypeFor[string](),
				Tag:  reflect.StructTag(tag),
			})
		}
	}
	return reflect.New(reflect.StructOf(fields)).Interface()
}

func (cmd *reportCommand) Run(session *commandSession) error {
	entry, err := registry.FindEntry(cmd.Name)
	if err != nil {
		return usageError{error: err}
	}
	query := cmd.buildScopeQuery()
	query["by"] = []string{cmd.By}
	query["restated"] = []string{strconv.FormatBool(cmd.Restated)}
	for field, value := range reflect.ValueOf(cmd.Plugins[0]).Elem().Fields() {
		if name := field.Tag.Get("option"); value.String() != "" {
			if !slices.ContainsFunc(entry.Options, func(option registry.Option) bool { return option.Name == name }) {
				return usageError{
					error: usererror.Newf("the %s report takes no --%s; leave it out", cmd.Name, field.Tag.Get("name")),
				}
			}
			query.Set(name, value.String())
		}
	}
	if err := entry.ValidateQuery(query); err != nil {
		return usageError{error: err}
	}
	// The calculator needs no data and must not create the data directory.
	if entry == registry.Calculator && !store.IsDataDirectory(session.dataDirectory) {
		directory, err := os.MkdirTemp("", "tokenmargin-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(directory)
		session.dataDirectory = directory
		if err := session.withClient(mayCreate, func(*apiclient.Client) error { return nil }); err != nil {
			return err
		}
	}
	return cmd.fetchRows(session, http.MethodGet, "/api/v1/reports/"+cmd.Name, query, nil)
}
