package config

import (
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/store/query"
	"tokenmargin/internal/usage"
)

type linkKey struct {
	field usage.Field
	value string
}

func indexLinks(links []usage.CustomerLink) map[linkKey]string {
	customerByLink := map[linkKey]string{}
	for _, customerLink := range links {
		if customerLink.Value != "" {
			customerByLink[linkKey{field: customerLink.Field, value: customerLink.Value}] = customerLink.Customer
		}
	}
	return customerByLink
}

// GetCustomerOfPayer resolves a payer to a customer ID. Precedence: the link of CustomerID, CustomerID itself, a link
// of UserID, APIKeyID or TeamID, and finally UserID itself.
func (c *Config) GetCustomerOfPayer(payer query.Payer) string {
	links := c.customerByLink
	if payer.CustomerID != "" {
		if linkedCustomer := links[linkKey{field: usage.CustomerID, value: payer.CustomerID}]; linkedCustomer != "" {
			return linkedCustomer
		}
		return payer.CustomerID
	}
	for _, key := range []linkKey{
		{field: usage.UserID, value: payer.UserID},
		{field: usage.APIKeyID, value: payer.APIKeyID},
		{field: usage.TeamID, value: payer.TeamID},
		{field: usage.CustomerID, value: payer.UserID},
	} {
		if linkedCustomer := links[key]; linkedCustomer != "" {
			return linkedCustomer
		}
	}
	return payer.UserID
}

// GetCustomer returns the record's customer ID, pricing.Internal, or "" if it is unattributed.
func (c *Config) GetCustomer(record *usage.Record) string {
	if c.Costs.InternalTraffic.MatchesRequest(record.GetText(usage.Feature), record.GetText(usage.Source)) {
		return pricing.InternalPlan
	}
	return c.GetCustomerOfPayer(query.GetPayer(record))
}
