package normalize

import (
	"strings"

	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
)

// responseIDColumn is the source column of IDs that a vendor format extracts from a provider response.
var responseIDColumn = &column{isResponseID: true}

// IsResponseIDColumn reports whether name, a column name or dotted path, denotes a provider response ID.
func IsResponseIDColumn(name string) bool {
	key := value.NormalizeName(name)
	return strings.HasSuffix(key, "responseid") || key == "generationid"
}

// SetResponseID sets usage.ID and marks it as assigned by the provider.
func (r *RawRecord) SetResponseID(fieldValue value.Value) {
	r.setFieldFromColumn(usage.ID, fieldValue, responseIDColumn)
}

// classifyID clears a placeholder ID, and sets IDFromResponse for a response ID that has no known prefix.
func (v *Validator) classifyID(rawRecord *RawRecord) {
	record := &v.record
	switch id := record.GetText(usage.ID); {
	case len(id) < usage.UniqueIDLength:
	case usage.IsNilID(id):
		record.ClearField(usage.ID)
	case rawRecord.sourceColumns[usage.ID] != nil && rawRecord.sourceColumns[usage.ID].isResponseID && !usage.IsResponseID(id):
		record.SetInt(usage.IDFromResponse, 1)
	}
}
