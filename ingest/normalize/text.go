package normalize

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
)

var errTooLong = fmt.Errorf("is longer than the limit of %d bytes", maxTextBytes)

func (v *Validator) assignText(field usage.Field, fieldValue *value.Value) error {
	if fieldValue.Type == value.TypeJSON {
		return errors.New("is an object or an array; expected text: select a nested path with --map")
	}
	text := fieldValue.String()
	if len(text) > maxTextBytes {
		return errTooLong
	}
	switch field {
	case usage.Provider:
		text = strings.ToLower(value.NormalizeKeyword(text))
	case usage.ServiceTier:
		text = NormalizeTier(text)
	case usage.RequestedTier: // An empty requested tier means unknown, not standard.
		text = strings.ToLower(text)
	case usage.Region:
		text = strings.ToLower(text)
		if text == "not_available" {
			text = ""
		}
	case usage.Status:
		text = v.normalizeStatus(strings.ToLower(value.NormalizeKeyword(text)))
	case usage.Attempt:
		var ok bool
		text, ok = normalizeAttempt(strings.ToLower(value.NormalizeKeyword(text)))
		if !ok {
			return errors.New("is not first, retry, escalation or an attempt number")
		}
	case usage.Tags: // expandTagsField clears this field, so only --set can reach this case.
		return errors.New("cannot be set as one value: use --set tags.NAME=VALUE")
	}
	v.record.SetText(field, text)
	return nil
}

// NormalizeTier returns the canonical name of a service tier, which is "" for the standard tier.
func NormalizeTier(text string) string {
	switch text = strings.TrimPrefix(strings.ToLower(value.NormalizeKeyword(text)), "on_demand_"); text {
	case "standard", "default", "auto", "on_demand", "standard_only", "traffic_type_unspecified", "unspecified":
		return ""
	}
	return text
}

func (v *Validator) normalizeStatus(text string) string {
	switch text {
	case "", "ok", "success", "successful", "succeeded", "completed", "complete", "incomplete", "done", "true":
		return ""
	case "error", "errored", "failure", "failed", "fail", "timeout", "rate_limited", "false":
		return "error"
	case "cancelled", "canceled", "aborted", "499":
		return "cancelled"
	}
	if statusCode, err := strconv.Atoi(text); err != nil {
		v.AddNote("status has values other than ok, error and cancelled, which count as ok")
	} else if statusCode >= 400 || statusCode < 0 {
		return "error"
	}
	return ""
}

func normalizeAttempt(text string) (string, bool) {
	switch text {
	case "", "first", "0", "1":
		return "", true
	case "retry", "escalation":
		return text, true
	}
	_, err := strconv.ParseUint(text, 10, 16)
	return "retry", err == nil
}
