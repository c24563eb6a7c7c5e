package match

import (
	"slices"
	"time"

	"tokenmargin/internal/usage"
)

// NearTolerance, in microseconds, covers the time between the start and the end of a request.
const NearTolerance = int64(2 * time.Minute / time.Microsecond)

// maxCandidates is the maximum number of rows that one row is compared with. It keeps pairing linear when thousands of
// similar rows fall in one minute.
const maxCandidates = 64

// Series is one group's rows of one match key.
type Series struct {
	Group *Group
	// Rows are sorted by timestamp.
	Rows        []*Signature
	rowsByPayer []*Signature
}

// FilterRows returns a series with the rows that satisfy predicate.
func (s Series) FilterRows(predicate func(*Signature) bool) Series {
	shouldDrop := func(row *Signature) bool { return !predicate(row) }
	if !slices.ContainsFunc(s.Rows, shouldDrop) {
		return s
	}
	return Series{
		Group:       s.Group,
		Rows:        slices.DeleteFunc(slices.Clone(s.Rows), shouldDrop),
		rowsByPayer: slices.DeleteFunc(slices.Clone(s.rowsByPayer), shouldDrop),
	}
}

// Rule defines which rows of one match key match. Rows with different response ids never match, nor do rows of one source
// with different ids.
type Rule struct {
	// ToleranceMicros is the maximum timestamp difference.
	ToleranceMicros int64
	// IgnoresCustomer allows rows with different customers to match.
	IgnoresCustomer bool
	// shiftMicros is added to the timestamps of the first series.
	shiftMicros int64
}

// NearRule tolerates the difference between the timestamps that two tools log for one call.
var NearRule = Rule{ToleranceMicros: NearTolerance}

// GetExactRule returns the rule that matches equal timestamps, at the coarser precision of a and b.
func GetExactRule(a, b *Group) Rule {
	if a.hasSubSeconds && b.hasSubSeconds {
		return Rule{ToleranceMicros: usage.MicrosPerSecond/1000 - 1}
	}
	return Rule{ToleranceMicros: usage.MicrosPerSecond - 1}
}

// Pairer pairs the rows of two series. The zero value is ready to use.
type Pairer struct {
	passID       uint32
	rule         Rule
	isSameSource bool
	visit        func(a, b *Signature)
	pairCount    int64
	unpairedA    []*Signature
	unpairedB    []*Signature
}

// PairRows matches each row at most once, earliest first, preferring rows of the same customer. It skips rows with
// IsPaired set, and returns the number of pairs. visit may be nil.
func (p *Pairer) PairRows(a, b Series, rule Rule, visit func(a, b *Signature)) int64 {
	if len(a.Rows) == 0 || len(b.Rows) == 0 || !hasTimeOverlap(a.Rows, b.Rows, rule) {
		return 0
	}
	p.passID++
	p.rule = rule
	p.isSameSource = a.Group.Source == b.Group.Source
	p.visit = visit
	p.pairCount = 0
	if len(a.Rows)+len(b.Rows) == 2 {
		p.pairInOrder(a.Rows, b.Rows)
		return p.pairCount
	}
	p.pairByPayer(a.rowsByPayer, b.rowsByPayer)
	p.unpairedA = p.appendUnpaired(p.unpairedA[:0], a.Rows)
	p.unpairedB = p.appendUnpaired(p.unpairedB[:0], b.Rows)
	lacksCustomer := func(row *Signature) bool { return row.Customer == 0 }
	if rule.IgnoresCustomer || slices.ContainsFunc(p.unpairedA, lacksCustomer) ||
		slices.ContainsFunc(p.unpairedB, lacksCustomer) {
		p.pairInOrder(p.unpairedA, p.unpairedB)
	}
	return p.pairCount
}

// PairIdenticalRows matches the rows that are equal in every field. It skips rows with IsPaired set.
func (p *Pairer) PairIdenticalRows(a, b Series, visit func(a, b *Signature)) {
	if len(a.Rows)+len(b.Rows) == 2 {
		if a.Rows[0].ContentHash == b.Rows[0].ContentHash && !a.Rows[0].IsPaired && !b.Rows[0].IsPaired {
			visit(a.Rows[0], b.Rows[0])
		}
		return
	}
	rowsByContent := make(map[uint64][]*Signature, len(b.Rows))
	for _, row := range b.Rows {
		if !row.IsPaired {
			rowsByContent[row.ContentHash] = append(rowsByContent[row.ContentHash], row)
		}
	}
	for _, row := range a.Rows {
		if candidates := rowsByContent[row.ContentHash]; len(candidates) > 0 && !row.IsPaired {
			rowsByContent[row.ContentHash] = candidates[1:]
			visit(row, candidates[0])
		}
	}
}

func hasTimeOverlap(a, b []*Signature, rule Rule) bool {
	return a[0].Micros+rule.shiftMicros-rule.ToleranceMicros <= b[len(b)-1].Micros &&
		b[0].Micros <= a[len(a)-1].Micros+rule.shiftMicros+rule.ToleranceMicros
}

func (p *Pairer) isUnpaired(row *Signature) bool { return row.lastPassID != p.passID && !row.IsPaired }

func (p *Pairer) appendUnpaired(unpairedRows, rows []*Signature) []*Signature {
	for _, row := range rows {
		if p.isUnpaired(row) {
			unpairedRows = append(unpairedRows, row)
		}
	}
	return unpairedRows
}

// pairByPayer joins two lists that are sorted by payer and time.
func (p *Pairer) pairByPayer(a, b []*Signature) {
	for len(a) > 0 && len(b) > 0 {
		payer := min(a[0].getPayer(), b[0].getPayer())
		endA := countPayerRows(a, payer)
		endB := countPayerRows(b, payer)
		p.pairInOrder(a[:endA], b[:endB])
		a = a[endA:]
		b = b[endB:]
	}
}

func countPayerRows(rows []*Signature, payer uint32) int {
	rowCount := 0
	for rowCount < len(rows) && rows[rowCount].getPayer() == payer {
		rowCount++
	}
	return rowCount
}

// pairInOrder pairs each row of a with the earliest unpaired matching row of b.
func (p *Pairer) pairInOrder(a, b []*Signature) {
	for _, row := range a {
		if !p.isUnpaired(row) {
			continue
		}
		timestampMicros := row.Micros + p.rule.shiftMicros
		for len(b) > 0 && (!p.isUnpaired(b[0]) || b[0].Micros < timestampMicros-p.rule.ToleranceMicros) {
			b = b[1:]
		}
		for _, candidate := range b[:min(len(b), maxCandidates)] {
			if candidate.Micros > timestampMicros+p.rule.ToleranceMicros {
				break
			}
			if p.isUnpaired(candidate) && p.canMatch(row, candidate) {
				p.addPair(row, candidate)
				break
			}
		}
	}
}

func (p *Pairer) addPair(a, b *Signature) {
	a.lastPassID = p.passID
	b.lastPassID = p.passID
	p.pairCount++
	if p.visit != nil {
		p.visit(a, b)
	}
}

func (p *Pairer) canMatch(a, b *Signature) bool {
	switch {
	case a.idKind == usage.ResponseID && b.idKind == usage.ResponseID:
		return false
	case p.isSameSource && a.idKind != usage.NoID && b.idKind != usage.NoID:
		// The key of a short id includes the timestamp, whose precision can differ between exports.
		if a.idKind != usage.ShortID || a.idHash != b.idHash {
			return false
		}
	}
	return p.rule.IgnoresCustomer || HaveCompatiblePayers(a, b)
}

// HaveCompatiblePayers compares customers if both rows have one, and otherwise users. An absent value matches any
// value.
func HaveCompatiblePayers(a, b *Signature) bool {
	if a.Customer != 0 && b.Customer != 0 {
		return a.Customer == b.Customer
	}
	return a.User == 0 || b.User == 0 || a.User == b.User
}
