// Package usererror marks errors that the user can fix. Their messages are displayed verbatim; any other error is an
// internal or system failure.
package usererror

import (
	"errors"
	"fmt"
	"strings"
)

// These limits keep the size of an error independent of the size of its input.
const (
	maxMessages     = 100
	maxMessageBytes = 2048
)

// List holds one or more input error messages, each with a location, cause and fix. Its methods retain the first
// maxMessages messages and append a note if there are more.
type List []string

func (l List) Error() string { return strings.Join(l, "\n") }

// AddErrorf appends a formatted message, so that validation can report all errors together.
func (l *List) AddErrorf(format string, args ...any) {
	switch {
	case len(*l) < maxMessages:
		*l = append(*l, truncateText(fmt.Sprintf(format, args...)))
	case !l.IsFull():
		*l = append(
			*l,
			fmt.Sprintf("there are more problems than the %d listed: fix these, and try again", maxMessages),
		)
	}
}

// IsFull reports whether the list has dropped a message, so that validation can stop early.
func (l List) IsFull() bool { return len(l) > maxMessages }

// truncateText removes the middle of a long message, since it starts with the location and ends with the fix.
func truncateText(text string) string {
	if len(text) <= maxMessageBytes {
		return text
	}
	const retainedBytes = (maxMessageBytes - len("…")) / 2
	return strings.ToValidUTF8(text[:retainedBytes]+"…"+text[len(text)-retainedBytes:], "")
}

// ToError returns the list as an error, or nil if it is empty.
func (l List) ToError() error {
	if len(l) == 0 {
		return nil
	}
	return l
}

// Newf returns a List with one formatted message.
func Newf(format string, args ...any) error {
	return List{truncateText(fmt.Sprintf(format, args...))}
}

// IsUserError reports whether err is, or wraps, a List.
func IsUserError(err error) bool {
	_, ok := errors.AsType[List](err)
	return ok
}

// AddError appends the messages of err, which may be nil.
func (l *List) AddError(err error) {
	if userErrors, ok := errors.AsType[List](err); ok {
		for _, text := range userErrors {
			l.AddErrorf("%s", text)
		}
	} else if err != nil {
		l.AddErrorf("%v", err)
	}
}

// AddLocation prefixes each message of a List with location. Other errors are returned unchanged.
func AddLocation(location string, err error) error {
	userErrors, ok := errors.AsType[List](err)
	if !ok {
		return err
	}
	var prefixedErrors List
	for _, text := range userErrors {
		prefixedErrors.AddErrorf("%s: %s", location, text)
	}
	return prefixedErrors
}
