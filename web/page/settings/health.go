package settings

import (
	"slices"

	"github.com/a-h/templ"

	"tokenmargin/analytics/cost"
	"tokenmargin/analytics/registry"
	"tokenmargin/internal/store"
	"tokenmargin/web/page"
)

// maxHealthRows is the number of rows shown per check. The download contains all rows.
const maxHealthRows = 20

func buildHealthPage(context *page.Context) (templ.Component, error) {
	result, err := context.RunReport[*cost.HealthReport](registry.Health, context.WithGrouping(""))
	if err != nil {
		return nil, err
	}
	overlaps, err := context.Store.ListSourceOverlaps(context.Ctx)
	overlaps = slices.DeleteFunc(
		overlaps,
		func(overlap store.SourceOverlap) bool { return !cost.ShouldShowOverlap(&overlap) },
	)
	return healthView(context.SetTitle("Data health", ""), result, overlaps), err
}

func filterRowsByCheck(result *cost.HealthReport, check string) []cost.HealthRow {
	return slices.DeleteFunc(slices.Clone(result.Rows), func(row cost.HealthRow) bool { return row.Check != check })
}
