package billingfile

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"tokenmargin/ingest/schema"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/pricing/catalog"
)

var (
	// nonUsagePattern matches charges other than model usage, but not part of a model name such as tax-helper.
	// usageChargePattern takes precedence, as in "Usage before tax".
	nonUsagePattern = regexp.MustCompile(
		`(?i)(?:^|[ (])(tax(?:es)?|vat|gst|top.?ups?|recharge|reload|prepaid|prepayment|credits?|payment|purchase)(?:$|[ ,)])`,
	)
	usageChargePattern = regexp.MustCompile(`(?i)^(api )?usage\b|\b(excl\w*|before|without|used)\b`)

	modelServicePattern = regexp.MustCompile(`(?i)bedrock|openai|anthropic|claude|gemini api|generative|foundry models`)
	// An AI platform also bills for training, notebooks and speech.
	aiPlatformPattern  = regexp.MustCompile(`(?i)^ai and machine learning|vertex|cognitive services|azure ai|foundry`)
	modelChargePattern = regexp.MustCompile(`(?i)token|openai|gemini|claude|gpt`)
	cloudVendorPattern = regexp.MustCompile(
		`(?i)\b(aws|amazon|microsoft|azure|google|oracle|alibaba|tencent|huawei|ibm|databricks|snowflake)\b`,
	)
	bedrockModelPattern = regexp.MustCompile(`(?i)^(.+?) *\(Amazon Bedrock Edition\)`)

	searchChargePattern = regexp.MustCompile(`(?i)web.?search`)
	// OpenAI line items look like "batch api | gpt-5-mini, cached input" and "gpt-image-1 image, output".
	lineItemPattern = regexp.MustCompile(`^(?:.*\| *)?([^,]*?)(?: (?:text|image|audio))? *(?:,.*)?$`)
	// Claude model IDs before version 4 put the version before the family name.
	legacyClaudePattern = regexp.MustCompile(`^claude-(haiku|sonnet|opus)-(3(?:-\d)?)$`)
)

func getServiceName(row value.Object) string {
	return strings.Clone(cmp.Or(row.GetValue("ServiceName", "ServiceCategory").String(), "(unnamed)"))
}

// isModelUsage reports whether a FOCUS row is a charge for model requests.
func isModelUsage(row value.Object) bool {
	getText := func(names ...string) string { return row.GetValue(names...).String() }
	service := getText("ServiceName")
	category := getText("ServiceCategory")
	provider := getText("ProviderName", "ServiceProviderName")
	switch {
	case modelServicePattern.MatchString(service),
		modelServicePattern.MatchString(getText("ServiceSubcategory")),
		modelServicePattern.MatchString(provider):
		return true
	case !aiPlatformPattern.MatchString(category) && !aiPlatformPattern.MatchString(service):
		return false
	}
	return !cloudVendorPattern.MatchString(provider) ||
		modelChargePattern.MatchString(getText("PricingUnit")+getText("ConsumedUnit")+getText("ChargeDescription"))
}

// normalizeBillProvider returns the catalog's provider name for the name of a bill's issuer.
func normalizeBillProvider(name string) string {
	name = value.NormalizeKeyword(name)
	switch key := value.NormalizeName(name); {
	case strings.HasPrefix(key, "microsoft"):
		return "azure"
	case strings.HasPrefix(key, "aws"):
		return "aws"
	}
	return cmp.Or(catalog.NormalizeProvider(name), strings.ToLower(name))
}

// getBillProvider returns the row's provider. For a resold model it returns the cloud vendor, not the model's
// developer.
func getBillProvider(row *schema.Row, exportFormat billing.BillFormat) string {
	switch {
	case exportFormat == billing.FormatOpenAI:
		return cmp.Or(normalizeBillProvider(row.GetText("provider")), "openai")
	case exportFormat.IsAnthropic():
		return cmp.Or(normalizeBillProvider(row.GetText("provider")), "anthropic")
	case exportFormat == billing.FormatFOCUS && bedrockModelPattern.MatchString(row.GetText("service")):
		return "aws"
	case exportFormat == billing.FormatFOCUS && cloudVendorPattern.MatchString(row.GetText("issuer")),
		!row.HasValue("provider") && row.HasValue("issuer"):
		return normalizeBillProvider(row.GetText("issuer"))
	}
	row.RequireFields("provider")
	return normalizeBillProvider(row.GetText("provider"))
}

// getBillModel returns the model or tool that the row charges for, or "" if the row specifies none.
func getBillModel(row *schema.Row, exportFormat billing.BillFormat) string {
	name := row.GetText("model")
	chargeType := row.GetText("type")
	switch {
	case searchChargePattern.MatchString(name + " " + chargeType + " " + row.GetText("description")):
		return billing.WebSearchModel
	case name != "":
	case exportFormat == billing.FormatOpenAI:
		// OpenAI's oldest line items name model groups, such as "Chat models".
		match := lineItemPattern.FindStringSubmatch(row.GetText("description"))
		if match != nil &&
			!strings.HasSuffix(match[1], " models") {
			name = match[1]
		}
	case exportFormat.IsAnthropic() && chargeType != "" && !strings.HasPrefix(chargeType, "token"):
		return "(" + strings.ReplaceAll(chargeType, "_", " ") + ")"
	case exportFormat == billing.FormatFOCUS:
		if match := bedrockModelPattern.FindStringSubmatch(row.GetText("service")); match != nil {
			name = match[1]
		}
	}
	// A display name, such as Claude Haiku 4.5.
	if lowerName := strings.ToLower(name); strings.HasPrefix(lowerName, "claude ") {
		return legacyClaudePattern.ReplaceAllString(
			strings.NewReplacer(" ", "-", ".", "-").Replace(lowerName),
			"claude-$2-$1",
		)
	}
	return name
}

// getExclusionCategory returns the category of a non-usage charge, such as "tax", or "" for a usage charge.
func getExclusionCategory(row *schema.Row, exportFormat billing.BillFormat) string {
	chargeType := value.NormalizeKeyword(row.GetText("type"))
	if exportFormat == billing.FormatFOCUS {
		if chargeType == "" || strings.EqualFold(chargeType, "usage") {
			return ""
		}
		return strings.ToLower(chargeType)
	}
	chargeType = strings.NewReplacer("_", " ", "-", " ").Replace(chargeType)
	for _, label := range []string{chargeType, cmp.Or(row.GetText("model"), row.GetText("description"))} {
		if usageChargePattern.MatchString(label) {
			break
		} else if match := nonUsagePattern.FindStringSubmatch(label); match != nil {
			return strings.ToLower(match[1])
		}
	}
	return ""
}

// getBillTier returns the row's service tier, or "" if the row specifies none.
func getBillTier(row *schema.Row) string {
	switch tier := strings.ToLower(row.GetText("service_tier")); {
	case row.GetValue("batch").IsTrue():
		return "batch"
	case row.GetValue("speed").MatchesAny("fast"):
		return "fast"
	case slices.Contains([]string{"default", "message"}, tier), tier == "" && row.HasValue("batch"):
		return "standard"
	default:
		return tier
	}
}

func formatNameList(names []string) string {
	const maxNames = 5
	if len(names) > maxNames {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNames], ", "), len(names)-maxNames)
	}
	return strings.Join(names, ", ")
}
