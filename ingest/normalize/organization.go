package normalize

import (
	"slices"
	"strings"

	"tokenmargin/ingest/value"
)

// organizationColumns are the column names of SlotOrganization, in priority order.
var organizationColumns = func() (columns []*column) {
	for name := range strings.FieldsSeq(GetFieldName(SlotOrganization) + " " + synonymsByField[SlotOrganization]) {
		columns = append(columns, &column{name: name})
	}
	return columns
}()

// providerExportKeys identify provider and gateway exports that have no vendor format. In such an export the
// organization is the operator's, not a customer's, and dates are in UTC.
var providerExportKeys = []string{
	"usagedateutc",
	"customllmprovider",
	"ncontexttokenstotal",
	"billingaccountid",
	"schematype",
}

// IsProviderExportColumn reports whether the column name occurs only in provider and gateway exports.
func IsProviderExportColumn(name string) bool {
	return slices.Contains(providerExportKeys, value.NormalizeName(name))
}

// TrySetOrganization sets SlotOrganization from an application label if name is in organizationColumns and has a
// higher priority than the source of the current value.
func (r *RawRecord) TrySetOrganization(name string, fieldValue value.Value) {
	if name == "" || strings.IndexByte("oawOAW", name[0]) < 0 {
		return
	}
	for _, candidate := range organizationColumns {
		if r.HasField(SlotOrganization) &&
			(r.sourceColumns[SlotOrganization] == nil || value.IsSameName(r.sourceColumns[SlotOrganization].name, candidate.name)) {
			return
		}
		if value.IsSameName(name, candidate.name) && fieldValue.IsPresent() &&
			hasFieldType(SlotOrganization, fieldValue) {
			r.setFieldFromColumn(SlotOrganization, fieldValue, candidate)
			return
		}
	}
}

// InheritOrganization copies SlotOrganization from parent, an ancestor span, unless d already has one.
func (r *RawRecord) InheritOrganization(parent *RecordSnapshot) {
	if parentEntry := parent.getEntry(SlotOrganization); !r.HasField(SlotOrganization) {
		r.setFieldFromColumn(SlotOrganization, parentEntry.value, parentEntry.sourceColumn)
	}
}
