package nri

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func TestIdleConnectionsGiveWayToNewOnes(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ConnState = (&connections{}).track
	server.Start()
	defer server.Close()
	var idle []net.Conn
	for range 2 * maxConnections {
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = conn.Close() }() // the server may have done so
		idle = append(idle, conn)
	}
	response, err := server.Client().Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	for i, conn := range idle[:maxConnections] {
		_ = conn.SetReadDeadline(time.Now().Add(time.Minute)) // it is open
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Fatalf("connection %d: %v", i, err)
		}
	}
}
