package ledger

import (
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// LoggedUsage is the usage of one entry of a Statement, as logged.
type LoggedUsage struct {
	Statement  *Statement
	EntryIndex int
}

// MeasureUsage implements pricing.Usage.
func (u *LoggedUsage) MeasureUsage(meter pricing.Meter, models pricing.ModelSelector) money.Amount {
	entry := &u.Statement.Entries[u.EntryIndex]
	if quantity, ok := entry.measureTotal(meter, models); ok {
		return quantity
	}
	var selectedTotals Totals
	snapshot := u.Statement.Snapshot
	usageRows := u.Statement.DailyUsage.SelectRange(entry.From, entry.Until)
	for i := range usageRows {
		if snapshot.Dimensions[usageRows[i].DimensionsIndex].MatchesModels(models) {
			snapshot.AddDailyUsage(&selectedTotals, &usageRows[i])
		}
	}
	return selectedTotals.MeasureUsage(meter)
}

// ModelUsage is priced usage of one model.
type ModelUsage struct {
	Dimensions *UsageDimensions
	Totals
}

// MeasureUsage implements pricing.Usage. Conversations and tasks measure 0.
func (u *ModelUsage) MeasureUsage(meter pricing.Meter, models pricing.ModelSelector) money.Amount {
	if !u.Dimensions.MatchesModels(models) {
		return money.Zero
	}
	return u.Totals.MeasureUsage(meter)
}

// ItemizedUsage is usage that was computed rather than logged.
type ItemizedUsage struct {
	// Total holds the totals and the conversation and task counts.
	Total *Entry
	// ByModel is read only for meters that are restricted to some models.
	ByModel []ModelUsage
}

// MeasureUsage implements pricing.Usage.
func (u *ItemizedUsage) MeasureUsage(meter pricing.Meter, models pricing.ModelSelector) money.Amount {
	quantity, ok := u.Total.measureTotal(meter, models)
	if ok {
		return quantity
	}
	for i := range u.ByModel {
		quantity = quantity.Add(u.ByModel[i].MeasureUsage(meter, models))
	}
	return quantity
}

// measureTotal returns the value of meter. ok is false if that requires the usage of each model.
func (e *Entry) measureTotal(meter pricing.Meter, models pricing.ModelSelector) (quantity money.Amount, ok bool) {
	switch {
	case meter == pricing.MeterConversations:
		return money.NewFromInt(int64(e.ConversationCount)), true
	case meter == pricing.MeterTasks:
		return money.NewFromInt(int64(e.TaskCount)), true
	case models.MatchesAll():
		return e.MeasureUsage(meter), true
	}
	return money.Zero, false
}
