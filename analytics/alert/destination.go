package alert

import (
	"slices"
	"strings"
	"time"
	"unicode"

	"tokenmargin/internal/usererror"
	"tokenmargin/internal/webhook"
)

const maxDestinations = 10

// Destination is a webhook endpoint with its outbox and delivery status.
type Destination struct {
	Name string `json:"name"`
	webhook.Endpoint
	// DataDirectoryID identifies the data directory that sends to this destination, so that a restored copy does not
	// send duplicates.
	DataDirectoryID string `json:"home"`
	// PauseReason is non-empty while the destination is paused. A paused destination enqueues and sends nothing.
	PauseReason string    `json:"paused,omitempty"`
	Outbox      []Message `json:"outbox"`
	// NextSendTimeByRule maps a rule ID to the earliest time of its next message.
	NextSendTimeByRule map[string]time.Time `json:"next_of"`

	LastDeliveredAt   time.Time `json:"delivered,omitzero"`
	LastFailedAt      time.Time `json:"failed,omitzero"`
	LastFailureReason string    `json:"failure,omitempty"`
	DroppedCount      int       `json:"given_up,omitempty"`
}

// AddDestination adds a destination. It receives only incidents that open after this call.
func (s *State) AddDestination(
	name string,
	format webhook.Format,
	endpointURL, dataDirectoryID string,
) (Destination, error) {
	var validationErrors usererror.List
	name = strings.TrimSpace(name)
	// The name is written to the audit log, so reject a secret URL that was passed as the name by mistake.
	if name == "" || len(name) > 100 || strings.ContainsFunc(name, func(r rune) bool {
		return r == '/' || unicode.IsControl(r)
	}) {
		validationErrors.AddErrorf(
			"give the destination a name of up to 100 characters without a slash, such as finance",
		)
	} else if _, err := s.FindDestination(name); err == nil {
		validationErrors.AddErrorf("a destination is already named %q; remove it first, or give another name", name)
	}
	if len(s.Destinations) >= maxDestinations {
		validationErrors.AddErrorf("there are %d destinations, which is the limit; remove one first", maxDestinations)
	}
	endpoint, err := webhook.NewEndpoint(format, endpointURL)
	validationErrors.AddError(err)
	if len(validationErrors) > 0 {
		return Destination{}, validationErrors
	}
	s.Destinations = append(s.Destinations, Destination{
		Name:            name,
		Endpoint:        endpoint,
		DataDirectoryID: dataDirectoryID,
	})
	return s.Destinations[len(s.Destinations)-1], nil
}

// FindDestination returns the destination with the given name.
func (s *State) FindDestination(name string) (*Destination, error) {
	i := slices.IndexFunc(s.Destinations, func(destination Destination) bool {
		return destination.Name == name
	})
	if i >= 0 {
		return &s.Destinations[i], nil
	}
	return nil, usererror.Newf("no destination has that name; the list of destinations has their names")
}

// RemoveDestination removes the named destination and discards its outbox.
func (s *State) RemoveDestination(name string) error {
	_, err := s.FindDestination(name)
	s.Destinations = slices.DeleteFunc(s.Destinations, func(destination Destination) bool {
		return destination.Name == name
	})
	return err
}

// PauseRestoredDestinations pauses each destination whose DataDirectoryID differs from dataDirectoryID, and discards
// its outbox.
func (s *State) PauseRestoredDestinations(dataDirectoryID string) {
	for i := range s.Destinations {
		if destination := &s.Destinations[i]; destination.DataDirectoryID != dataDirectoryID {
			destination.PauseReason = "this data was restored from a backup, and the original may still be sending"
			destination.Outbox = nil
		}
	}
}

// ResumeDestination resumes a paused destination. It receives only incidents that open after this call.
func (s *State) ResumeDestination(name, dataDirectoryID string) error {
	destination, err := s.FindDestination(name)
	if err == nil {
		destination.DataDirectoryID = dataDirectoryID
		destination.PauseReason = ""
	}
	return err
}

// RecordAttempt records the result of a delivery attempt. A nil failure means success.
func (d *Destination) RecordAttempt(failure *webhook.Failure, now time.Time) {
	now = now.UTC()
	if failure == nil {
		d.LastDeliveredAt = now
		return
	}
	d.LastFailedAt = now
	d.LastFailureReason = failure.Reason
	if failure.IsGone {
		d.PauseReason = "it answered 410 Gone"
		d.DroppedCount += len(d.Outbox)
		d.Outbox = nil
	}
}
