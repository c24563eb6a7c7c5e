package store

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"time"

	"tokenmargin/internal/store/manifest"
)

const kindEvent = "event"

// AuditEvent is an audit log entry for any operation except an import, which has its own record. It contains no
// customer or file names, so an erasure need not modify it.
//
// An audited operation takes its events as a parameter and sets pendingChange.events, which commits them in the
// operation's manifest transaction.
type AuditEvent struct {
	CreatedAt time.Time `json:"at"`
	Actor     string    `json:"by"`
	Kind      string    `json:"kind"`
	Summary   string    `json:"summary"`
	// ImportID is the id of the undone import, if any.
	ImportID int64 `json:"import,omitempty"`
}

// newEventEntry returns a manifest entry whose key sorts by time.
func newEventEntry(event AuditEvent) manifest.Entry {
	key := fmt.Sprintf("%020d-%.8s", event.CreatedAt.UnixNano(), rand.Text())
	return manifest.Entry{Kind: kindEvent, Key: key, Value: event}
}

func (s *Store) logEvents(events []AuditEvent) {
	if !s.options.ShouldLogEvents {
		return
	}
	for _, event := range events {
		slog.Info("audit", "by", event.Actor, "what", event.Summary)
	}
}

// ListEvents returns the audit log, oldest first.
func (s *Store) ListEvents(ctx context.Context) ([]AuditEvent, error) {
	return s.ListValues[AuditEvent](ctx, kindEvent)
}
