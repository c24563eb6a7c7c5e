package app

import (
	"context"
	"io"

	"tokenmargin/ingest"
	"tokenmargin/sample-data/generator"
)

// ImportCompany imports a generated company through the normal file import path.
func (im *Importer) ImportCompany(ctx context.Context, company *generator.Company) error {
	files := []struct {
		name         string
		kind         ingest.Kind
		writeContent func(io.Writer) error
	}{
		{name: "plans.yaml", kind: ingest.KindPlans, writeContent: company.WritePlans},
		{name: "subscriptions.csv", kind: ingest.KindSubscriptions, writeContent: company.WriteSubscriptions},
		{name: "customers.csv", kind: ingest.KindCustomers, writeContent: company.WriteCustomers},
		{name: "usage.jsonl", kind: ingest.KindUsage, writeContent: company.WriteUsage},
		{name: "stripe.jsonl", kind: ingest.KindInvoices, writeContent: company.WriteInvoices},
		{name: "costs.yaml", kind: ingest.KindCosts, writeContent: company.WriteCosts},
		{name: "provider-bills.json", kind: ingest.KindBill, writeContent: company.WriteBill},
	}
	// Start all writers concurrently, so that the bills are generated during the usage import.
	readers := make([]*io.PipeReader, len(files))
	for i, file := range files {
		reader, writer := io.Pipe()
		defer reader.Close()
		readers[i] = reader
		go func() { writer.CloseWithError(file.writeContent(writer)) }()
	}
	for i, file := range files {
		results, err := im.ImportFiles(ctx, file.name, readers[i], ImportOptions{Kind: file.kind, Actor: "demo"})
		if err == nil {
			err = results[0].Problems.ToError()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
