package nri

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"cudafit/internal/version"
)

// serve answers /metrics, /healthz and /readyz until the server is closed.
func serve(address string, p *plugin, decisions, stored prometheus.Collector) (*http.Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--metrics-address: %w", err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(p.collectors()...)
	registry.MustRegister(decisions, stored, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	// The limit and the lack of compression keep a flood of scrapes within the pod's memory.
	options := promhttp.HandlerOpts{MaxRequestsInFlight: 8, DisableCompression: true}
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, options))
	mux.Handle("GET /healthz", check(p.healthy))
	mux.Handle("GET /readyz", check(p.ready))
	server := &http.Server{
		Handler:        mux,
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   10 * time.Second,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 16 << 10,
		ConnState:      (&connections{}).track,
	}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			p.log.Error("metrics are no longer served", "why", err)
		}
	}()
	p.log.Info("serving metrics", "address", listener.Addr().String())
	return server, nil
}

// healthy fails only for what a restart fixes: the plugin installs the hook again when it starts.
func (p *plugin) healthy() error { return runnable(p.entry) }

// ready reports whether a GPU container that is made now gets the hook.
func (p *plugin) ready() error {
	if !p.connected.Load() {
		return errors.New("not connected to the runtime")
	}
	return p.healthy()
}

func check(test func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := test(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}

func (p *plugin) collectors() []prometheus.Collector {
	return []prometheus.Collector{
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "cudafit_build_info", Help: "The plugin's version.",
			ConstLabels: prometheus.Labels{"version": version.Version},
		}, func() float64 { return 1 }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "cudafit_nri_ready", Help: "1 if a GPU container that is made now gets the hook.",
		}, func() float64 {
			if p.ready() != nil {
				return 0
			}
			return 1
		}),
		prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "cudafit_nri_connections_total", Help: "Connections made to the runtime.",
		}, func() float64 { return float64(p.connections.Load()) }),
		prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "cudafit_nri_hooks_added_total", Help: "Containers that were given the hook.",
		}, func() float64 { return float64(p.hooked.Load()) }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "cudafit_nri_missed_containers", Help: "Live GPU containers that the plugin could not give the hook.",
		}, func() float64 { return float64(p.countMissed()) }),
	}
}

// maxConnections keeps idle clients from taking the pod past its memory limit.
const maxConnections = 128

// connections closes the one that has waited longest when there are too many. To refuse the newest would let
// idle clients shut out the kubelet's probes.
type connections struct {
	mutex sync.Mutex
	open  []net.Conn
}

func (c *connections) track(conn net.Conn, state http.ConnState) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	switch state {
	case http.StateNew:
		if c.open = append(c.open, conn); len(c.open) > maxConnections {
			_ = c.open[0].Close() // it may have ended by itself
			c.open = c.open[1:]
		}
	case http.StateClosed:
		c.open = slices.DeleteFunc(c.open, func(other net.Conn) bool { return other == conn })
	default:
	}
}
