// Package stripe downloads an account's billing objects, unmodified and with GET requests only, and parses them. It
// accepts objects from before and after API version 2025-03-31, which moved many fields.
package stripe

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"tokenmargin/ingest/value"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/usererror"
)

// Reader accumulates parsed Stripe objects. The zero value is ready to use.
type Reader struct {
	billing.Export
	// SkippedCountByReason counts the objects that affect no report.
	SkippedCountByReason map[string]int
	Errors               usererror.List

	line          int64
	pendingEvents []pendingEvent
	// isMeteredByPriceID records whether each recurring price in the file is metered.
	isMeteredByPriceID map[string]bool
}

// pendingEvent is an event buffered until the end of the file, since Stripe lists events newest first.
type pendingEvent struct {
	createdAt, line int64
	objectJSON      string
}

// maxDepth limits the nesting of lists and maps around an object.
const maxDepth = 4

// AddObjects reads a Stripe object, or the objects in a list, event or map.
func (r *Reader) AddObjects(line int64, object value.Object) {
	r.line = line
	r.FindObjects(line, object, func(foundObject value.Object) bool {
		r.readObject(strings.Clone(foundObject.GetValue("object").Text), apiObject{Object: foundObject, reader: r})
		return !r.Errors.IsFull()
	})
}

// FindObjects calls visit for each object that AddObjects would read, until visit returns false.
func (r *Reader) FindObjects(line int64, object value.Object, visit func(value.Object) bool) {
	finder := objectFinder{visit: visit}
	if !finder.searchObject(object, maxDepth) {
		r.Errors.AddErrorf(`line %d: this is not one of Stripe's objects, which name their type in "object"`, line)
	}
	if err := object.TakeOverflowError(); err != nil {
		r.Errors.AddErrorf("line %d: the row %v", line, err)
	}
}

type objectFinder struct {
	visit     func(value.Object) bool
	isStopped bool
}

func (f *objectFinder) searchObject(object value.Object, depth int) (isFound bool) {
	objectType := object.GetValue("object")
	if objectType.Type == value.TypeText && !objectType.MatchesAny("list", "search_result") {
		f.isStopped = !f.visit(object)
		return true
	}
	searchNested := func(nestedObject value.Object) { isFound = f.searchObject(nestedObject, depth-1) || isFound }
	for i := 0; i < len(object.Members) && depth > 0 && !f.isStopped; i++ {
		switch member := object.Members[i]; {
		case member.Type != value.TypeJSON:
		case member.IsArray():
			for item := range object.WithMembers(object.Members[i : i+1]).IterateObjects(member.Name) {
				searchNested(item)
				if f.isStopped {
					break
				}
			}
		default:
			object.VisitObject(member.Value, searchNested)
		}
	}
	return isFound || objectType.Type == value.TypeText
}

// IsRecord reports, without parsing the object, whether its type is always stored.
func IsRecord(object value.Object) bool {
	switch object.GetValue("object").Text {
	case "customer", "product", "price", "plan", "subscription", "invoice", "credit_note":
		return !object.GetValue("deleted").IsTrue()
	}
	return false
}

func (r *Reader) readObject(objectType string, object apiObject) {
	if object.GetValue("deleted").IsTrue() {
		r.SkipRecord("deleted object")
		return
	}
	switch objectType {
	case "event":
		r.queueEvent(object)
	case "customer":
		r.Customers = append(r.Customers, parseCustomer(object))
	case "product":
		r.Labels = append(r.Labels, billing.Label{ID: object.getRequiredText("id"), Name: object.getText("name")})
	case "billing.meter":
		r.Labels = append(r.Labels, billing.Label{
			ID:   object.getRequiredText("id"),
			Name: object.getText("event_name", "display_name"),
		})
	case "price", "plan":
		r.Prices = append(r.Prices, r.readPrice(object))
	case "subscription":
		r.readSubscription(object)
	case "invoice":
		r.readInvoice(object)
	case "credit_note":
		r.readCreditNote(object)
	case "charge":
		r.readCharge(object)
	case "payment_intent":
		r.readPaymentIntent(object)
	case "invoice_payment":
		r.addPaymentUpdate(parseInvoicePayment(object), "invoice payment that was not made")
	case "dispute":
		r.addPaymentUpdate(parseDispute(object), "dispute that is not lost")
	default:
		r.SkipRecord(fmt.Sprintf("%.40s object", objectType))
	}
}

func (r *Reader) queueEvent(object apiObject) {
	switch nestedObject := object.GetValue("data.object"); {
	case object.GetValue("type").MatchesAny("invoice.upcoming", "invoice.deleted"), !nestedObject.IsObject():
		r.SkipRecord("event about no lasting record")
	default:
		r.pendingEvents = append(r.pendingEvents, pendingEvent{
			createdAt:  object.parseInteger("created"),
			line:       r.line,
			objectJSON: strings.Clone(nestedObject.Text),
		})
	}
}

// SkipRecord counts a skipped record under reason.
func (r *Reader) SkipRecord(reason string) {
	if r.SkippedCountByReason == nil {
		r.SkippedCountByReason = map[string]int{}
	}
	r.SkippedCountByReason[reason]++
}

// CountBufferedRecords returns the number of parsed records plus pending events.
func (r *Reader) CountBufferedRecords() int { return r.CountRecords() + len(r.pendingEvents) }

// FinishInput reads pendingEvents in chronological order, then reclassifies usage lines whose price is not metered as
// fees.
func (r *Reader) FinishInput() {
	slices.SortStableFunc(r.pendingEvents, func(a, b pendingEvent) int { return cmp.Compare(a.createdAt, b.createdAt) })
	var arena value.Arena
	for _, event := range r.pendingEvents {
		arena.Reset()
		object, _ := arena.ParseObject(event.objectJSON)
		r.AddObjects(event.line, object)
	}
	r.pendingEvents = nil
	for i := range r.Invoices {
		for j := range r.Invoices[i].Lines {
			line := &r.Invoices[i].Lines[j]
			isMetered, isKnown := r.isMeteredByPriceID[line.PriceID]
			if isKnown && !isMetered &&
				line.Type == billing.LineTypeUsage {
				line.Type = billing.LineTypeFee
			}
		}
	}
}
