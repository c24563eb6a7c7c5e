package generator

import (
	"encoding/csv"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/usage"
)

// The output columns, in order. Generated values never need JSON escaping or CSV quoting.
var (
	baseColumns = []usage.Field{
		usage.ID,
		usage.Timestamp,
		usage.CustomerID,
		usage.UserID,
		usage.Provider,
		usage.Model,
		usage.ServiceTier,
		usage.Feature,
		usage.UncachedInputTokens,
		usage.CacheReadTokens,
		usage.CacheWriteTokens,
		usage.OutputTokens,
		usage.WebSearches,
	}
	detailColumns = []usage.Field{
		usage.ReasoningTokens,
		usage.ConversationID,
		usage.TaskID,
		usage.PrefixID,
		usage.Attempt,
		usage.TaskPassed,
		usage.LatencyMillis,
		usage.TTFTMillis,
		usage.Variant,
		usage.Status,
		usage.RequestedTier,
		usage.ReviewMinutes,
		usage.ClientID,
	}
)

// ListColumns returns the fields that generated records can have, excluding usage.Requests.
func (c *Company) ListColumns() []usage.Field {
	columns := append([]usage.Field(nil), baseColumns...)
	if !c.config.OmitDetails {
		columns = append(columns, detailColumns...)
	}
	return columns
}

// WriteUsage writes every request as JSON Lines.
func (c *Company) WriteUsage(w io.Writer) error {
	columns := c.ListColumns()
	keyPrefixes := make([]string, len(columns))
	for i, field := range columns {
		keyPrefixes[i] = `,"` + field.String() + `":`
	}
	keyPrefixes[0] = "{" + keyPrefixes[0][1:]
	lineSuffix := "}\n"
	if prompt := c.buildPromptText(); prompt != "" {
		lineSuffix = `,"prompt":"` + prompt + `"` + lineSuffix
	}
	return c.writeRecords(w, nil, func(line []byte, record *usage.Record) []byte {
		for i, field := range columns {
			if !record.HasField(field) {
				continue
			}
			line = append(line, keyPrefixes[i]...)
			if kind := field.GetKind(); kind == usage.KindText || kind == usage.KindTime {
				line = append(appendValue(append(line, '"'), record, field), '"')
			} else {
				line = appendValue(line, record, field)
			}
		}
		return append(line, lineSuffix...)
	})
}

// WriteUsageCSV writes every request as CSV.
func (c *Company) WriteUsageCSV(w io.Writer) error {
	columns := c.ListColumns()
	var header []string
	for _, field := range columns {
		header = append(header, field.String())
	}
	lineSuffix := "\n"
	if prompt := c.buildPromptText(); prompt != "" {
		header = append(header, "prompt")
		lineSuffix = "," + prompt + lineSuffix
	}
	return c.writeRecords(w, []byte(strings.Join(header, ",")+"\n"), func(line []byte, record *usage.Record) []byte {
		for i, field := range columns {
			if i > 0 {
				line = append(line, ',')
			}
			if record.HasField(field) || field < usage.QuantityCount {
				line = appendValue(line, record, field)
			}
		}
		return append(line, lineSuffix...)
	})
}

func (c *Company) writeRecords(w io.Writer, buffer []byte, appendLine func([]byte, *usage.Record) []byte) error {
	const flushThresholdBytes = 256 << 10
	for record := range c.IterateRecords {
		buffer = appendLine(buffer, record)
		if len(buffer) >= flushThresholdBytes {
			if _, err := w.Write(buffer); err != nil {
				return err
			}
			buffer = buffer[:0]
		}
	}
	_, err := w.Write(buffer)
	return err
}

func appendValue(buffer []byte, record *usage.Record, field usage.Field) []byte {
	switch field.GetKind() {
	case usage.KindText:
		return append(buffer, record.GetText(field)...)
	case usage.KindTime:
		return time.UnixMicro(record.GetInt(field)).UTC().AppendFormat(buffer, time.RFC3339Nano)
	case usage.KindBool:
		return strconv.AppendBool(buffer, record.GetInt(field) != 0)
	case usage.KindDecimal:
		return append(buffer, record.GetDecimal(field).String()...)
	default:
		return strconv.AppendInt(buffer, record.GetInt(field), 10)
	}
}

func (c *Company) buildPromptText() string {
	const sentence = "Read the attached agreement and list every clause that limits liability. "
	byteCount := max(c.config.PromptBytes, 0)
	return strings.Repeat(sentence, byteCount/len(sentence)+1)[:byteCount]
}

// WritePlans writes the plans as YAML.
func (c *Company) WritePlans(w io.Writer) error {
	_, err := io.WriteString(w, plansYAML)
	return err
}

// WriteSubscriptions writes every customer's plan history as CSV.
func (c *Company) WriteSubscriptions(w io.Writer) error {
	rows := [][]string{{"customer_id", "plan", "start", "end", "seats"}}
	for _, account := range c.customers {
		for _, phase := range account.phases {
			if phase.isChurned {
				continue
			}
			var endDate, seats string
			if phase.until != calendar.MaxDay {
				endDate = (phase.until - 1).String()
			}
			if phase.plan == teamPlan {
				seats = strconv.Itoa(phase.seatCount)
			}
			rows = append(rows, []string{account.id, phase.plan.String(), phase.start.String(), endDate, seats})
		}
	}
	for _, account := range c.injectedAccounts {
		rows = append(rows, []string{account.id, freePlan.String(), account.phases[0].start.String(), "", ""})
	}
	return csv.NewWriter(w).WriteAll(rows)
}

// WriteCustomers writes the names of the business customers as CSV.
func (c *Company) WriteCustomers(w io.Writer) error {
	rows := [][]string{{"customer_id", "name"}}
	for _, account := range c.customers {
		if account.name != "" {
			rows = append(rows, []string{account.id, account.name})
		}
	}
	return csv.NewWriter(w).WriteAll(rows)
}

// WriteCosts writes the payment fees and monthly costs as YAML.
func (c *Company) WriteCosts(w io.Writer) error {
	_, err := fmt.Fprintf(w, `payment_fees: {percent: 2.9, fixed: 0.30}
monthly_costs:
  - {name: Vector database, amount: %d, by: requests, features: [document-qa]}
  - {name: Tracing and logs, amount: %d, by: tokens}
`, c.config.CustomerCount*9/100, c.config.CustomerCount*3/100)
	return err
}
