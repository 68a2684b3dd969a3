package image

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/remote"
)

const (
	// TimeoutVariable sets how long a registry may be silent in the middle of an answer.
	TimeoutVariable = "CUDAFIT_REGISTRY_TIMEOUT"
	defaultTimeout  = 30 * time.Second
)

// watchfulTransport gives up on an answer that has stopped coming. net/http bounds only the wait for
// the header, or else the whole download, which for a large layer may rightly take hours.
type watchfulTransport struct {
	http.RoundTripper
	timeout time.Duration
}

func newTransport(authorities *x509.CertPool) (http.RoundTripper, error) {
	timeout := defaultTimeout
	if setting := os.Getenv(TimeoutVariable); setting != "" {
		parsed, err := time.ParseDuration(setting)
		if err != nil || parsed <= 0 {
			return nil, fmt.Errorf("%s: %q is no duration such as 90s or 5m", TimeoutVariable, setting)
		}
		timeout = parsed
	}
	connections := remote.DefaultTransport.(*http.Transport).Clone()
	connections.TLSClientConfig = &tls.Config{RootCAs: authorities}
	// A pull-through cache may fetch a blob itself before it begins to answer.
	connections.ResponseHeaderTimeout = 2 * max(timeout, defaultTimeout)
	return watchfulTransport{connections, timeout}, nil
}

// RoundTrip is part of http.RoundTripper.
func (t watchfulTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(request.Context())
	response, err := t.RoundTripper.RoundTrip(request.WithContext(ctx))
	if err != nil {
		cancel()
		return nil, err
	}
	response.Body = &watchedBody{ReadCloser: response.Body, host: request.URL.Host, timeout: t.timeout, cancel: cancel}
	return response, nil
}

type watchedBody struct {
	io.ReadCloser
	host    string
	timeout time.Duration
	cancel  context.CancelFunc
}

// Read counts only the time spent waiting, so a slow disk here is not held against the registry.
func (b *watchedBody) Read(buffer []byte) (int, error) {
	alarm := time.AfterFunc(b.timeout, b.cancel)
	n, err := b.ReadCloser.Read(buffer)
	if inTime := alarm.Stop(); !inTime && !errors.Is(err, io.EOF) {
		return n, fmt.Errorf("the registry %s has stalled: it sent nothing for %s; try again, or raise %s",
			b.host, b.timeout, TimeoutVariable)
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.cancel()
	return b.ReadCloser.Close()
}
