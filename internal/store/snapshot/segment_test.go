package snapshot

import (
	"encoding/json/jsontext"
	"maps"
	"slices"
	"testing"

	"tokenmargin/internal/store/manifest"
	"tokenmargin/internal/store/segment"
)

func TestSegmentEncodingOmitsDerivedRowSets(t *testing.T) {
	var firstRow segment.RowSet
	firstRow.AddRow(0)
	seg := &Segment{PartRows: firstRow}
	seg.DeadRowsByCause = map[DeadRowCause]segment.RowSet{GetDeletionCause(7): firstRow}
	seg.UpdateUnions()
	encoded, err := manifest.EncodeValue(seg)
	if err != nil {
		t.Fatal(err)
	}
	var valueByKey map[string]jsontext.Value
	if err := manifest.DecodeValue(encoded, &valueByKey); err != nil {
		t.Fatal(err)
	}
	actual := slices.Sorted(maps.Keys(valueByKey))
	expected := []string{
		"checksum",
		"columns",
		"dead_by",
		"first",
		"id",
		"import",
		"last",
		"month",
		"name",
		"rows",
		"size",
		"sources",
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("the stored keys are %q; expected %q", actual, expected)
	}
}
