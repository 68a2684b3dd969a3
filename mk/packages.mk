# Packages and installation. packaging/payload lists the files for all of them.
PREFIX     ?= /usr
DIST       ?= dist
# For both: make packages ARCHES='amd64 arm64'
ARCHES     ?= $(shell $(GO) env GOARCH 2>/dev/null)
# A key of gpg's, by fingerprint or address, that signs the packages and SHA256SUMS. RHEL 8 needs one of RSA.
SIGN_KEY   ?=
MAINTAINER ?= cudafit maintainers <maintainers@cudafit.invalid>
# The date of all files is the commit's. Outside a git checkout any fixed one will do.
SOURCE_DATE_EPOCH ?= $(or $(shell git log -1 --no-show-signature --format=%ct 2>/dev/null),1700000000)

# pack runs here, also when GOARCH asks for the programs of another machine.
PACK = CGO_ENABLED=0 GOOS= GOARCH= $(GO) run -trimpath -buildvcs=false ./packaging/pack \
       -go '$(GO)' -bin '$(BIN)' -version '$(VERSION)' -time '$(SOURCE_DATE_EPOCH)'

.PHONY: packages release install uninstall

packages: $(ARCHES:%=programs-%)
	rm -f '$(DIST)'/cudafit_*.deb '$(DIST)'/cudafit-*.rpm '$(DIST)'/SHA256SUMS.asc
	$(PACK) -maintainer '$(MAINTAINER)' -sign-key '$(SIGN_KEY)' -dest '$(DIST)' $(PACK_FLAGS) packages $(ARCHES)

.PHONY: $(ARCHES:%=programs-%)
$(ARCHES:%=programs-%): programs-%:
	GOOS=linux GOARCH=$* GOAMD64=v1 GOARM64=v8.0 $(BUILD) -o '$(BIN)/linux-$*/' ./cmd/...

# All that a release page holds. It needs helm and syft.
SBOM = cudafit-$(VERSION).spdx.json
release: image chart
	$(MAKE) programs-amd64 ARCHES=amd64
	SYFT_CHECK_FOR_APP_UPDATE=false syft scan --quiet 'dir:$(BIN)/linux-amd64' --source-name cudafit \
		--source-version '$(VERSION)' --output 'spdx-json=$(DIST)/$(SBOM)'
	$(MAKE) packages ARCHES='amd64 arm64' \
		PACK_FLAGS="-tar -with '$(notdir $(IMAGE_FILE)) cudafit-$(VERSION).tgz $(SBOM)'"

# sudo drops Go's usual directory from PATH. No shell expands the ~ of PREFIX=~/x in quotes.
install uninstall: export PATH := $(PATH):/usr/local/go/bin
install uninstall: all
	$(PACK) -arch "$$($(GO) env GOARCH)" -prefix '$(PREFIX:~/%=$(HOME)/%)' -dest '$(DESTDIR:~/%=$(HOME)/%)' $@
