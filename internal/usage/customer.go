package usage

// CustomerLink maps an id in the logs to a customer id and display name.
type CustomerLink struct {
	// Field is CustomerID (the log's own id for a customer), UserID, TeamID or APIKeyID.
	Field Field `json:"field"`
	// Value is the id in the logs. It is empty if the link only sets Name.
	Value    string `json:"value,omitempty"`
	Customer string `json:"customer_id"`
	Name     string `json:"name,omitempty"`
}
