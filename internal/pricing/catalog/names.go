package catalog

import (
	"regexp"
	"slices"
	"strings"
)

// normalizeName returns the same key for names that differ only in case and separators, such as claude-sonnet-4.5 and
// claude-sonnet-4-5, or Vertex's x@20250929 and x-20250929.
func normalizeName(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '.' || r == '_' || r == ' ' || r == '@' {
			return '-'
		}
		return r
	}, strings.ToLower(strings.TrimSpace(name)))
}

var (
	bedrockIDPattern = regexp.MustCompile(`^(?:(global|regional|us|us-gov|eu|au|jp|in|ca|apac)\.)?` +
		`(?:ai21|amazon|anthropic|cohere|(deepseek)|google|meta|minimax|mistral|moonshot|moonshotai|nvidia|openai|qwen|writer|xai|zai)\.(.+)$`)
	bedrockVersionPattern = regexp.MustCompile(`(-v\d+(:\d+)?|(-1)?:\d+)(:\d+k)?$`)
	// Only version 1 may be omitted: titan-embed-text-v2 differs from titan-embed-text-v1.
	bedrockFirstVersionPattern = regexp.MustCompile(`(-v1(:\d+)?|(-1)?:\d+)(:\d+k)?$`)
	fineTuneIDPattern          = regexp.MustCompile(`^(ft:[^:]+):.*$|^(.+\.ft-).+$`)
	dateSuffixPattern          = regexp.MustCompile(`-(20\d\d(0\d|1[0-2])[0-3]\d|20\d\d-(0\d|1[0-2])-[0-3]\d|latest)$`)
	releaseSuffixPattern       = regexp.MustCompile(`-(preview|exp|beta|\d\d-\d\d|\d\d-20\d\d|0\d\d|\d{4})$`)
)

// parsedModelName is the result of parsing a logged model name.
type parsedModelName struct {
	// keys are ordered from most to least specific. The first exactKeyCount keys have only prefixes removed.
	keys          []string
	exactKeyCount int
	// providerPrefixes are the providers in the name's path, outermost first.
	providerPrefixes []string
	// impliedProvider is set if the name format is specific to one provider.
	impliedProvider string
	// geography is a Bedrock ID's prefix, or "regional" if the ID has none.
	geography string
}

func parseModelName(name string) (parsed parsedModelName) {
	name = strings.ToLower(strings.TrimSpace(name))
	if strings.HasPrefix(name, "arn:") {
		parsed.addKeys(name)
		parsed.impliedProvider = providerAWS
		name = name[strings.LastIndexByte(name, '/')+1:]
	}
	variants := []string{name}
	for {
		prefix, remainder, found := strings.Cut(name, "/")
		if !found {
			break
		}
		parsed.providerPrefixes = append(parsed.providerPrefixes, NormalizeProvider(prefix))
		name = remainder
		variants = append(variants, name)
	}
	if geography, baseName, ok := splitBedrockID(name); ok {
		parsed.impliedProvider = providerAWS
		parsed.geography = geography
		variants = append(variants, strings.TrimPrefix(name, geography+"."), baseName)
	} else if strings.Contains(name, "@") && !strings.HasPrefix(name, "@") {
		parsed.impliedProvider = providerGoogle
	}
	parsed.addKeys(variants...)
	parsed.exactKeyCount = len(parsed.keys)

	for i, variant := range variants {
		if parsed.impliedProvider == providerAWS || strings.Contains(variant, "claude-") {
			variant = trimBedrockVersion(variant)
		}
		variants[i] = fineTuneIDPattern.ReplaceAllString(strings.TrimSuffix(variant, "@default"), "$1$2")
	}
	parsed.addKeys(variants...)
	for _, variant := range variants {
		parsed.addKeys(dateSuffixPattern.ReplaceAllString(normalizeName(variant), ""))
	}
	return parsed
}

func (n *parsedModelName) addKeys(names ...string) {
	for _, name := range names {
		if key := normalizeName(name); key != "" && !slices.Contains(n.keys, key) {
			n.keys = append(n.keys, key)
		}
	}
}

// buildCatalogKeys returns keys plus the wildcard stems under which a public catalog may list a family of releases.
// Only release suffixes are removed, so x-mini never matches x.
func (n *parsedModelName) buildCatalogKeys() []string {
	keys := slices.Clone(n.keys)
	if len(keys) == 0 {
		return nil
	}
	for stem := keys[len(keys)-1]; ; stem = releaseSuffixPattern.ReplaceAllString(stem, "") {
		keys = append(keys, stem+"*")
		if !releaseSuffixPattern.MatchString(stem) {
			return keys
		}
	}
}

// splitBedrockID splits eu.anthropic.claude-x-v1:0 into eu and claude-x-v1:0.
func splitBedrockID(id string) (geography, name string, ok bool) {
	parts := bedrockIDPattern.FindStringSubmatch(id)
	if parts == nil {
		return "", id, false
	}
	geography = parts[1]
	name = parts[3]
	if geography == "" {
		geography = anyRegion
	}
	if parts[2] != "" { // Other providers call deepseek.r1 deepseek-r1.
		name = parts[2] + "-" + name
	}
	return geography, name, true
}

func trimBedrockVersion(name string) string {
	if strings.Contains(name, "claude-") && !strings.Contains(name, "claude-v") {
		return bedrockVersionPattern.ReplaceAllString(name, "")
	}
	return bedrockFirstVersionPattern.ReplaceAllString(name, "")
}

// Providers with provider-specific rules.
const (
	providerAnthropic  = "anthropic"
	providerAWS        = "aws"
	providerAzure      = "azure"
	providerDeepSeek   = "deepseek"
	providerGoogle     = "google"
	providerOpenAI     = "openai"
	providerOpenRouter = "openrouter"
)

// providerSubstrings are matched in order, so that azure.ai.openai resolves to Azure.
var providerSubstrings = [][2]string{
	{
		"openrouter",
		providerOpenRouter,
	},
	{"azure", providerAzure},
	{"bedrock", providerAWS},
	{"amazon", providerAWS},
	{"vertex", providerGoogle},
	{"gcp", providerGoogle},
	{
		"google",
		providerGoogle,
	},
	{"gemini", providerGoogle},
	{"anthropic", providerAnthropic},
	{"openai", providerOpenAI},
	{"deepseek", providerDeepSeek},
	{
		"mistral",
		"mistral",
	},
	{"cohere", "cohere"},
	{"fireworks", "fireworks"},
	{"together", "together"},
	{"groq", "groq"},
	{"moonshot", "moonshotai"},
	{"voyage", "voyageai"},
	{"zhipu", "zhipuai"},
	{"copilot", "github-copilot"},
	{"perplexity", "perplexity"},
	{"cerebras", "cerebras"},
	{"cloudflare", "cloudflare"},
}

var providerAliases = map[string]string{
	"xai": "x-ai", "grok": "x-ai", "z-ai": "zai", "claude": providerAnthropic, "-cf": "cloudflare", "unknown": "",
	"openai-decisions": "openai-decisions",
}

// NormalizeProvider returns the canonical name of a logged provider name. An unknown name is returned in lowercase.
func NormalizeProvider(name string) string {
	key := normalizeName(name)
	if canonicalName, ok := providerAliases[key]; ok {
		return canonicalName
	}
	if strings.HasPrefix(key, "huggingface") { // Hugging Face is a router with a separate price list per host.
		return key
	}
	if strings.HasPrefix(key, "xai-") {
		return "x-ai"
	}
	for _, rule := range providerSubstrings {
		if strings.Contains(key, rule[0]) {
			return rule[1]
		}
	}
	return key
}

func normalizeTier(tier string) string {
	tier = strings.ToLower(strings.TrimSpace(tier))
	if tier == "standard" || tier == "default" || tier == "auto" {
		return ""
	}
	return tier
}

// anyRegion is the region of a price list that applies to every non-global region.
const anyRegion = "regional"

func normalizeRegion(region string) string {
	region = strings.ToLower(strings.TrimSpace(region))
	if region == "global" || region == "not_available" {
		return ""
	}
	return region
}

// listFallbackRegions returns the regions whose rates apply to region, most specific first.
func listFallbackRegions(region string) []string {
	if region == "" {
		return []string{""}
	}
	geography, _, _ := strings.Cut(region, "-")
	if geography == "europe" {
		geography = "eu"
	}
	return []string{region, geography, anyRegion, ""}
}
