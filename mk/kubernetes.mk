# An image's tag cannot hold a plus sign.
IMAGE_TAG    := $(subst +,_,$(VERSION))
IMAGE        ?= localhost/cudafit:$(IMAGE_TAG)
IMAGE_FILE   ?= $(DIST)/cudafit-$(VERSION)-image.tar
IMAGE_ARCHES ?= amd64 arm64
IMAGE_BUILD  ?= $(BIN)/image

.PHONY: image chart chart-version cluster-test

# An OCI archive of the NRI plugin's image.
image:
	for arch in $(IMAGE_ARCHES); do \
		GOOS=linux GOARCH=$$arch $(BUILD) -o $(IMAGE_BUILD)/$$arch/ \
			./cmd/nri-plugin ./cmd/oci-hook ./cmd/cuda-probe ./cmd/compat-fill || exit; \
	done
	mkdir -p $(dir $(IMAGE_FILE))
	$(GO) run ./packaging/image $(IMAGE) $(IMAGE_FILE) $(foreach arch,$(IMAGE_ARCHES),$(arch)=$(IMAGE_BUILD)/$(arch))

# The chart of this very build, which asks for that image. It needs helm.
chart:
	helm package packaging/helm/cudafit --version '$(VERSION)' --app-version '$(IMAGE_TAG)' --destination '$(DIST)'

# As root, with the tools of .ci/install.
cluster-test:
	CUDAFIT_TEST_NO_SKIP=1 $(GO) test -count=1 -v -timeout 30m -tags cluster ./tests/cluster

# Helm reads a chart's version only from Chart.yaml, so a release copies it there.
chart-version:
	sed -i 's/^version: .*/version: $(RELEASE)/; s/^appVersion: .*/appVersion: "$(RELEASE)"/' packaging/helm/cudafit/Chart.yaml
