package stripe

import (
	"context"
	"errors"
	"net/url"
	"strings"

	"tokenmargin/ingest/value"

	"golang.org/x/sync/errgroup"
)

// This file fetches objects that no list returns: prices and products created inline, for example by Checkout, and
// older charges with a new refund or dispute.

func getObjectPath(objectType, id string) string {
	return "/v1/" + objectType + "s/" + url.PathEscape(id)
}

func (f *fetcher) addReference(objectType string, id string) {
	if path := getObjectPath(objectType, id); id != "" && !f.isWrittenByPath[path] {
		f.isWrittenByPath[path] = false
	}
}

func (f *fetcher) recordReferences(objectType string, object value.Object) {
	switch objectType {
	case "product", "charge":
		f.isWrittenByPath[getObjectPath(objectType, getString(object, "id"))] = true
	case "price":
		f.isWrittenByPath[getObjectPath(objectType, getString(object, "id"))] = true
		f.addReference("product", getString(object, "product"))
	case "refund", "dispute":
		f.addReference("charge", getString(object, "charge"))
	case "subscription":
		for item := range object.IterateObjects("items.data") {
			price := item.GetObject("price")
			if getString(price, "billing_scheme") == "tiered" { // A subscription item's embedded price omits its tiers.
				f.addReference("price", getString(price, "id"))
			} else {
				f.recordReferences("price", price)
			}
		}
	case "invoice":
		for line := range object.IterateObjects("lines.data") {
			if getString(line, "parent.type") == "subscription_item_details" ||
				line.GetValue("parent.invoice_item_details.proration").IsTrue() {
				f.addReference("price", getString(line, "pricing.price_details.price"))
			}
		}
	}
}

// fetchReferencedObjects fetches the referenced objects that are not yet written. It fetches prices before products,
// since a price references a product.
func (f *fetcher) fetchReferencedObjects(ctx context.Context) error {
	for _, objectType := range []struct {
		name  string
		query url.Values
	}{
		{name: "price", query: url.Values{"expand[]": {"tiers"}}},
		{name: "product", query: nil},
		{name: "charge", query: url.Values{"expand[]": {"balance_transaction"}}},
	} {
		var paths []string
		for path, isWritten := range f.isWrittenByPath {
			if !isWritten && strings.HasPrefix(path, getObjectPath(objectType.name, "")) {
				paths = append(paths, path)
			}
		}
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(maxConcurrentRequests)
		for _, path := range paths {
			group.Go(func() error {
				object, err := f.getObject(ctx, path, objectType.query)
				if errors.Is(err, errNotFound) || object.GetValue("deleted").IsTrue() {
					return nil
				} else if err != nil {
					return err
				}
				return f.writeObject(ctx, object)
			})
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
	return nil
}
