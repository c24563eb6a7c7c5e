package stripe

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// listEndpoint is a Stripe list endpoint with its query parameters.
type listEndpoint struct {
	path  string
	query url.Values
	// isDateFilterable is true if the list can be filtered by creation time. Objects in the other lists are updated in
	// place, so those lists are always fetched in full.
	isDateFilterable bool
}

var expandTiersQuery = url.Values{"expand[]": {"data.tiers"}}

var listEndpoints = []listEndpoint{
	{path: "/v1/customers"},
	{path: "/v1/products"},
	{path: "/v1/prices", query: withParameter(expandTiersQuery, "active", "true")},
	{path: "/v1/prices", query: withParameter(expandTiersQuery, "active", "false")},
	{path: "/v1/billing/meters"},
	{path: "/v1/subscriptions", query: url.Values{"status": {"all"}, "expand[]": {"data.discounts.source.coupon"}}},
	{path: "/v1/invoices", isDateFilterable: true},
	{path: "/v1/credit_notes", isDateFilterable: true},
	{path: "/v1/charges", query: url.Values{"expand[]": {"data.balance_transaction"}}, isDateFilterable: true},
	{path: "/v1/invoice_payments", isDateFilterable: true},
	{path: "/v1/disputes", isDateFilterable: true},
}

// getEndpointsSince returns the endpoints to fetch. For a non-zero since, it filters by creation time and adds the
// endpoints that reveal changes to older invoices and charges.
func getEndpointsSince(since time.Time) (endpoints []listEndpoint) {
	if since.IsZero() {
		return listEndpoints
	}
	sinceUnixSeconds := strconv.FormatInt(since.Unix(), 10)
	for _, endpoint := range listEndpoints {
		if endpoint.isDateFilterable {
			endpoint.query = withParameter(endpoint.query, "created[gte]", sinceUnixSeconds)
		}
		endpoints = append(endpoints, endpoint)
	}
	return append(endpoints, listEndpoint{path: "/v1/refunds", query: url.Values{"created[gte]": {sinceUnixSeconds}}},
		listEndpoint{path: "/v1/invoices", query: url.Values{"created[lt]": {sinceUnixSeconds}, "status": {"void"}}},
		listEndpoint{
			path:  "/v1/invoices",
			query: url.Values{"created[lt]": {sinceUnixSeconds}, "status": {"uncollectible"}},
		})
}

// fetcher is the state of one FetchObjects call.
type fetcher struct {
	*Client
	output     io.Writer
	onProgress func(object string)

	mutex      sync.Mutex
	lineBuffer bytes.Buffer
	// isWrittenByPath tracks the objects that others can reference: true once written, and false while only
	// referenced.
	isWrittenByPath map[string]bool
}

// FetchObjects writes the account's billing objects to output as unordered JSON Lines. It calls onProgress with each
// object's type, never concurrently. A zero since fetches all objects.
func (c *Client) FetchObjects(
	ctx context.Context,
	output io.Writer,
	since time.Time,
	onProgress func(object string),
) error {
	endpoints := getEndpointsSince(since)
	if err := c.checkPermissions(ctx, endpoints); err != nil {
		return err
	}
	fetcher := &fetcher{Client: c, output: output, onProgress: onProgress, isWrittenByPath: map[string]bool{}}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentRequests)
	for _, endpoint := range endpoints {
		group.Go(func() error {
			return c.visitList(groupCtx, endpoint.path, endpoint.query, func(object rawObject) error {
				return fetcher.writeObject(groupCtx, object)
			})
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return fetcher.fetchReferencedObjects(ctx)
}

// maxConcurrentRequests keeps the request rate well below Stripe's limit of 25 per second per endpoint.
const maxConcurrentRequests = 4

// checkPermissions probes each endpoint before the download and reports all missing permissions together.
func (c *Client) checkPermissions(ctx context.Context, endpoints []listEndpoint) error {
	var permissionErrors []error
	checkedPaths := map[string]bool{}
	for _, endpoint := range endpoints {
		if checkedPaths[endpoint.path] {
			continue
		}
		checkedPaths[endpoint.path] = true
		_, err := c.getObject(ctx, endpoint.path, withParameter(endpoint.query, "limit", "1"))
		if errors.Is(err, errForbidden) {
			permissionErrors = append(permissionErrors, err)
		} else if err != nil {
			return err
		}
	}
	return errors.Join(permissionErrors...)
}

// writeObject expands the truncated lists in object and writes it to the output.
func (f *fetcher) writeObject(ctx context.Context, object rawObject) (err error) {
	objectType := getString(object.Object, "object")
	id := getString(object.Object, "id")
	switch objectType {
	case "invoice", "credit_note":
		object, err = f.expandTruncatedList(ctx, object, "lines", getObjectPath(objectType, id)+"/lines", nil)
	case "subscription":
		object, err = f.expandTruncatedList(
			ctx,
			object,
			"items",
			"/v1/subscription_items",
			url.Values{"subscription": {id}},
		)
	}
	if err != nil {
		return err
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.recordReferences(objectType, object.Object)
	if objectType == "refund" { // Refunds are not written, since the referenced charge has the refunded total.
		return nil
	}
	f.lineBuffer.Reset()
	if err := json.Compact(&f.lineBuffer, []byte(object.text)); err != nil {
		return err
	}
	f.lineBuffer.WriteByte('\n')
	f.onProgress(objectType)
	_, err = f.output.Write(f.lineBuffer.Bytes())
	return err
}

// expandTruncatedList replaces the list in field with the full list from path, if has_more is true.
func (f *fetcher) expandTruncatedList(
	ctx context.Context,
	object rawObject,
	field, path string,
	query url.Values,
) (rawObject, error) {
	if !object.GetValue(field + ".has_more").IsTrue() {
		return object, nil
	}
	var entries []string
	err := f.visitList(ctx, path, query, func(entry rawObject) error {
		entries = append(entries, entry.text)
		return nil
	})
	if err != nil {
		return rawObject{}, err
	}
	fullListJSON := `{"object":"list","has_more":false,"data":[` + strings.Join(entries, ",") + `]}`
	return object.replaceMember(field, fullListJSON)
}
