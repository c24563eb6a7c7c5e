// Package auth implements authentication and authorization: users, API keys, sign-in links and browser sessions.
package auth

// Role is a set of permissions.
type Role string

// Role values.
const (
	Admin  Role = "admin"
	Viewer Role = "viewer" // Can read all reports and run simulations.
	Ingest Role = "ingest" // Can submit usage; has no read access.
	// Allowance can query a customer's remaining allowance and has no other read access.
	Allowance Role = "allowance"
)

// Roles lists every role.
var Roles = []Role{Admin, Viewer, Ingest, Allowance}

// Principal is an authenticated user or API key.
type Principal struct {
	Name string `json:"name"`
	Role Role   `json:"role"`
	// IsUser is true if Name is a user name and false if it is a key name.
	IsUser bool `json:"user,omitempty"`
}

// HasRole reports whether the principal has the permissions of role. Admin includes every role, and Viewer includes
// Allowance.
func (p Principal) HasRole(role Role) bool {
	return p.Role == role || p.Role == Admin || p.Role == Viewer && role == Allowance
}
