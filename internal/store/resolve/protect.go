package resolve

import (
	"strings"

	"tokenmargin/internal/money"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

// payerFields are the fields that can determine a request's customer.
const payerFields usage.FieldSet = 1<<usage.CustomerID | 1<<usage.UserID | 1<<usage.TeamID | 1<<usage.APIKeyID | 1<<usage.Feature

// IsCostLowered reports whether replacement is unpriced or, with partsCost added, costs less than stored. It is false
// if stored is unpriced.
func IsCostLowered(costEvaluator CostEvaluator, stored, replacement *usage.Record, partsCost money.Amount) bool {
	storedCost, isPriced := costEvaluator.GetCost(stored)
	if !isPriced {
		return false
	}
	cost, isPriced := costEvaluator.GetCost(replacement)
	if !isPriced {
		return true
	}
	totalCost, isInRange := AddCosts(cost, partsCost)
	return isInRange && totalCost.Less(storedCost)
}

// IsCustomerChanged reports whether stored has a customer and replacement resolves to a different one.
func IsCustomerChanged(costEvaluator CostEvaluator, stored, replacement *usage.Record) bool {
	customer := costEvaluator.GetCustomer(stored)
	return customer != "" && costEvaluator.GetCustomer(replacement) != customer
}

// protectStoredRecord reverts the changes in result that would lower the stored call's cost or change its customer.
func (r *Resolver) protectStoredRecord(stored, incoming, result *usage.Record) error {
	if r.CostEvaluator == nil || result.HasSameContent(stored) {
		return nil
	}
	partsCost := money.Zero
	if incoming.GetInt(usage.OtherPartsTokens) > 0 && stored.GetInt(usage.OtherPartsTokens) == 0 {
		parts, err := r.getParts(incoming.GetText(usage.ID))
		if err != nil {
			return err
		}
		partsCost = parts.cost
	}
	isLowered := IsCostLowered(r.CostEvaluator, stored, result, partsCost)
	if isLowered {
		labelSource := *result
		*result = stored.MergeCounts(incoming)
		if IsCostLowered(r.CostEvaluator, stored, result, partsCost) {
			*result = *stored
		}
		result.FillFields(&labelSource, usage.LabelFields)
	}
	// The parent span that has the customer id ends, and therefore arrives, after the model call's span.
	isLateSpan := !stored.HasField(usage.CustomerID) && stored.HasField(usage.Span) && incoming.HasField(usage.Span) &&
		stored.GetTraceKey() == incoming.GetTraceKey()
	isReassigned := !isLateSpan && IsCustomerChanged(r.CostEvaluator, stored, result)
	if isReassigned {
		result.CopyFields(stored, payerFields)
		result.CopyFields(stored, 1<<usage.Source)
	}
	if isLowered || isReassigned {
		r.notes.deniedCount++
	}
	return nil
}

// responseParts holds the additional incoming parts of one response.
type responseParts struct {
	locations []snapshot.RowLocation
	cost      money.Amount
}

// getParts returns the parts of the response with id. The first call reads all incoming parts.
func (r *Resolver) getParts(id string) (*responseParts, error) {
	if r.partsByID == nil {
		r.partsByID = map[string]*responseParts{}
		for segmentID, rows := range r.PartRows {
			err := r.Rows.ReadRows(segmentID, rows, func(row uint32, part *usage.Record) error {
				r.addPart(snapshot.RowLocation{SegmentID: segmentID, Row: row}, part)
				return nil
			})
			if err != nil {
				return nil, err
			}
		}
	}
	if parts := r.partsByID[id]; parts != nil {
		return parts, nil
	}
	return &responseParts{}, nil
}

func (r *Resolver) addPart(location snapshot.RowLocation, part *usage.Record) {
	if r.isDead(location) { // A duplicate part would be added to the cost twice.
		return
	}
	parts := r.partsByID[part.GetText(usage.ID)]
	if parts == nil {
		parts = &responseParts{}
		r.partsByID[strings.Clone(part.GetText(usage.ID))] = parts
	}
	parts.locations = append(parts.locations, location)
	if r.CostEvaluator != nil {
		cost, _ := r.CostEvaluator.GetCost(part)   // An unpriced part has cost 0.
		parts.cost, _ = AddCosts(parts.cost, cost) // On overflow, the previous sum is a lower bound.
	}
}

// shadowParts excludes the incoming parts of a response whose stored record already includes their counts.
func (r *Resolver) shadowParts(id string) error {
	parts, err := r.getParts(id)
	if err != nil {
		return err
	}
	for _, location := range parts.locations {
		r.ShadowedRows.AddRow(location)
	}
	return nil
}
