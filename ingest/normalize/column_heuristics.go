package normalize

import (
	"regexp"
	"strings"

	"tokenmargin/ingest/value"
)

// This file contains heuristics that infer the content of an unknown column from its name. The upload page applies the
// suggestions automatically, so no match is preferable to a false positive.

var (
	camelCaseBoundaryPattern = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	wordSeparatorPattern     = regexp.MustCompile(`[^a-z0-9]+`)
)

// splitNameIntoWords converts name to lower-case words separated by single spaces.
func splitNameIntoWords(name string) string {
	return strings.TrimSpace(
		wordSeparatorPattern.ReplaceAllString(
			strings.ToLower(camelCaseBoundaryPattern.ReplaceAllString(name, "$1 $2")),
			" ",
		),
	)
}

func compileAnyWordPattern(words string) *regexp.Regexp {
	return regexp.MustCompile(`\b(` + words + `)\b`)
}

func compileAllWordsPattern(words string) *regexp.Regexp {
	return regexp.MustCompile(`^(` + words + `)( ?(` + words + `))*$`)
}

var (
	modelPattern = regexp.MustCompile(`model|engine|deployment|llm`)

	timestampPattern = compileAnyWordPattern(
		`\w*timestamp|\w*datetime|date|when|created\w*|started|epoch|unix\w*|\w+ed (at|on)`,
	)
	// "time" can denote a duration, so it matches only if every word of the name is in timeNamePattern.
	timeWordPattern = compileAnyWordPattern(`\w*time|start|seconds`)
	timeNamePattern = compileAllWordsPattern(
		`time|start|begin|end|seconds|of|event|request|req|call|log|usage|span|invocation|creation|arrival|submit|local|utc|gmt|iso`,
	)
	nonTimestampPattern = compileAnyWordPattern(`duration|elapsed|latency|took|ttft|first|zone|tz|format|by|id`)

	tokenWordPattern = compileAnyWordPattern(`\w*tok\w*`)
	// A name without "tok" is a count only if all its words are listed here, which excludes names such as input_types.
	countNamePattern = compileAllWordsPattern(
		`input|output|in|out|prompt|completion|cache|cached|uncached|read|reads|write|writes|creation|w|o|with|without|usage|total|n|num|count|used|llm|gen|ai`,
	)
	nonCountPattern = compileAnyWordPattern(`types?|ids|details|per|text|tokenizer`)

	inputPattern      = regexp.MustCompile(`input|prompt|context|\bin(tok\w*)?\b|tok\w*in\b`)
	outputPattern     = regexp.MustCompile(`output|completion|generat|response|\bout(tok\w*)?\b|tok\w*out\b`)
	uncachedPattern   = compileAnyWordPattern(`(w o|without|no|non|not) cached?|uncached|miss`)
	cacheWritePattern = regexp.MustCompile(`writ|creat`)
	longTTLPattern    = compileAnyWordPattern(`1h|long`)
)

func isModelName(words string) bool { return modelPattern.MatchString(words) }

func isTimestampName(words string) bool {
	return timestampPattern.MatchString(words) && !nonTimestampPattern.MatchString(words) ||
		timeWordPattern.MatchString(words) && timeNamePattern.MatchString(words)
}

func isCountName(name string) bool {
	words := splitNameIntoWords(name)
	// Only the last segment of a nested path is restricted.
	lastSegmentWords := splitNameIntoWords(name[strings.LastIndex(name, ".")+1:])
	return isTokenLikeKey(value.NormalizeName(name)) && !nonCountPattern.MatchString(lastSegmentWords) &&
		(tokenWordPattern.MatchString(words) || countNamePattern.MatchString(lastSegmentWords))
}

func isCacheName(words string) bool {
	return strings.Contains(words, "cache") && !uncachedPattern.MatchString(words)
}

func isInputName(words string) bool { return inputPattern.MatchString(words) && !isCacheName(words) }

func isOutputName(words string) bool { return outputPattern.MatchString(words) && !isCacheName(words) }

func isCacheReadName(words string) bool {
	return isCacheName(words) && !cacheWritePattern.MatchString(words)
}

func isCacheWriteName(words string) bool {
	return isCacheName(words) && cacheWritePattern.MatchString(words) && !longTTLPattern.MatchString(words)
}
