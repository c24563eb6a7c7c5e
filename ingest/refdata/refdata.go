// Package refdata detects and parses reference tables: prices, exchange rates, costs, customers and subscriptions.
package refdata

import "tokenmargin/ingest/schema"

// Schemas lists every table that this package reads.
var Schemas = []*schema.Table{&priceSchema, &subscriptionSchema, &customerSchema, &rateSchema, &costSchema}
