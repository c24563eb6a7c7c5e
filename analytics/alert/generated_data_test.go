package alert_test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"tokenmargin/analytics/alert"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/calendar"
	"tokenmargin/sample-data/generator"
)

var (
	companyCount  = flag.Uint64("companies", 2, "how many generated companies to watch")
	customerCount = flag.Int("customers", 150, "how many customers each has")
)

// The generated data has weekends, growth, heavy users and one real fault: a release that lowers the cache hit rate.
func TestGeneratedDataRaisesFewFalseAlerts(t *testing.T) {
	for seed := range *companyCount {
		t.Run(fmt.Sprint("seed ", seed+1), func(t *testing.T) {
			fixture := newAlertFixture(t)
			endMonth := calendar.NewDay(2025, time.December, 1).GetMonth()
			generator := generator.New(generator.Config{
				Seed:          seed + 1,
				CustomerCount: *customerCount,
				MonthCount:    4,
				EndMonth:      endMonth,
				OmitDetails:   true,
			})
			var usageLog strings.Builder
			fixture.requireNoError(generator.WriteUsage(&usageLog))
			fixture.importFiles(usageLog.String())
			state := &alert.State{}
			hasCacheDrop := false
			spikeDetailByTime := map[time.Time]string{}
			state.AddBuiltInRules()
			fixture.requireNoError(
				fixture.workspace.Ledger.ReadSnapshot(t.Context(), func(snapshot *ledger.Snapshot) error {
					for day, until := generator.GetPeriod(); day < until; day++ {
						state.IngestActivity.RequestCount = 0 // Simulate the arrival of the day's requests.
						state.EvaluateRules(snapshot, day.ToTime().Add(23*time.Hour))
						for _, incident := range state.OpenIncidents {
							switch {
							case incident.Kind == alert.CacheDrop && strings.HasPrefix(incident.Subject, "document-qa") && day > (endMonth-1).GetNthDay(9):
								hasCacheDrop = true
							case incident.Kind == alert.CostSpike:
								spikeDetailByTime[incident.OpenedAt] = incident.Detail
							default:
								t.Fatalf("%s: %s, %s: %s", day, incident.Kind, incident.Subject, incident.Detail)
							}
						}
					}
					return nil
				}),
			)
			// Allow one spike: a long agent task occasionally costs several times the baseline.
			t.Log(len(spikeDetailByTime), "days with a spike:", spikeDetailByTime)
			if len(spikeDetailByTime) > 1 {
				t.Error("more than one spike in four months")
			}
			if !hasCacheDrop ||
				slices.ContainsFunc(
					state.ResolvedIncidents,
					func(incident alert.Incident) bool { return incident.Kind == alert.CacheDrop },
				) {
				t.Errorf("the broken cache must open and stay open; these resolved: %+v", state.ResolvedIncidents)
			}
		})
	}
}
