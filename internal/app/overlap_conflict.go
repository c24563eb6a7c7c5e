package app

import (
	"errors"
	"time"

	"tokenmargin/analytics/cost"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/store/resolve"
	"tokenmargin/internal/usage"
)

// OverlapConflict is one reason why an import requires the overlap option.
type OverlapConflict struct {
	Kind     resolve.OverlapConflictKind `json:"kind"`
	RowCount int64                       `json:"rows"`
	// Fields lists the fields that differ, if any.
	Fields  []string `json:"fields,omitempty"`
	Message string   `json:"text"`
	// Examples holds the first conflicting pairs, each as the stored row followed by the new row.
	Examples []ConflictExampleRow `json:"examples"`
}

// ConflictExampleRow is one row of a conflicting pair.
type ConflictExampleRow struct {
	// Side is the value of the overlap option that keeps this row.
	Side         resolve.OverlapPolicy `json:"side" label:"Row"`
	Timestamp    string                `json:"timestamp" label:"Time (UTC)"`
	Customer     string                `json:"customer_id" label:"Customer"`
	Model        string                `json:"model"`
	Requests     int64                 `json:"requests"`
	PromptTokens int64                 `json:"prompt_tokens" label:"Prompt"`
	CachedTokens int64                 `json:"cache_read_tokens" label:"Cached"`
	OutputTokens int64                 `json:"output_tokens" label:"Output"`
	Cost         money.Optional        `json:"cost"`
	ID           string                `json:"id" label:"Id"`
}

// getOverlapConflicts returns the overlap conflicts in err, or nil if it has none.
func getOverlapConflicts(err error, priceCatalog *catalog.Catalog) (conflicts []OverlapConflict) {
	conflictErr, hasConflicts := errors.AsType[*resolve.OverlapConflictError](err)
	if !hasConflicts {
		return nil
	}
	for _, storeConflict := range conflictErr.Conflicts {
		conflict := OverlapConflict{
			Kind:     storeConflict.Kind,
			RowCount: storeConflict.RowCount,
			Fields:   storeConflict.Fields,
			Message:  storeConflict.Message,
		}
		for _, pair := range storeConflict.Examples {
			conflict.Examples = append(
				conflict.Examples,
				newExampleRow(resolve.KeepStored, &pair[0], priceCatalog),
				newExampleRow(resolve.KeepNew, &pair[1], priceCatalog),
			)
		}
		conflicts = append(conflicts, conflict)
	}
	return conflicts
}

func newExampleRow(side resolve.OverlapPolicy, record *usage.Record, priceCatalog *catalog.Catalog) ConflictExampleRow {
	request := cost.NewRequestRow(record, priceCatalog)
	return ConflictExampleRow{
		Side:         side,
		Timestamp:    time.UnixMicro(record.GetInt(usage.Timestamp)).UTC().Format(time.DateTime + ".999"),
		Customer:     request.Customer,
		Model:        request.Model,
		Requests:     record.GetInt(usage.Requests),
		PromptTokens: record.GetCounts().GetPromptTokens(),
		CachedTokens: request.CacheReadTokens,
		OutputTokens: request.OutputTokens,
		Cost:         request.Cost,
		ID:           request.ID,
	}
}
