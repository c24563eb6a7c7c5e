package generator

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/usage"
)

func newMonth(year int, month time.Month) calendar.Month {
	return calendar.NewDay(year, month, 1).GetMonth()
}

func newSmallConfig() Config {
	return Config{Seed: 7, CustomerCount: 300, RequestCount: 20_000, MonthCount: 3, EndMonth: newMonth(2026, time.June)}
}

func captureOutput(t *testing.T, writeOutput func(io.Writer) error) string {
	t.Helper()
	var buffer bytes.Buffer
	if err := writeOutput(&buffer); err != nil {
		t.Fatal(err)
	}
	return buffer.String()
}

func readCSV(t *testing.T, text string) [][]string {
	t.Helper()
	rows, err := csv.NewReader(strings.NewReader(text)).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	return rows
}

func TestOutputIsDeterministicPerSeed(t *testing.T) {
	config := newSmallConfig()
	firstOutput := captureOutput(t, New(config).WriteUsage)
	if captureOutput(t, New(config).WriteUsage) != firstOutput {
		t.Error("one seed gave two results")
	}
	config.Seed++
	if captureOutput(t, New(config).WriteUsage) == firstOutput {
		t.Error("two seeds gave one result")
	}
}

func TestRecordsAreValidAndApproximatelyOrdered(t *testing.T) {
	company := New(newSmallConfig())
	from := time.Date(2026, time.April, 1, 0, 0, 0, 0, time.UTC)
	until := time.Date(2026, time.July, 1, 0, 0, 0, 0, time.UTC)
	seenIDs := map[string]bool{}
	promptSizeByConversation := map[string]int64{}
	var latestTimestamp time.Time
	for record := range company.IterateRecords {
		timestamp := time.UnixMicro(record.GetInt(usage.Timestamp))
		id := record.GetText(usage.ID)
		if timestamp.Before(from) || !timestamp.Before(until) || latestTimestamp.Sub(timestamp) > 3*time.Hour {
			t.Fatalf("%s is at %s, after one at %s", id, timestamp, latestTimestamp)
		}
		if timestamp.After(latestTimestamp) {
			latestTimestamp = timestamp
		}
		if len(id) < 16 || seenIDs[id] || slices.Min(record.GetCounts()[:]) < 0 {
			t.Fatalf("%s is short, repeated or has a negative count: %v", id, record.GetCounts())
		}
		seenIDs[id] = true
		if conversationID := record.GetText(usage.ConversationID); conversationID != "" {
			if record.GetPromptSize() <= promptSizeByConversation[conversationID] &&
				record.GetPromptSize() != maxContextTokens {
				t.Fatalf("the prompt of %s did not grow", conversationID)
			}
			promptSizeByConversation[conversationID] = record.GetPromptSize()
		}
	}
	assertInRange(t, "requests", float64(len(seenIDs)), 19_000, 21_000)
}

func TestJSONAndCSVOutputsMatch(t *testing.T) {
	config := newSmallConfig()
	config.RequestCount = 3000
	config.PromptBytes = 500
	config.ModelCount = 1000
	company := New(config)
	rows := readCSV(t, captureOutput(t, company.WriteUsageCSV))
	lines := slices.Collect(strings.Lines(captureOutput(t, company.WriteUsage)))
	if len(lines) != len(rows)-1 {
		t.Fatalf("%d lines of JSON, %d rows of CSV", len(lines), len(rows)-1)
	}
	for i, line := range lines {
		var fields map[string]json.RawMessage
		if err := json.Unmarshal([]byte(line), &fields); err != nil {
			t.Fatal(err)
		}
		for j, name := range rows[0] {
			actual := strings.Trim(string(fields[name]), `"`)
			expected := rows[i+1][j]
			if actual != expected && (actual != "" || expected != "0") || name == "prompt" && len(actual) != 500 {
				t.Fatalf("line %d: %s is %q in JSON and %q in CSV", i+1, name, actual, expected)
			}
		}
	}
}

func TestRecordsWithoutDetailsAverage290Bytes(t *testing.T) {
	config := newSmallConfig()
	config.CustomerCount = 50_000
	config.OmitDetails = true
	text := captureOutput(t, New(config).WriteUsage)
	assertInRange(t, "bytes a request", float64(len(text))/float64(strings.Count(text, "\n")), 275, 305)
}

func TestShuffleChangesOnlyRecordOrder(t *testing.T) {
	config := newSmallConfig()
	orderedLines := strings.Split(captureOutput(t, New(config).WriteUsage), "\n")
	config.ShouldShuffle = true
	shuffledLines := strings.Split(captureOutput(t, New(config).WriteUsage), "\n")
	if slices.Equal(orderedLines, shuffledLines) {
		t.Error("the order is the same")
	}
	slices.Sort(orderedLines)
	slices.Sort(shuffledLines)
	if !slices.Equal(orderedLines, shuffledLines) {
		t.Error("the requests differ")
	}
}

func TestDominantCustomerAndModelCountOptions(t *testing.T) {
	config := newSmallConfig()
	config.HasDominantCustomer = true
	config.ModelCount = 500
	config.RequestCount = 60_000
	var requestCount, dominantRequestCount float64
	seenModels := map[string]bool{}
	for record := range New(config).IterateRecords {
		requestCount++
		seenModels[record.GetText(usage.Model)] = true
		if record.GetText(usage.CustomerID) == "cus_00001" {
			dominantRequestCount++
		}
	}
	assertInRange(t, "whale's share", dominantRequestCount/requestCount, 0.47, 0.53)
	assertInRange(t, "models", float64(len(seenModels)), 500, 500)
}

func TestSubscriptionsAreContiguous(t *testing.T) {
	company := New(NewDemoConfig(newMonth(2026, time.December)))
	rows := readCSV(t, captureOutput(t, company.WriteSubscriptions))[1:]
	countsByTransition := map[string]int{}
	for i, row := range rows {
		if row[3] != "" && row[3] < row[2] || row[2] > "2026-12-31" {
			t.Errorf("%v has impossible dates", row)
		}
		if i > 0 && rows[i-1][0] == row[0] {
			if end, err := calendar.ParseDay(rows[i-1][3]); err != nil || (end+1).String() != row[2] {
				t.Errorf("%v does not continue %v", row, rows[i-1])
			}
			countsByTransition[fmt.Sprint(rows[i-1][1], ">", row[1])]++
		}
	}
	for _, transition := range []string{"free>pro", "free>team", "free>api", "pro>team", "team>team"} {
		if countsByTransition[transition] == 0 {
			t.Errorf("nobody moved %s", transition)
		}
	}
	seenNames := map[string]bool{}
	for _, row := range readCSV(t, captureOutput(t, company.WriteCustomers)) {
		if seenNames[row[1]] {
			t.Errorf("two customers are called %s", row[1])
		}
		seenNames[row[1]] = true
	}
}

func TestWriteErrorStopsGenerator(t *testing.T) {
	reader, writer := io.Pipe()
	reader.Close()
	if err := New(newSmallConfig()).WriteUsage(writer); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("actual %v", err)
	}
}

func BenchmarkWriteUsage(b *testing.B) {
	company := New(NewDemoConfig(newMonth(2026, time.December)))
	for b.Loop() {
		if err := company.WriteUsage(io.Discard); err != nil {
			b.Fatal(err)
		}
	}
}
