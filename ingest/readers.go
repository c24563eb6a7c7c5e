package ingest

import (
	"tokenmargin/ingest/billingfile"
	"tokenmargin/ingest/refdata"
	"tokenmargin/ingest/schema"
	"tokenmargin/ingest/tabular"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/configfile"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usage"
)

// runReader calls read with the input's source and prefixes its error with the input's name.
func (i *Input) runReader[T any](read func(*schema.Source) (T, error)) (result T, err error) {
	err = catchOverflow(func() error {
		result, err = read(&i.source)
		return err
	})
	locatedErr := tabular.AddFileNameToError(i.Name, err)
	if reason, isSkippable := GetSkipReason(err); isSkippable {
		return result, schema.SkippableError{Err: locatedErr, Reason: reason}
	}
	return result, locatedErr
}

// ReadText returns the entire input as UTF-8.
func (i *Input) ReadText() ([]byte, error) {
	return i.runReader(func(source *schema.Source) ([]byte, error) {
		return source.ReadText(string(i.Kind), configfile.MaxBytes)
	})
}

// ReadBilling parses an input of KindInvoices. Native rows without a currency use defaultCurrency.
func (i *Input) ReadBilling(defaultCurrency money.Currency) (*billingfile.InvoiceFile, error) {
	return i.runReader(func(source *schema.Source) (*billingfile.InvoiceFile, error) {
		return billingfile.ReadInvoices(source, defaultCurrency)
	})
}

// ReadBill parses an input of KindBill.
func (i *Input) ReadBill() (*billingfile.Bill, error) {
	return i.runReader(billingfile.ReadBill)
}

// ReadPrices parses an input of KindPrices.
func (i *Input) ReadPrices() (catalog.Overrides, error) {
	return i.runReader(refdata.ReadPrices)
}

// ReadRates parses an input of KindRates.
func (i *Input) ReadRates() (refdata.ExchangeRates, error) {
	return i.runReader(refdata.ReadRates)
}

// ReadCosts parses an input of KindCosts.
func (i *Input) ReadCosts() (billing.CostConfig, error) {
	return i.runReader(refdata.ReadCosts)
}

// ReadCustomers parses an input of KindCustomers.
func (i *Input) ReadCustomers() ([]usage.CustomerLink, error) {
	return i.runReader(refdata.ReadCustomers)
}

// ReadSubscriptions parses an input of KindSubscriptions.
func (i *Input) ReadSubscriptions() ([]pricing.Subscription, error) {
	return i.runReader(refdata.ReadSubscriptions)
}
