package billing

import (
	"cmp"
	"slices"
	"time"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/fx"
	"tokenmargin/internal/money"
)

// RevenueLine is one invoice line prepared for revenue recognition.
type RevenueLine struct {
	Customer string
	// Invoice is the invoice number, or its ID if it has no number.
	Invoice  string
	Status   InvoiceStatus
	IssueDay calendar.Day
	// The service period is [From, Until). If IsUndated is true, it is only the issue day.
	From, Until calendar.Day
	IsUndated   bool
	// RenewalDay, if not 0, is the first day billed in advance. Earlier days are billed in arrears.
	RenewalDay calendar.Day
	Type       LineType
	RevenueAmounts
	// OriginalAmount is the revenue in Currency, the invoice currency.
	OriginalAmount money.Amount
	Currency       money.Currency
	// IsUnconverted is true if RevenueAmounts is unknown because an exchange rate is missing.
	IsUnconverted bool
	// IsFromPayment is true if the line was synthesized from a payment, so it still includes any tax.
	IsFromPayment bool
}

// RevenueAmounts are in the reporting currency and exclude tax.
type RevenueAmounts struct {
	Billed, Credited, WrittenOff money.Amount
	PaymentFee                   money.Amount
}

// GetNetRevenue returns Billed - Credited - WrittenOff.
func (a RevenueAmounts) GetNetRevenue() money.Amount {
	return a.Billed.Sub(a.Credited).Sub(a.WrittenOff)
}

// GetRevenueInRange returns the line's straight-line revenue for the days [from, until).
func (l *RevenueLine) GetRevenueInRange(from, until calendar.Day) money.Amount {
	getCumulativeRevenue := func(day calendar.Day) money.Amount {
		return l.GetNetRevenue().MulRatio(int64(min(max(day, l.From), l.Until)-l.From), int64(l.Until-l.From))
	}
	return getCumulativeRevenue(max(from, until)).Sub(getCumulativeRevenue(from))
}

// SplitByAmount splits the line into a part that bills billedAmount and the remainder, which may be negative. The two
// sum to the original.
func (l RevenueLine) SplitByAmount(billedAmount money.Amount) (firstPart, remainder RevenueLine) {
	firstPart = l
	remainder = l
	splitAmount := func(amount money.Amount) (money.Amount, money.Amount) {
		if billedAmount == l.Billed || l.Billed.IsZero() {
			return amount, money.Zero
		}
		share := amount.MulDiv(billedAmount, l.Billed)
		return share, amount.Sub(share)
	}
	firstPart.Billed, remainder.Billed = billedAmount, l.Billed.Sub(billedAmount)
	firstPart.Credited, remainder.Credited = splitAmount(l.Credited)
	remainder.PaymentFee = money.Zero
	if !remainder.Billed.IsNegative() {
		firstPart.PaymentFee, remainder.PaymentFee = splitAmount(l.PaymentFee)
	}
	firstPart.OriginalAmount, remainder.OriginalAmount = splitAmount(l.OriginalAmount)
	if l.Status == StatusUncollectible {
		firstPart.WrittenOff = firstPart.Billed.Sub(firstPart.Credited)
		remainder.WrittenOff = remainder.Billed.Sub(remainder.Credited)
	}
	return firstPart, remainder
}

// StaleRateUsage records that a rate dated RateDay was used for invoices issued on a much later Day.
type StaleRateUsage struct {
	Currency     money.Currency
	RateDay, Day calendar.Day
	// The invoices' service periods are within [From, Until).
	From, Until calendar.Day
}

// RevenueSchedule holds the revenue lines of all invoices.
type RevenueSchedule struct {
	// Lines are sorted by From.
	Lines []RevenueLine
	// FirstIssueDay and LastIssueDay are the earliest and latest invoice issue days.
	FirstIssueDay, LastIssueDay calendar.Day
	// MissingRates holds the earliest missing exchange rate per currency.
	MissingRates []fx.MissingRate
	StaleRates   []StaleRateUsage
}

// BuildRevenueSchedule converts each invoice at the exchange rate of its issue day, when its amount became fixed,
// regardless of the service period.
func (r *Records) BuildRevenueSchedule(zone *time.Location, rates *fx.Table, fees *PaymentFees) *RevenueSchedule {
	builder := &revenueScheduleBuilder{
		FirstIssueDay: calendar.MaxDay,
		billing:       r,
		zone:          zone,
		rates:         rates,
		fees:          fees,
	}
	index := r.buildInvoiceIndex()
	for _, matchedInvoice := range index.invoices {
		if len(matchedInvoice.Lines) > 0 {
			builder.addInvoice(matchedInvoice)
		}
	}
	for _, creditNote := range index.orphanCreditNotes {
		day := creditNote.IssuedAt.GetDay(zone)
		credited, isConverted := builder.convertAmount(creditNote.Amount, creditNote.Currency, day, nil)
		builder.Lines = append(builder.Lines, RevenueLine{
			Customer:       creditNote.Customer,
			Invoice:        creditNote.Invoice,
			IssueDay:       day,
			From:           day,
			Until:          day + 1,
			Type:           LineTypeOneOff,
			Credited:       credited,
			OriginalAmount: creditNote.Amount.Neg(),
			Currency:       creditNote.Currency,
			IsUnconverted:  !isConverted,
		})
	}
	builder.collectStaleRates()
	slices.SortStableFunc(builder.Lines, func(a, b RevenueLine) int { return cmp.Compare(a.From, b.From) })
	return &builder.RevenueSchedule
}

type revenueScheduleBuilder struct {
	RevenueSchedule
	billing *Records
	zone    *time.Location
	rates   *fx.Table
	fees    *PaymentFees
}

func (b *revenueScheduleBuilder) collectStaleRates() {
	indexByKey := map[StaleRateUsage]int{}
	for i := range b.Lines {
		line := &b.Lines[i]
		quote, hasQuote := b.rates.GetHistory(line.Currency).FindQuote(line.IssueDay)
		if !hasQuote || !quote.IsStale(line.IssueDay) || line.OriginalAmount.IsZero() {
			continue
		}
		key := StaleRateUsage{
			Currency: line.Currency,
			RateDay:  quote.RateDay,
			Day:      line.IssueDay,
			From:     calendar.MaxDay,
		}
		if _, exists := indexByKey[key]; !exists {
			indexByKey[key] = len(b.StaleRates)
			b.StaleRates = append(b.StaleRates, key)
		}
		staleRate := &b.StaleRates[indexByKey[key]]
		staleRate.From = min(staleRate.From, line.From)
		staleRate.Until = max(staleRate.Until, line.Until)
	}
}

func (b *revenueScheduleBuilder) addInvoice(matchedInvoice *invoiceWithPayments) {
	issueDay := matchedInvoice.GetEffectiveDate().GetDay(b.zone)
	b.FirstIssueDay = min(b.FirstIssueDay, issueDay)
	b.LastIssueDay = max(b.LastIssueDay, issueDay)
	credits := matchedInvoice.allocateCreditsToLines()
	fees := matchedInvoice.allocateToLines(b.computePaymentFee(matchedInvoice, issueDay))
	for i, line := range matchedInvoice.Lines {
		originalAmounts := RevenueAmounts{Billed: line.Amount, Credited: credits[i]}
		switch matchedInvoice.Status {
		case StatusVoid:
			originalAmounts = RevenueAmounts{}
		case StatusUncollectible:
			originalAmounts.WrittenOff = originalAmounts.GetNetRevenue()
		}
		revenueLine := RevenueLine{
			Customer:       matchedInvoice.Customer,
			Invoice:        cmp.Or(matchedInvoice.Number, matchedInvoice.ID),
			Status:         matchedInvoice.Status,
			IssueDay:       issueDay,
			From:           issueDay,
			IsUndated:      line.From.IsZero(),
			Type:           b.billing.inferLineType(matchedInvoice.Invoice, &line),
			OriginalAmount: originalAmounts.GetNetRevenue(),
			Currency:       matchedInvoice.Currency,
			IsFromPayment:  matchedInvoice.isSynthetic,
		}
		if !revenueLine.IsUndated {
			revenueLine.From = line.From.GetDay(b.zone)
			revenueLine.Until = line.Until.GetDay(b.zone)
		}
		day := line.RenewsAt.GetDay(b.zone)
		if !line.RenewsAt.IsZero() && day > revenueLine.From &&
			day < revenueLine.Until {
			revenueLine.RenewalDay = day
		}
		revenueLine.Until = max(revenueLine.Until, revenueLine.From+1)
		revenueLine.PaymentFee = fees[i]
		billedAmount, isConverted := b.convertAmount(
			originalAmounts.Billed,
			matchedInvoice.Currency,
			issueDay,
			matchedInvoice.payments,
		)
		revenueLine.Billed = billedAmount
		revenueLine.IsUnconverted = !isConverted
		revenueLine.Credited, _ = b.convertAmount(
			originalAmounts.Credited,
			matchedInvoice.Currency,
			issueDay,
			matchedInvoice.payments,
		)
		if matchedInvoice.Status == StatusUncollectible {
			revenueLine.WrittenOff = revenueLine.GetNetRevenue()
		}
		b.Lines = append(b.Lines, revenueLine)
	}
}

// arrearsTolerance allows for an invoice issued shortly before its period ends.
const arrearsTolerance = time.Hour

// HasEndedBy reports whether the line's service period ended before timestamp plus arrearsTolerance.
func (l *InvoiceLine) HasEndedBy(timestamp calendar.Timestamp) bool {
	return !l.Until.IsZero() && l.Until.ToTime().Before(timestamp.ToTime().Add(arrearsTolerance))
}

// inferLineType infers the type of a total-only invoice from its subscription: fees are billed in advance and usage in
// arrears. The result is not stored, because the subscription may be imported later.
func (r *Records) inferLineType(invoice *Invoice, line *InvoiceLine) LineType {
	if invoice.LineDetail != DetailTotalOnly || line.Type != LineTypeCombined || line.From.IsZero() ||
		!line.RenewsAt.IsZero() {
		return line.Type
	}
	subscription := findByID(r.Subscriptions, getSubscriptionID, invoice.Subscription)
	if subscription == nil {
		return LineTypeCombined
	}
	meteredCount := 0
	for _, item := range subscription.Items {
		if price := findByID(r.Prices, getPriceID, item.PriceID); price != nil && price.IsMetered {
			meteredCount++
		}
	}
	switch {
	case meteredCount > 0 && meteredCount == len(subscription.Items) && len(subscription.ItemHistory) == 0:
		return LineTypeUsage
	case !line.HasEndedBy(invoice.IssuedAt):
		return LineTypeFee
	case meteredCount > 0:
		return LineTypeUsage
	}
	return LineTypeCombined
}

// convertAmount converts to the reporting currency, falling back to the settlement rate of one of payments. If both
// fail, it records the missing rate.
func (b *revenueScheduleBuilder) convertAmount(
	amount money.Amount,
	sourceCurrency money.Currency,
	day calendar.Day,
	payments []*Payment,
) (money.Amount, bool) {
	if convertedAmount, ok := b.rates.ConvertAmount(amount, sourceCurrency, day); ok {
		return convertedAmount, true
	}
	for _, payment := range payments {
		if payment.SettlementCurrency == "" || !payment.Amount.IsPositive() || !payment.SettledAmount.IsPositive() {
			continue
		}
		if sourceCurrency == payment.Currency {
			exchangedAmount := amount.MulDiv(payment.SettledAmount, payment.Amount)
			if convertedAmount, ok := b.rates.ConvertAmount(exchangedAmount, payment.SettlementCurrency, day); ok {
				return convertedAmount, true
			}
		}
		if sourceCurrency == payment.SettlementCurrency {
			exchangedAmount := amount.MulDiv(payment.Amount, payment.SettledAmount)
			if convertedAmount, ok := b.rates.ConvertAmount(exchangedAmount, payment.Currency, day); ok {
				return convertedAmount, true
			}
		}
	}
	i := slices.IndexFunc(b.MissingRates, func(missingRate fx.MissingRate) bool {
		return missingRate.From == sourceCurrency
	})
	if i >= 0 {
		b.MissingRates[i].Day = min(b.MissingRates[i].Day, day)
	} else {
		b.MissingRates = append(b.MissingRates, fx.MissingRate{
			From: sourceCurrency,
			To:   b.rates.GetTargetCurrency(),
			Day:  day,
		})
	}
	return money.Zero, false
}

// computePaymentFee returns the fees reported by the invoice's payments, or else the fee from the configured
// PaymentFees.
func (b *revenueScheduleBuilder) computePaymentFee(
	matchedInvoice *invoiceWithPayments,
	issueDay calendar.Day,
) (total money.Amount) {
	hasActualFee := false
	for _, payment := range matchedInvoice.payments {
		if payment.Fee != nil {
			fee, _ := b.convertAmount(
				*payment.Fee,
				cmp.Or(payment.SettlementCurrency, payment.Currency),
				issueDay,
				matchedInvoice.payments,
			)
			total = total.Add(fee)
			hasActualFee = true
		}
	}
	if hasActualFee || b.fees == nil || !matchedInvoice.getGrossAmount().IsPositive() ||
		matchedInvoice.Status == StatusVoid ||
		matchedInvoice.Status == StatusUncollectible {
		return total
	}
	grossAmount, _ := b.convertAmount(
		matchedInvoice.getGrossAmount(),
		matchedInvoice.Currency,
		issueDay,
		matchedInvoice.payments,
	)
	fixedFee, _ := b.convertAmount(b.fees.FixedFee, b.fees.Currency, issueDay, nil)
	return b.fees.ComputePercentageFee(grossAmount).Add(fixedFee)
}

// ComputePercentageFee returns Percent percent of an amount.
func (f *PaymentFees) ComputePercentageFee(amount money.Amount) money.Amount {
	return amount.Mul(f.Percent.MulRatio(1, 100))
}
