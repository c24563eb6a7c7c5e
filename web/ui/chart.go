package ui

import (
	"math"

	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
)

// Chart is the JSON specification rendered by static/charts.js. Its floating-point values only position the points;
// label text is formatted in Go from the exact values.
type Chart struct {
	// Description is the chart's accessible label.
	Description string `json:"-"`
	X           Axis   `json:"x"`
	Y           Axis   `json:"y"`
	// Categories, if non-empty, are the X axis labels, and Point.X is an index into them.
	Categories []string `json:"categories,omitempty"`
	// IsHorizontal draws the X axis vertically, from top to bottom.
	IsHorizontal bool     `json:"horizontal,omitempty"`
	Series       []Series `json:"series"`
	Markers      []Marker `json:"marks,omitempty"`
	// MoneyPrefix and MoneyDecimals format the axis ticks. ChartContainer sets them.
	MoneyPrefix   string `json:"moneyPrefix"`
	MoneyDecimals uint8  `json:"moneyDecimals"`
}

// Axis defines an axis title, tick unit and range.
type Axis struct {
	Title string   `json:"title"`
	Unit  Unit     `json:"unit,omitempty"`
	Min   *float64 `json:"min,omitempty"`
	Max   *float64 `json:"max,omitempty"`
	// IsFitToData allows the axis range to exclude 0.
	IsFitToData bool `json:"fit,omitempty"`
}

// Unit selects the tick label format.
type Unit string

// Unit values. On a UnitLogMoney axis, a coordinate is the base-10 logarithm of an amount.
const (
	UnitMoney    Unit = "money"
	UnitLogMoney Unit = "log-money"
	UnitShare    Unit = "share"
	UnitCount    Unit = "count"
)

// Color is the name of a color defined in the stylesheet.
type Color string

// Semantic colors. Use GetPaletteColor for series without a semantic color.
const (
	ColorRevenue  Color = "revenue"
	ColorCost     Color = "cost"
	ColorPositive Color = "good"
	ColorNegative Color = "bad"
	ColorNeutral  Color = "neutral"
)

// GetPaletteColor returns the categorical color for index, cycling through 6 colors.
func GetPaletteColor(index int) Color { return Color("series-" + string(rune('1'+index%6))) }

// GetGainColor returns ColorNegative if gain < 0 and ColorPositive otherwise.
func GetGainColor(gain money.Amount) Color {
	if gain.IsNegative() {
		return ColorNegative
	}
	return ColorPositive
}

// SeriesType selects how a series is rendered.
type SeriesType string

// SeriesType values. SeriesSpacer is an invisible bar that offsets the bars stacked on it.
const (
	SeriesBar     SeriesType = "bar"
	SeriesLine    SeriesType = "line"
	SeriesArea    SeriesType = "area"
	SeriesStep    SeriesType = "steps"
	SeriesScatter SeriesType = "dots"
	SeriesSpacer  SeriesType = "spacer"
)

// Series is a named sequence of data points.
type Series struct {
	Name      string     `json:"name"`
	Type      SeriesType `json:"shape"`
	Color     Color      `json:"tone,omitempty"`
	IsStacked bool       `json:"stacked,omitempty"`
	HasLabels bool       `json:"labels,omitempty"`
	Points    []Point    `json:"points"`
}

// Point is one data point. An undefined Y is encoded as null.
type Point struct {
	X float64       `json:"x"`
	Y report.Number `json:"y"`
	// Text is the formatted value. Title is the tooltip's label for X.
	Text  string `json:"text,omitempty"`
	Title string `json:"title,omitempty"`
	Color Color  `json:"tone,omitempty"`
	Link  string `json:"link,omitempty"`
}

// Marker is a labelled reference line at X, or at Y if X is nil.
type Marker struct {
	X     *float64 `json:"x,omitempty"`
	Y     *float64 `json:"y,omitempty"`
	Label string   `json:"label"`
}

// AddMoney appends an amount for the next category.
func (s *Series) AddMoney(currency money.Currency, money money.Optional) *Point {
	if !money.Known {
		return s.AddPoint(math.NaN(), report.UnknownPlaceholder)
	}
	return s.AddPoint(money.Amount.ToFloat64(), currency.FormatRounded(money.Amount))
}

// AddShare appends a share for the next category.
func (s *Series) AddShare(share report.Share) *Point {
	return s.AddPoint(float64(share), report.FormatPercent(share))
}

// AddPoint appends a point with value y and label text for the next category.
func (s *Series) AddPoint(y float64, text string) *Point {
	s.Points = append(s.Points, Point{X: float64(len(s.Points)), Y: report.Number(y), Text: text})
	return &s.Points[len(s.Points)-1]
}

// WaterfallStep is a total if IsTotal is set, and otherwise a change to the running total.
type WaterfallStep struct {
	Name    string
	Amount  money.Amount
	Color   Color
	IsTotal bool
}

// BuildWaterfallChart returns a waterfall chart of steps.
func BuildWaterfallChart(currency money.Currency, description, unit string, steps ...WaterfallStep) Chart {
	spacer := Series{Type: SeriesSpacer, IsStacked: true}
	bars := Series{Name: unit, Type: SeriesBar, IsStacked: true, HasLabels: true}
	chart := Chart{Description: description, Y: Axis{Title: unit, Unit: UnitMoney}}
	var runningTotal money.Amount
	for _, step := range steps {
		text := currency.FormatSigned(step.Amount)
		if step.IsTotal {
			runningTotal = money.Zero
			text = currency.FormatRounded(step.Amount)
		}
		nextTotal := runningTotal.Add(step.Amount)
		spacer.AddPoint(money.Min(runningTotal, nextTotal).ToFloat64(), "")
		bars.AddPoint(step.Amount.Abs().ToFloat64(), text).Color = step.Color
		chart.Categories = append(chart.Categories, step.Name)
		runningTotal = nextTotal
	}
	chart.Series = []Series{spacer, bars}
	return chart
}
