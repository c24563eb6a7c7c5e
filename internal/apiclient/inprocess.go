package apiclient

import (
	"cmp"
	"errors"
	"io"
	"net/http"
)

// inProcessTransport passes a request directly to a handler, so that an *os.File body keeps its type.
type inProcessTransport struct{ handler http.Handler }

func (t inProcessTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	reader, writer := io.Pipe()
	w := &pipeResponseWriter{PipeWriter: writer, header: http.Header{}, statusChannel: make(chan int, 1)}
	go func() {
		var err error
		defer func() {
			if recover() != nil {
				err = errors.New(
					"the output is incomplete, because reading the data failed; run tokenmargin report usage to see why",
				)
			}
			w.WriteHeader(http.StatusOK)
			writer.CloseWithError(cmp.Or(err, request.Context().Err()))
		}()
		t.handler.ServeHTTP(w, request)
	}()
	return &http.Response{StatusCode: <-w.statusChannel, Body: reader}, nil
}

type pipeResponseWriter struct {
	*io.PipeWriter
	header           http.Header
	statusChannel    chan int
	hasWrittenHeader bool
}

func (w *pipeResponseWriter) Header() http.Header { return w.header }

func (w *pipeResponseWriter) WriteHeader(status int) {
	if !w.hasWrittenHeader {
		w.hasWrittenHeader = true
		w.statusChannel <- status
	}
}
