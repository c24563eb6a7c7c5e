package usage

// Groups of fields that rollups treat alike.
const (
	// CostFields are the costs that a log states.
	CostFields FieldSet = 1<<BilledCost | 1<<EstimatedCost
	// DimensionFields are the text fields by which usage is always grouped.
	DimensionFields FieldSet = 1<<CustomerID | 1<<Feature | 1<<Model | 1<<Provider | 1<<ServiceTier | 1<<Region | 1<<Source
	// FallbackIDFields identify the customer of a record that has no CustomerID.
	FallbackIDFields FieldSet = 1<<UserID | 1<<TeamID | 1<<APIKeyID
	// QuantityFields are the additive counts.
	QuantityFields FieldSet = 1<<QuantityCount - 1
)

// ListNames returns the names of the fields in s, in field order.
func (s FieldSet) ListNames() (names []string) {
	for field := range s.IterateFields() {
		names = append(names, field.String())
	}
	return names
}
