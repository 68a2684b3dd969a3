# The file VERSION has the release. Each later commit gives a version such as 0.3.0+2.g1a2b3c4, which sorts after it.
RELEASE := $(shell cat VERSION)
LATER   := $(filter-out 0,$(shell [ -e .git ] && git rev-list --count "$$(git rev-list -1 HEAD -- VERSION)..HEAD" 2>/dev/null))
VERSION := $(RELEASE)$(if $(LATER),+$(LATER).g$(shell git rev-parse --short=7 HEAD))
GO      ?= go
BIN     ?= bin
LDFLAGS ?= -s -w -buildid= -X cudafit/internal/version.Version=$(VERSION)
# Without cgo the hook is static, and the probe names no version of glibc.
BUILD    = CGO_ENABLED=0 $(GO) build -trimpath -buildvcs=false -ldflags '$(LDFLAGS)'

.PHONY: all version demo unit test gpu-test bench profile lint vulncheck clean

all:
	$(BUILD) -o $(BIN)/ ./cmd/...

version:
	@echo '$(VERSION)'

demo: all
	@$(GO) run ./tests/demo

# No root, no network and no containers. A test that needs any of them skips.
unit:
	CUDAFIT_TEST_UNIT=1 $(GO) test ./internal/...

test: all
	$(GO) test -count=1 -timeout 60m ./...

# On a GPU host, as root.
gpu-test: all
	$(GO) test -count=1 -v -tags gpu ./tests/gpu

# As root. PEER is the path of nvidia-cdi-hook; without it the hook is compared with the floor.
bench: all
	$(GO) build -o $(BIN)/bench/ ./tests/bench
	$(BUILD) -o $(BIN)/bench/ ./tests/bench/floor
	CUDAFIT_TEST_BIN=$(abspath $(BIN)) $(BIN)/bench/bench -peer '$(PEER)' -chart docs/start-time.svg $(BENCH_FLAGS)

# As root, with perf. START names a row of the benchmark.
START ?= host wins
profile:
	$(MAKE) all BIN=$(BIN)/profile LDFLAGS=
	$(GO) build -o $(BIN)/bench/ ./tests/bench ./tests/bench/floor
	CUDAFIT_TEST_BIN=$(abspath $(BIN))/profile \
		perf record -q -g -e cpu-clock -F 10000 -o $(BIN)/profile/perf.data $(BIN)/bench/bench -only '$(START)'
	perf script -i $(BIN)/profile/perf.data --comms oci-hook -F ip,sym | awk -f tests/bench/shares.awk | sort -rn

lint:
	$(GO) vet -tags gpu,cluster,crio ./...
	golangci-lint run

# The database comes as a Go module, so a machine that has only a module proxy can check too. The standard
# library is that of the toolchain in go.mod, with which a release is built.
vulncheck:
	db=$$(mktemp -d) && trap 'rm -rf "$$db"' EXIT && \
	source=$$(cd "$$db" && $(GO) mod download -json golang.org/x/vulndb@latest | sed -n 's/.*"Dir": "\(.*\)",/\1/p') && \
	$(GO) run -C "$$source" ./cmd/indexdb -vulns data/osv -out "$$db" && \
	GOBIN="$$db" $(GO) install golang.org/x/vuln/cmd/govulncheck@v1.11.0 && \
	GOTOOLCHAIN=auto "$$db/govulncheck" -db "file://$$db" ./cmd/...

clean:
	rm -rf bin dist

include $(wildcard mk/*.mk)
