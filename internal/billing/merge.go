package billing

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
)

// Export holds the records of one file, in file order and including duplicates.
type Export struct {
	Records
	// Referenced holds data embedded in other records, such as the customer name on an invoice. It fills empty fields
	// and never overwrites stored values.
	Referenced Records
}

// MergeCounts counts an export's records by merge result.
type MergeCounts struct {
	NewCount, UnchangedCount, ChangedCount int
	// OutdatedCount is the number of invoices that are stored with a later status.
	OutdatedCount int
	// ErasedCount is the number of skipped records of erased customers.
	ErasedCount int
}

// MergeExport returns the records with an export merged in. It modifies neither, since readers may hold references.
func (r *Records) MergeExport(export *Export) (Records, MergeCounts) {
	var counts, ignoredCounts MergeCounts
	result := Records{PseudonymByErasedID: r.PseudonymByErasedID}
	export, counts.ErasedCount = r.reapplyErasure(export)

	result.Labels = mergeByID(r.Labels, export.Labels, getLabelID, selectIncoming, &counts)
	result.Labels = mergeByID(result.Labels, export.Referenced.Labels, getLabelID, selectIncoming, &ignoredCounts)
	result.Customers = mergeByID(r.Customers, export.Customers, getCustomerID, updateCustomer, &counts)
	result.Customers = mergeByID(
		result.Customers,
		export.Referenced.Customers,
		getCustomerID,
		preferStored(updateCustomer),
		&ignoredCounts,
	)
	result.Prices = mergeByID(r.Prices, result.applyLabels(export.Prices), getPriceID, updatePrice, &counts)
	result.Prices = result.applyLabels(
		mergeByID(result.Prices, export.Referenced.Prices, getPriceID, preferStored(updatePrice), &ignoredCounts),
	)
	result.Subscriptions = mergeByID(
		r.Subscriptions,
		export.Subscriptions,
		getSubscriptionID,
		updateSubscription,
		&counts,
	)
	result.Invoices = mergeByID(
		result.markMeteredLines(r.Invoices),
		result.markMeteredLines(export.Invoices),
		getInvoiceID,
		func(stored, incoming Invoice) Invoice {
			if isOutdated(&stored, &incoming) {
				counts.OutdatedCount++
			}
			return updateInvoice(stored, incoming)
		},
		&counts,
	)
	result.CreditNotes = mergeByID(r.CreditNotes, export.CreditNotes, getCreditNoteID, updateCreditNote, &counts)
	result.PaymentUpdates = mergeByID(
		r.PaymentUpdates,
		export.PaymentUpdates,
		getUpdatePaymentID,
		mergePaymentUpdate,
		&counts,
	)
	result.PaymentUpdates = mergeByID(
		result.PaymentUpdates,
		export.Referenced.PaymentUpdates,
		getUpdatePaymentID,
		mergePaymentUpdate,
		&ignoredCounts,
	)
	stored, incoming := matchGeneratedIDs(r.Payments, export.Payments)
	result.Payments = result.applyPaymentUpdates(mergeByID(stored, incoming, getPaymentID, updatePayment, &counts))
	return result, counts
}

func getLabelID(label *Label) string                         { return label.ID }
func getCustomerID(customer *Customer) string                { return customer.ID }
func getPriceID(price *Price) string                         { return price.ID }
func getSubscriptionID(subscription *Subscription) string    { return subscription.ID }
func getInvoiceID(invoice *Invoice) string                   { return invoice.ID }
func getCreditNoteID(creditNote *CreditNote) string          { return creditNote.ID }
func getPaymentID(payment *Payment) string                   { return payment.ID }
func getUpdatePaymentID(paymentUpdate *PaymentUpdate) string { return paymentUpdate.PaymentID }

func selectIncoming[T any](_, incoming T) T { return incoming }

// preferStored wraps update so that the stored record takes precedence.
func preferStored[T any](update func(T, T) T) func(T, T) T {
	return func(stored, referenced T) T { return update(referenced, stored) }
}

// mergeByID merges the unsorted incoming records into the sorted stored records, and returns a sorted list.
func mergeByID[T any](
	stored, incoming []T,
	getID func(*T) string,
	update func(stored, incoming T) T,
	counts *MergeCounts,
) []T {
	if len(incoming) == 0 {
		return stored
	}
	sortedIndexes := make([]int, len(incoming))
	for i := range sortedIndexes {
		sortedIndexes[i] = i
	}
	slices.SortFunc(sortedIndexes, func(i, j int) int {
		return cmp.Or(strings.Compare(getID(&incoming[i]), getID(&incoming[j])), i-j)
	})
	merged := make([]T, 0, len(stored)+len(incoming))
	for _, i := range sortedIndexes {
		key := getID(&incoming[i])
		for len(stored) > 0 && getID(&stored[0]) <= key {
			merged = append(merged, stored[0])
			stored = stored[1:]
		}
		lastIndex := len(merged) - 1
		if lastIndex < 0 || getID(&merged[lastIndex]) != key {
			merged = append(merged, incoming[i])
			counts.NewCount++
		} else if updated := update(merged[lastIndex], incoming[i]); reflect.DeepEqual(&updated, &merged[lastIndex]) {
			counts.UnchangedCount++
		} else {
			merged[lastIndex] = updated
			counts.ChangedCount++
		}
	}
	return append(merged, stored...)
}

// findByID returns the record with targetID in the sorted records, or nil.
func findByID[T any](records []T, getID func(*T) string, targetID string) *T {
	low := 0
	high := len(records) // slices.BinarySearchFunc would copy each record that it visits.
	for low < high {
		if mid := (low + high) / 2; getID(&records[mid]) < targetID {
			low = mid + 1
		} else {
			high = mid
		}
	}
	if low == len(records) || getID(&records[low]) != targetID {
		return nil
	}
	return &records[low]
}

func (r *Records) getLabelName(id string) string {
	if label := findByID(r.Labels, getLabelID, id); label != nil {
		return label.Name
	}
	return ""
}

// applyLabels returns a copy of prices with product and meter names set from Labels.
func (r *Records) applyLabels(prices []Price) []Price {
	prices = slices.Clone(prices)
	for i := range prices {
		price := &prices[i]
		price.Name = cmp.Or(r.getLabelName(price.ProductID), price.Name)
		price.Meter = cmp.Or(price.Meter, r.getLabelName(r.getLabelName(price.ID)))
	}
	return prices
}

// markMeteredLines sets LineTypeUsage on lines with a metered price, because newer invoice formats omit the usage
// type.
func (r *Records) markMeteredLines(invoices []Invoice) []Invoice {
	invoices = slices.Clone(invoices)
	for i := range invoices {
		invoice := &invoices[i]
		for j, line := range invoice.Lines {
			if line.Type != LineTypeFee || line.IsProration {
				continue
			}
			if price := findByID(r.Prices, getPriceID, line.PriceID); price != nil && price.IsMetered {
				invoice.Lines = slices.Clone(invoice.Lines)
				invoice.Lines[j].Type = LineTypeUsage
			}
		}
	}
	return invoices
}

func sortByID[T any](records []T, getID func(*T) string) {
	slices.SortFunc(records, func(a, b T) int { return strings.Compare(getID(&a), getID(&b)) })
}
