package api

import (
	"fmt"
	"io"
	"mime"
	"net/http"

	"github.com/klauspost/compress/gzip"
	"github.com/labstack/echo/v4"
	"google.golang.org/protobuf/encoding/protowire"

	"tokenmargin/internal/usererror"
)

func (h *Handler) handlePostTraces(c echo.Context) error {
	importOptions, err := parseLiveOptions(c)
	if err != nil {
		return err
	}
	contentType, _, _ := mime.ParseMediaType(c.Request().Header.Get(echo.HeaderContentType))
	if contentType != ProtobufMediaType && contentType != echo.MIMEApplicationJSON {
		return echo.NewHTTPError(
			http.StatusUnsupportedMediaType,
			"Send OTLP with the Content-Type "+ProtobufMediaType+" or application/json.",
		)
	}
	reader := c.Request().Body
	if c.Request().Header.Get(echo.HeaderContentEncoding) == "gzip" {
		reader, err = gzip.NewReader(reader)
		if err != nil {
			return usererror.Newf("the body is marked as gzip but is not: %v", err)
		}
	}
	body, err := io.ReadAll(http.MaxBytesReader(c.Response().Writer, reader, maxTraceBytes))
	if len(body) == maxTraceBytes && err != nil {
		return err
	} else if err != nil {
		return usererror.Newf("the body is cut off: %v", err)
	}
	importResult, err := h.Workspace.Importer.ReceiveTraces(
		c.Request().Context(),
		body,
		contentType == ProtobufMediaType,
		importOptions,
	)
	h.Metrics.RecordUsageMetrics(&importResult, importOptions, err)
	if err != nil {
		return err
	}
	var response TraceResponse
	if importResult.Rejected > 0 {
		response.PartialSuccess = &partialSuccess{
			RejectedSpans: importResult.Rejected,
			ErrorMessage:  fmt.Sprintf("%s: %s", importResult.Rejections[0].Field, importResult.Rejections[0].Reason),
		}
	}
	if contentType == ProtobufMediaType {
		return c.Blob(http.StatusOK, ProtobufMediaType, response.marshalProtobuf())
	}
	return c.JSON(http.StatusOK, response)
}

// TraceResponse mirrors OTLP's ExportTraceServiceResponse. Importing the generated type would add a dependency on
// gRPC.
type TraceResponse struct {
	PartialSuccess *partialSuccess `json:"partialSuccess,omitempty"`
}

type partialSuccess struct {
	RejectedSpans int64  `json:"rejectedSpans,string"`
	ErrorMessage  string `json:"errorMessage"`
}

func (r TraceResponse) marshalProtobuf() []byte {
	if r.PartialSuccess == nil {
		return nil
	}
	partialSuccessBytes := protowire.AppendVarint(
		protowire.AppendTag(nil, 1, protowire.VarintType),
		uint64(r.PartialSuccess.RejectedSpans),
	)
	partialSuccessBytes = protowire.AppendString(
		protowire.AppendTag(partialSuccessBytes, 2, protowire.BytesType),
		r.PartialSuccess.ErrorMessage,
	)
	return protowire.AppendBytes(protowire.AppendTag(nil, 1, protowire.BytesType), partialSuccessBytes)
}
