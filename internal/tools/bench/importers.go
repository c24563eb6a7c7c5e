//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/xuri/excelize/v2"

	"tokenmargin/sample-data/generator"
)

var importerFormats = []fileFormat{
	jsonLinesFormat, csvFormat, parquetFormat,
	{title: "JSON Lines, gzip", fileName: "usage.jsonl.gz", write: newGzipWriteFunc(jsonLinesFormat)},
	{title: "CSV, gzip", fileName: "usage.csv.gz", write: newGzipWriteFunc(csvFormat)},
	{title: "JSON array", fileName: "usage.json", write: writeJSONArray},
	{title: "XLSX", fileName: "usage.xlsx", write: writeWorkbook},
	{title: "OpenAI Chat responses", fileName: "openai-chat.jsonl", write: newLineWriteFunc(formatOpenAIChat)},
	{title: "OpenAI Responses", fileName: "openai-responses.jsonl", write: newLineWriteFunc(formatOpenAIResponse)},
	{title: "Anthropic Messages", fileName: "anthropic.jsonl", write: newLineWriteFunc(formatAnthropicMessage)},
	{
		title:            "Gemini responses",
		fileName:         "gemini.jsonl",
		write:            newLineWriteFunc(formatGeminiResponse),
		omitsCacheWrites: true,
	},
	{title: "Bedrock invocation logs", fileName: "bedrock.jsonl", write: newLineWriteFunc(formatBedrockLog)},
	{
		title:            "OpenRouter generations",
		fileName:         "openrouter.jsonl",
		write:            newLineWriteFunc(formatOpenRouterGeneration),
		omitsCacheWrites: true,
	},
	{title: "LiteLLM payloads", fileName: "litellm.jsonl", write: newLineWriteFunc(formatLiteLLMPayload)},
	{title: "Langfuse observations", fileName: "langfuse.jsonl", write: newLineWriteFunc(formatLangfuseObservation)},
	{title: "Helicone requests", fileName: "helicone.jsonl", write: newLineWriteFunc(formatHeliconeRequest)},
	{title: "Vercel AI SDK usage", fileName: "vercel.jsonl", write: newLineWriteFunc(formatVercelUsage)},
	{title: "Claude Code transcripts", fileName: "claude-code.jsonl", write: newLineWriteFunc(formatClaudeCodeTurn)},
	{title: "CloudEvents", fileName: "cloudevents.jsonl", write: newLineWriteFunc(formatCloudEvent)},
	{title: "OpenTelemetry spans, as JSON", fileName: "otlp.jsonl", write: newLineWriteFunc(formatOTLPSpan)},
}

// benchmarkImporters times the import of each input format into an empty store and verifies the stored totals.
func (b *benchmarkRunner) benchmarkImporters(ctx context.Context) error {
	for _, requestCount := range []int64{1000, min(b.wideRequestCount/8, excelize.TotalRows/2)} {
		config := newStandardConfig(requestCount)
		config.CustomerCount = int(min(requestCount/10, 50_000))
		dataset, err := b.loadDataset(ctx, "importers", config)
		if err != nil {
			return err
		}
		for _, format := range importerFormats {
			cost, err := b.timeImporter(ctx, dataset, format)
			cell := cost.String()
			if ctx.Err() != nil {
				return ctx.Err()
			} else if err != nil {
				cell = "**failed**"
				b.addFailure(format.title, err)
			}
			b.importerMatrix.setCell(format.title, formatThousands(dataset.Totals.RequestCount)+" requests", cell)
		}
	}
	return nil
}

func (b *benchmarkRunner) timeImporter(
	ctx context.Context,
	dataset *benchmarkDataset,
	format fileFormat,
) (resourceCost, error) {
	path, fileErr := dataset.preloadFile(ctx, format)
	store, err := b.createEmptyStore()
	if err := errors.Join(fileErr, err); err != nil {
		return resourceCost{}, err
	}
	syncFileSystems()
	cost, err := store.importUsage(ctx, path, importCounts{Accepted: dataset.Totals.RequestCount})
	if err != nil {
		return cost, err
	}
	expected := dataset.Totals
	if format.omitsCacheWrites {
		expected.UncachedInputTokens += expected.CacheWriteTokens
		expected.CacheWriteTokens = 0
	}
	_, err = store.verifyTotals(ctx, expected)
	return cost, err
}

func newGzipWriteFunc(format fileFormat) func(*generator.Company, io.Writer) error {
	return func(company *generator.Company, w io.Writer) error {
		compressor := gzip.NewWriter(w)
		return errors.Join(format.write(company, compressor), compressor.Close())
	}
}

// writeJSONArray writes all records on one line, as JSON.stringify does.
func writeJSONArray(company *generator.Company, w io.Writer) error {
	var lines strings.Builder
	if err := company.WriteUsage(&lines); err != nil {
		return err
	}
	_, err := fmt.Fprintf(w, "[%s]", strings.ReplaceAll(strings.TrimSpace(lines.String()), "\n", ","))
	return err
}

func writeWorkbook(company *generator.Company, w io.Writer) error {
	workbook := excelize.NewFile()
	defer workbook.Close()
	sheet, err := workbook.NewStreamWriter(workbook.GetSheetName(0))
	if err != nil {
		return err
	}
	rowNumber := 0
	appendRow := func(cells ...any) error {
		rowNumber++
		return sheet.SetRow(fmt.Sprint("A", rowNumber), cells)
	}
	err = appendRow(
		"id",
		"timestamp",
		"customer_id",
		"model",
		"uncached_input_tokens",
		"cache_read_tokens",
		"cache_write_tokens",
		"output_tokens",
	)
	if err != nil {
		return err
	}
	for record := range company.IterateRecords {
		request := newUsageRequest(record)
		err := appendRow(
			request.ID,
			request.Timestamp.Format(time.RFC3339Nano),
			request.CustomerID,
			request.Model,
			request.UncachedInputTokens,
			request.CacheReadTokens,
			request.CacheWriteTokens,
			request.OutputTokens,
		)
		if err != nil {
			return err
		}
	}
	return errors.Join(sheet.Flush(), workbook.Write(w))
}
