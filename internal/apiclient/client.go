// Package apiclient calls the JSON API for commands: on the server that has locked the data directory or, if there is
// none, on an in-process handler.
package apiclient

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"tokenmargin/internal/usererror"
	"tokenmargin/web/api"
)

// ServerInfoFile names the file in the data directory that holds the running server's addresses and token.
const ServerInfoFile = "server.json"

// ServerInfo is the content of ServerInfoFile.
type ServerInfo struct {
	// ControlURL is a loopback address. Token is an admin key that is valid until the server exits.
	ControlURL string `json:"control"`
	Token      string `json:"token"`
	// PublicURL is the address for browsers.
	PublicURL string `json:"public"`
}

// Client sends API requests with admin permissions.
type Client struct {
	ctx            context.Context
	serverInfo     ServerInfo
	transport      http.RoundTripper
	closeWorkspace func() error
}

// GetPublicURL returns the server's address for browsers, or "" for an in-process client.
func (c *Client) GetPublicURL() string { return c.serverInfo.PublicURL }

// Close closes the workspace of an in-process client.
func (c *Client) Close() error { return c.closeWorkspace() }

// FormBody is a request body of URL-encoded fields.
type FormBody struct{ io.Reader }

// sendRequest returns the response body for a status below 300, or for 422, whose body reports errors per file.
func (c *Client) sendRequest(method, path string, query url.Values, body io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(
		c.ctx,
		method,
		c.serverInfo.ControlURL+path+"?"+query.Encode(),
		cmp.Or[io.Reader](body, http.NoBody),
	)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+c.serverInfo.Token)
	if _, isForm := body.(FormBody); isForm {
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode < 300 || response.StatusCode == http.StatusUnprocessableEntity {
		return response.Body, nil
	}
	defer response.Body.Close()
	var apiError api.ErrorResponse
	if err := json.NewDecoder(response.Body).Decode(&apiError); err != nil {
		return nil, fmt.Errorf("the server responded with status %d and no JSON error body", response.StatusCode)
	}
	return nil, usererror.List(apiError.Messages)
}

// CopyResponse sends a request and writes the response body to out.
func (c *Client) CopyResponse(out io.Writer, method, path string, query url.Values, body io.Reader) error {
	responseBody, err := c.sendRequest(method, path, query, body)
	if err != nil {
		return err
	}
	defer responseBody.Close()
	_, err = io.Copy(out, responseBody)
	return err
}

// DecodeResponse sends a request and decodes the JSON response body into destination.
func (c *Client) DecodeResponse(destination any, method, path string, query url.Values, body io.Reader) error {
	responseBody, err := c.sendRequest(method, path, query, body)
	if err != nil {
		return err
	}
	defer responseBody.Close()
	return json.NewDecoder(responseBody).Decode(destination)
}
