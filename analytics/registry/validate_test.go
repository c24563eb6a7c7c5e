package registry

import (
	"net/url"
	"strings"
	"testing"

	"tokenmargin/internal/usererror"
)

func TestValidateQuery(t *testing.T) {
	for _, test := range []struct {
		entry *Entry
		query string
		// expectedError is a substring of the message, or empty if the query is valid.
		expectedError string
	}{
		{entry: Customer, query: "customer=acme"},
		{entry: Customer, expectedError: "give its id as customer"},
		{entry: Request, query: "id=r1"},
		{entry: Request, expectedError: "give its id as id"},
		{entry: Usage, query: "by=tag:region&from=2026-03-02"},
		{entry: Usage, query: "by=region", expectedError: "tag:NAME"},
		{entry: Overview, query: "by=model", expectedError: "has one grouping"},
		{entry: Overview, query: "from=2026-03-02", expectedError: "calendar month"},
	} {
		query, err := url.ParseQuery(test.query)
		if err != nil {
			t.Fatal(err)
		}
		err = test.entry.ValidateQuery(query)
		isExpected := err == nil
		if test.expectedError != "" {
			isExpected = usererror.IsUserError(err) && strings.Contains(err.Error(), test.expectedError)
		}
		if !isExpected {
			t.Errorf("%s?%s: actual error %v, expected %q", test.entry.Name, test.query, err, test.expectedError)
		}
	}
}

func TestEntriesHaveUniqueNamesAndResultTypes(t *testing.T) {
	for _, entry := range ListEntries() {
		if found, err := FindEntry(entry.Name); found != entry {
			t.Errorf("FindEntry(%q) returned another entry, and the error %v", entry.Name, err)
		}
		if len(entry.ResultTypes) == 0 {
			t.Errorf("%s has no result type", entry.Name)
		}
	}
}
