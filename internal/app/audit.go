package app

import (
	"fmt"
	"time"

	"tokenmargin/internal/store"
)

// Auditor creates audit events.
type Auditor struct {
	now func() time.Time
}

// Audit event kinds.
const (
	UndoEvent   = "undo"
	UserEvent   = "user"
	KeyEvent    = "key"
	SignInEvent = "sign-in"
	CopyEvent   = "copy"
	CloseEvent  = "close"
	SourceEvent = "sources"
	AlertEvent  = "alert"
)

// NewEvent returns an audit event with the current time. The caller commits it with the operation that it describes.
func (a *Auditor) NewEvent(actor, kind, format string, args ...any) store.AuditEvent {
	return store.AuditEvent{CreatedAt: a.now().UTC(), Actor: actor, Kind: kind, Summary: fmt.Sprintf(format, args...)}
}
