// Package billingfile detects and parses billing files: customer invoices, in the native table or any Stripe export,
// and providers' bills.
package billingfile
