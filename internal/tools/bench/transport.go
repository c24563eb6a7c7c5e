//go:build linux

package main

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"time"
)

// synchronousTransport performs each request on the caller's goroutine, as the PostgreSQL client does. http.Transport
// adds two goroutines per connection, and the load generator shares CPU cores with the measured process.
type synchronousTransport struct{ idleConnections chan *pooledConnection }

// pooledConnection is also the body of its current response. Close returns it to the pool.
type pooledConnection struct {
	io.Reader
	socket      net.Conn
	buffer      *bufio.ReadWriter
	transport   *synchronousTransport
	shouldClose bool
}

func (t *synchronousTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	var connection *pooledConnection
	select {
	case connection = <-t.idleConnections:
	default:
		socket, err := new(net.Dialer).DialContext(request.Context(), "tcp", request.URL.Host)
		if err != nil {
			return nil, err
		}
		connection = &pooledConnection{
			socket:    socket,
			buffer:    bufio.NewReadWriter(bufio.NewReader(socket), bufio.NewWriter(socket)),
			transport: t,
		}
	}
	if err := errors.Join(
		connection.socket.SetDeadline(time.Now().Add(callTimeout)),
		request.Write(connection.buffer.Writer),
		connection.buffer.Flush(),
	); err != nil {
		return nil, errors.Join(err, connection.socket.Close())
	}
	response, err := http.ReadResponse(connection.buffer.Reader, request)
	if err != nil {
		return nil, errors.Join(err, connection.socket.Close())
	}
	connection.Reader, connection.shouldClose, response.Body = response.Body, response.Close, connection
	return response, nil
}

func (c *pooledConnection) Close() error {
	if _, err := io.Copy(io.Discard, c.Reader); err == nil && !c.shouldClose {
		select {
		case c.transport.idleConnections <- c:
			return nil
		default:
		}
	}
	return c.socket.Close()
}

func (t *synchronousTransport) CloseIdleConnections() {
	for len(t.idleConnections) > 0 {
		_ = (<-t.idleConnections).socket.Close()
	}
}
