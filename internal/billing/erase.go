package billing

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"slices"
	"strings"
)

const (
	// erasedIDPrefix is the ID prefix of every record of an erased customer.
	erasedIDPrefix = "erased_"
	// noCustomerPseudonym is the pseudonym of an erased record without a customer.
	noCustomerPseudonym = "(nobody)"
)

// hashID replaces id with its digest. References between records remain valid, and a re-imported file matches the
// stored records instead of duplicating them.
func hashID(id string) string {
	if id == "" || strings.HasPrefix(id, erasedIDPrefix) {
		return id
	}
	digest := sha256.Sum256([]byte(id))
	return erasedIDPrefix + hex.EncodeToString(digest[:12])
}

var stripeCustomerIDPattern = regexp.MustCompile(`^cus_[0-9A-Za-z]{14,}$`)

// CanRetainIDHash reports whether id has enough entropy that it cannot be recovered from its hash. The hash is then
// stored to recognize the erased customer in later exports.
func CanRetainIDHash(id string) bool { return stripeCustomerIDPattern.MatchString(id) }

// EraseCustomers returns a copy in which the customers in pseudonyms have pseudonymous IDs and no names, emails or
// aliases, and the IDs and numbers of their records are hashed.
func (r *Records) EraseCustomers(pseudonyms map[string]string) Records {
	result := r.pseudonymizeRecords(func(_, customer string) string { return pseudonyms[customer] })
	result.PseudonymByErasedID = map[string]string{}
	for digest, pseudonym := range r.PseudonymByErasedID {
		result.PseudonymByErasedID[digest] = cmp.Or(pseudonyms[pseudonym], pseudonym)
	}
	for id, pseudonym := range pseudonyms {
		if CanRetainIDHash(id) {
			result.PseudonymByErasedID[hashID(id)] = pseudonym
		}
	}
	result.Customers = slices.Clone(r.Customers)
	for i, customer := range result.Customers {
		if pseudonym := pseudonyms[customer.ID]; pseudonym != "" {
			result.Customers[i] = Customer{ID: pseudonym}
		} else if slices.ContainsFunc(customer.Aliases, func(alias string) bool { return pseudonyms[alias] != "" }) {
			result.Customers[i].Aliases = slices.DeleteFunc(
				slices.Clone(customer.Aliases),
				func(alias string) bool { return pseudonyms[alias] != "" },
			)
		}
	}
	result.Customers = mergeByID(nil, result.Customers, getCustomerID, selectIncoming, new(MergeCounts))
	sortByID(result.Subscriptions, getSubscriptionID)
	sortByID(result.Invoices, getInvoiceID)
	sortByID(result.CreditNotes, getCreditNoteID)
	sortByID(result.Payments, getPaymentID)
	sortByID(result.PaymentUpdates, getUpdatePaymentID)
	return result
}

// pseudonymizeRecords returns a copy in which the records with a pseudonym, and the records that reference them, are
// pseudonymized.
func (r *Records) pseudonymizeRecords(getPseudonym func(recordID, customer string) string) Records {
	result := *r
	result.Subscriptions = slices.Clone(r.Subscriptions)
	result.Invoices = slices.Clone(r.Invoices)
	result.CreditNotes = slices.Clone(r.CreditNotes)
	result.Payments = slices.Clone(r.Payments)
	result.PaymentUpdates = slices.Clone(r.PaymentUpdates)
	pseudonymByReference := map[string]string{} // Keyed by the IDs and numbers that other records reference.
	isErasedReference := func(id string) bool { return pseudonymByReference[id] != "" || getPseudonym(id, "") != "" }
	// pseudonymizeRecord reports whether a record or its parent belongs to an erased customer, and if so hashes ids.
	pseudonymizeRecord := func(customer *string, parentID string, ids ...*string) bool {
		pseudonym := cmp.Or(
			getPseudonym(*ids[0], *customer),
			pseudonymByReference[parentID],
			getPseudonym(parentID, *customer),
		)
		switch {
		case pseudonym == "":
			return false
		case pseudonym == noCustomerPseudonym:
			*customer = ""
		case *customer != "":
			*customer = pseudonym
		}
		for _, id := range ids {
			if *id != "" {
				pseudonymByReference[*id] = pseudonym
				*id = hashID(*id)
			}
		}
		return true
	}
	for i := range result.Subscriptions {
		subscription := &result.Subscriptions[i]
		pseudonymizeRecord(&subscription.Customer, "", &subscription.ID)
	}
	for i := range result.Invoices {
		invoice := &result.Invoices[i]
		if pseudonymizeRecord(
			&invoice.Customer,
			invoice.Subscription,
			&invoice.ID,
			&invoice.Number,
			&invoice.Subscription,
		) {
			invoice.Lines = slices.Clone(invoice.Lines)
			for j := range invoice.Lines {
				invoice.Lines[j].ID = hashID(invoice.Lines[j].ID)
			}
		}
	}
	for i := range result.CreditNotes {
		creditNote := &result.CreditNotes[i]
		if pseudonymizeRecord(&creditNote.Customer, creditNote.Invoice, &creditNote.ID, &creditNote.Invoice) {
			creditNote.LineCredits = slices.Clone(creditNote.LineCredits)
			for j := range creditNote.LineCredits {
				creditNote.LineCredits[j].LineID = hashID(creditNote.LineCredits[j].LineID)
			}
		}
	}
	for i := range result.Payments {
		payment := &result.Payments[i]
		pseudonymizeRecord(&payment.Customer, payment.Invoice, &payment.ID, &payment.IntentID, &payment.Invoice)
	}
	for i := range result.PaymentUpdates {
		switch paymentUpdate := &result.PaymentUpdates[i]; {
		case isErasedReference(paymentUpdate.PaymentID):
			paymentUpdate.PaymentID = hashID(paymentUpdate.PaymentID)
			paymentUpdate.InvoiceID = hashID(paymentUpdate.InvoiceID)
		case isErasedReference(paymentUpdate.InvoiceID):
			paymentUpdate.InvoiceID = hashID(paymentUpdate.InvoiceID)
		}
	}
	return result
}

// reapplyErasure pseudonymizes the export's records that are stored as erased, and drops the customer records of
// erased customers. It also returns the number of customer records dropped.
func (r *Records) reapplyErasure(export *Export) (_ *Export, droppedCount int) {
	pseudonymByHashedID := map[string]string{}
	recordOwner := func(id, customer string) {
		if strings.HasPrefix(id, erasedIDPrefix) {
			pseudonymByHashedID[id] = cmp.Or(customer, noCustomerPseudonym)
		}
	}
	for i := range r.Subscriptions {
		recordOwner(r.Subscriptions[i].ID, r.Subscriptions[i].Customer)
	}
	for i := range r.Invoices {
		recordOwner(r.Invoices[i].ID, r.Invoices[i].Customer)
		recordOwner(r.Invoices[i].Number, r.Invoices[i].Customer)
	}
	for i := range r.CreditNotes {
		recordOwner(r.CreditNotes[i].ID, r.CreditNotes[i].Customer)
	}
	for i := range r.Payments {
		recordOwner(r.Payments[i].ID, r.Payments[i].Customer)
		recordOwner(r.Payments[i].IntentID, r.Payments[i].Customer)
	}
	if len(pseudonymByHashedID)+len(r.PseudonymByErasedID) == 0 {
		return export, 0
	}
	pseudonymByCustomer := map[string]string{} // Pseudonyms discovered for the export's customer IDs.
	getPseudonym := func(recordID, customer string) string {
		pseudonym := pseudonymByHashedID[hashID(recordID)]
		if pseudonym != "" && pseudonym != noCustomerPseudonym && customer != "" {
			pseudonymByCustomer[customer] = pseudonym
		}
		return cmp.Or(pseudonym, pseudonymByCustomer[customer], r.PseudonymByErasedID[hashID(customer)])
	}
	// The first pass only fills pseudonymByCustomer, since any record may identify the owner of the others.
	export.pseudonymizeRecords(getPseudonym)
	combinedRecords := export.Records
	combinedRecords.PaymentUpdates = slices.Concat(export.PaymentUpdates, export.Referenced.PaymentUpdates)
	filteredExport := &Export{Records: combinedRecords.pseudonymizeRecords(getPseudonym), Referenced: export.Referenced}
	filteredExport.PaymentUpdates, filteredExport.Referenced.PaymentUpdates = filteredExport.PaymentUpdates[:len(export.PaymentUpdates)], filteredExport.PaymentUpdates[len(export.PaymentUpdates):]
	isErased := func(customer Customer) bool { return getPseudonym("", customer.ID) != "" }
	filteredExport.Customers = slices.DeleteFunc(slices.Clone(export.Customers), isErased)
	filteredExport.Referenced.Customers = slices.DeleteFunc(slices.Clone(export.Referenced.Customers), isErased)
	return filteredExport, len(export.Customers) - len(filteredExport.Customers)
}

// HasCustomer reports whether any record belongs to the given customer ID.
func (r *Records) HasCustomer(customer string) bool {
	return customer != "" && (findByID(r.Customers, getCustomerID, customer) != nil ||
		slices.ContainsFunc(r.Subscriptions, func(subscription Subscription) bool {
			return subscription.Customer == customer
		}) ||
		slices.ContainsFunc(r.Invoices, func(invoice Invoice) bool { return invoice.Customer == customer }) ||
		slices.ContainsFunc(r.CreditNotes, func(creditNote CreditNote) bool {
			return creditNote.Customer == customer
		}) ||
		slices.ContainsFunc(r.Payments, func(payment Payment) bool { return payment.Customer == customer }))
}

// minIdentifierLength excludes short invoice numbers such as 12, which would match unrelated text.
const minIdentifierLength = 5

// ListIdentifiers returns the names, emails, aliases, invoice IDs and invoice numbers of the customers in pseudonyms.
func (r *Records) ListIdentifiers(pseudonyms map[string]string) (identifiers []string) {
	for _, customer := range r.Customers {
		if pseudonyms[customer.ID] != "" {
			identifiers = append(append(identifiers, customer.Name, customer.Email), customer.Aliases...)
		}
	}
	for i := range r.Invoices {
		if invoice := &r.Invoices[i]; pseudonyms[invoice.Customer] != "" {
			identifiers = append(
				identifiers,
				slices.DeleteFunc(
					[]string{invoice.ID, invoice.Number},
					func(id string) bool { return len(id) < minIdentifierLength },
				)...)
		}
	}
	return identifiers
}
