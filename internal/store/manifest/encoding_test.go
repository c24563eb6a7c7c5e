package manifest

import (
	"encoding/json/jsontext"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"tokenmargin/internal/store/disk"
)

type testDocument struct {
	Name     string         `json:"name"`
	Count    int            `json:"count,omitempty"`
	IsActive bool           `json:"active,omitempty"`
	Sources  []string       `json:"sources"`
	Limits   map[string]int `json:"limits"`
	Rows     []byte         `json:"rows,omitempty"`
	Timeout  time.Duration  `json:"timeout,omitempty"`
}

func TestEncodingMatchesStoredFormat(t *testing.T) {
	for _, test := range []struct {
		name     string
		document testDocument
		expected string
	}{
		{
			name:     "0 and false are omitted, and nil is null",
			expected: `{"name":"","sources":null,"limits":null}`,
		},
		{
			name: "map keys are sorted, bytes are base64 and durations are nanoseconds",
			document: testDocument{
				Limits:  map[string]int{"c": 3, "a": 1, "b": 2},
				Rows:    []byte{255},
				Timeout: time.Second,
			},
			expected: `{"name":"","sources":null,"limits":{"a":1,"b":2,"c":3},"rows":"/w==","timeout":1000000000}`,
		},
		{
			name:     "HTML characters are escaped",
			document: testDocument{Name: "<&", Sources: []string{}},
			expected: `{"name":"\u003c\u0026","sources":[],"limits":null}`,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			actual, err := EncodeValue(test.document)
			if err != nil || string(actual) != test.expected {
				t.Errorf("EncodeValue returned %s, %v; expected %s", actual, err, test.expected)
			}
		})
	}
}

func TestStoredValuesAreReadWhole(t *testing.T) {
	engine, err := StartEngine(&disk.Dir{Root: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	defer engine.Close()
	manifest := New(engine)
	if err := manifest.AttachFile(); err != nil {
		t.Fatal(err)
	}
	if err := manifest.CreateTable(); err != nil {
		t.Fatal(err)
	}
	err = manifest.CommitEntries([]Entry{
		{Kind: "document", Key: "1", Value: jsontext.Value(`{"Name":"a","COUNT":2,"sources":null,"removed":1}`)},
		{Kind: "document", Key: "2", Value: jsontext.Value(`{"name":"\ud800","count":1,"count":3}`)},
		{Kind: "document", Key: "3", Value: testDocument{Name: "caf\xe9.csv"}},
	})
	if err != nil {
		t.Fatal(err)
	}
	actual, err := manifest.ListValues[testDocument](t.Context(), "document")
	if err != nil {
		t.Fatal(err)
	}
	expected := []testDocument{{Name: "a", Count: 2}, {Name: "\ufffd", Count: 3}, {Name: "caf\ufffd.csv"}}
	if difference := cmp.Diff(expected, actual); difference != "" {
		t.Errorf("documents differ (-expected +actual):\n%s", difference)
	}
}
