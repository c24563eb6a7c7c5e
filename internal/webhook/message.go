package webhook

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"tokenmargin/internal/money"
	"tokenmargin/internal/plaintext"
)

// Message is the JSON body of a webhook and the source of the Slack text.
type Message struct {
	// ID is identical across retries.
	ID        string    `json:"id"`
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Payload   Payload   `json:"data"`
}

// Payload describes one rule's new incidents. Only IncidentItem.Subject and IncidentItem.Customer may contain
// user-supplied text.
type Payload struct {
	Rule   string `json:"rule"`
	Kind   string `json:"kind"`
	Title  string `json:"title"`
	Advice string `json:"advice"`
	Link   string `json:"link"`
	// IncidentCount includes incidents omitted from Incidents.
	IncidentCount int            `json:"count"`
	Incidents     []IncidentItem `json:"incidents"`
}

// IncidentItem is one incident in a Payload.
type IncidentItem struct {
	ID       string `json:"id"`
	Subject  string `json:"subject"`
	Customer string `json:"customer,omitempty"`
	Value    string `json:"figure"`
	Unit     string `json:"unit"`
	Detail   string `json:"detail"`
	Link     string `json:"link"`
}

func (m *Message) encodeBody(format Format) ([]byte, error) {
	if format == FormatWebhook {
		return json.Marshal(m)
	}
	return json.Marshal(struct {
		Text        string `json:"text"`
		UnfurlLinks bool   `json:"unfurl_links"`
	}{Text: m.Payload.formatSlackText()})
}

func (p *Payload) formatSlackText() string {
	const maxListedIncidents = 10
	formatLink := func(linkURL, label string) string {
		if !strings.HasPrefix(linkURL, "http") {
			return ""
		}
		return " <" + slackEscaper.Replace(linkURL) + "|" + label + ">"
	}
	lines := []string{"*" + p.Title + "*"}
	listedIncidents := p.Incidents[:min(len(p.Incidents), maxListedIncidents)]
	for _, item := range listedIncidents {
		lines = append(
			lines,
			fmt.Sprintf(
				"• %s: %s%s",
				escapeUserText(item.Subject),
				slackEscaper.Replace(item.Detail),
				formatLink(item.Link, "Open"),
			),
		)
	}
	if omittedCount := p.IncidentCount - len(listedIncidents); omittedCount > 0 {
		lines = append(lines, "…and "+money.GroupThousands(strconv.Itoa(omittedCount))+" more.")
	}
	return strings.Join(append(lines, p.Advice+formatLink(p.Link, "All alerts")), "\n")
}

var (
	slackEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
	// autolinkPattern matches text that chat clients convert to mentions or links: @channel, #general, example.com,
	// https://…, [a](b).
	autolinkPattern = regexp.MustCompile(`[@#\]:~]|\.\pL`)
)

// escapeUserText inserts zero-width spaces into text so that it cannot create mentions or links.
func escapeUserText(text string) string {
	return slackEscaper.Replace(
		autolinkPattern.ReplaceAllStringFunc(
			plaintext.EscapeControlCharacters(text),
			func(match string) string { return match[:1] + "\u200b" + match[1:] },
		),
	)
}
