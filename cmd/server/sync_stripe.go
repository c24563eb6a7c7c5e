package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"

	"tokenmargin/analytics/report"
	"tokenmargin/ingest"
	"tokenmargin/ingest/connector/stripe"
	"tokenmargin/ingest/tabular"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/plaintext"
)

const stripeKeyVariable = "STRIPE_API_KEY"

var stripeKeyPattern = regexp.MustCompile(`^[rs]k_\w+$`)

type syncStripeCommand struct {
	KeyFile string       `help:"A file that holds a restricted, read-only key. Without it, the key is read from STRIPE_API_KEY." placeholder:"FILE"`
	Since   calendar.Day `help:"Fetch only the invoices and payments from this day on, and later changes to older ones." placeholder:"YYYY-MM-DD"`
	APIURL  string       `name:"api-url" help:"Another address for Stripe's API, such as a local mock." placeholder:"URL"`
}

// Validate rejects an APIURL that would send the key over an unencrypted network.
func (cmd *syncStripeCommand) Validate() error {
	if cmd.APIURL == "" {
		return nil
	}
	if parsedURL, err := url.Parse(cmd.APIURL); err == nil && parsedURL.Host != "" {
		address, _ := netip.ParseAddr(parsedURL.Hostname())
		if parsedURL.Scheme == "https" ||
			parsedURL.Scheme == "http" && (address.IsLoopback() || parsedURL.Hostname() == "localhost") {
			return nil
		}
	}
	return errors.New("--api-url must begin with https://, or with http:// for this machine")
}

// readKey returns the Stripe key. Its errors never include the input, which may be a secret passed to the wrong flag.
func (cmd *syncStripeCommand) readKey() (string, error) {
	key := os.Getenv(stripeKeyVariable)
	keySource := stripeKeyVariable
	if cmd.KeyFile != "" {
		file, err := os.Open(cmd.KeyFile)
		var content []byte
		if err == nil {
			defer file.Close()
			content, err = io.ReadAll(io.LimitReader(file, 4096))
		}
		if err != nil {
			return "", fmt.Errorf(
				"the key file cannot be read (%w); --key-file takes a file's name, never the key",
				errors.Unwrap(err),
			)
		}
		key = string(tabular.DecodeText(content))
		keySource = "the key file"
	}
	key = strings.TrimSpace(key)
	if key == "" && cmd.KeyFile == "" {
		return "", errors.New(
			"there is no Stripe key; set " + stripeKeyVariable + " to a restricted key that may only read, or give --key-file",
		)
	} else if !stripeKeyPattern.MatchString(key) {
		return "", errors.New(
			keySource + " does not hold a Stripe key; it should have only a restricted key, which begins with rk_",
		)
	}
	return key, nil
}

func (cmd *syncStripeCommand) Run(session *commandSession) error {
	key, err := cmd.readKey()
	if err != nil {
		return usageError{error: err}
	}
	if strings.HasPrefix(key, "sk_") {
		fmt.Fprintln(
			session.stderr,
			"This key can also change your Stripe account. A restricted key that may only read is enough.",
		)
	}
	name := "Stripe"
	if strings.Contains(key, "k_test_") {
		name = "Stripe (test mode)"
	}
	var since time.Time
	if cmd.Since != 0 {
		since = cmd.Since.ToTime().Add(-14 * time.Hour) // UTC+14 is the earliest time zone.
	}
	return session.fetchAndImport(name, "/api/v1/imports", url.Values{
		"kind": {string(ingest.KindInvoices)},
		"name": {name},
	}, func(out io.Writer) error {
		progress := newFetchProgress(session.stderr)
		defer progress.printSummary()
		return stripe.NewClient(key, cmd.APIURL).FetchObjects(session.ctx, out, since, progress.countObject)
	})
}

// fetchProgress updates a single line on a terminal, and otherwise prints a line every 30 seconds.
type fetchProgress struct {
	out           io.Writer
	isTerminal    bool
	countByKind   map[string]int64
	totalCount    int64
	lastPrintedAt time.Time
}

func newFetchProgress(out io.Writer) *fetchProgress {
	return &fetchProgress{
		out:           out,
		isTerminal:    term.IsTerminal(int(os.Stderr.Fd())),
		countByKind:   map[string]int64{},
		lastPrintedAt: time.Now(),
	}
}

func (p *fetchProgress) countObject(kind string) {
	p.countByKind[kind]++
	p.totalCount++
	switch elapsed := time.Since(p.lastPrintedAt); {
	case p.isTerminal && elapsed > 200*time.Millisecond:
		fmt.Fprintf(
			p.out,
			"\rFetching: %s objects, %s of them invoices",
			report.FormatCount(p.totalCount),
			report.FormatCount(p.countByKind["invoice"]),
		)
	case elapsed > 30*time.Second:
		fmt.Fprintf(p.out, "Fetching: %s so far\n", p)
	default:
		return
	}
	p.lastPrintedAt = time.Now()
}

func (p *fetchProgress) printSummary() {
	if p.isTerminal {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
	if p.totalCount > 0 {
		fmt.Fprintf(p.out, "Fetched %s\n", p)
	}
}

func (p *fetchProgress) String() string {
	var parts []string
	for _, kind := range slices.Sorted(maps.Keys(p.countByKind)) {
		parts = append(
			parts,
			report.FormatPlural(p.countByKind[kind], strings.NewReplacer("_", " ", ".", " ").Replace(kind)),
		)
	}
	return plaintext.EscapeControlCharacters(strings.Join(parts, ", "))
}
