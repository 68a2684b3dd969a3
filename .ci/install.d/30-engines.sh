# The engines that tests/enginerig starts: podman 4 and 5, containerd 2, Docker 20, 26 and 29, and compose.
debian podman conmon crun runc uidmap util-linux mount tar strace jq
conda podman5 podman=5.8.2 crun=1.27
go_tool -tags no_btrfs,no_devmapper,no_zfs \
	github.com/containerd/containerd/v2/cmd/{containerd,containerd-shim-runc-v2,ctr}@v2.4.2
go_tool sigs.k8s.io/cri-tools/cmd/crictl@v1.37.0


# Docker's module has version numbers of its own. This one follows release 29.7.2.
once env GOBIN="$tools/docker29/bin" CGO_ENABLED=0 go install \
	-ldflags '-X github.com/moby/moby/v2/dockerversion.Version=29.7.2' github.com/moby/moby/v2/cmd/dockerd@v2.0.0-beta.23
conda compose docker-compose=5.5.1

# Debian 12 has Docker 20, and 13 has Docker 26 and containerd 1.7. They are only unpacked, so that no daemon starts.
debian debian-archive-keyring libsystemd0 libdevmapper1.02.1
# unpack_debian SUITE DIR PACKAGE...
unpack_debian() (
	mirror=$(apt-get update --print-uris | sed -n "s|^'\(.*/debian\)/dists/.*/InRelease'.*|\1|p" | sed -n 1p)
	work=$(mktemp -d) && trap 'rm -rf "$work"' EXIT && cd "$work" && mkdir -p lists/partial parts || exit
	chown _apt . lists/partial
	echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $1 main" >sources.list
	apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o "Dir::Etc::SourceParts=$work/parts"
		-o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work")
	"${apt[@]}" update && "${apt[@]}" download "${@:3}" || exit
	for package in *.deb; do dpkg-deb -x "$package" "$2" || exit; done
)
once unpack_debian bookworm "$tools/debian12" docker.io
once unpack_debian trixie "$tools/debian13" docker.io docker-cli containerd

# containerd 2.2 merges files of two versions in a way of its own.
once env GOBIN="$tools/containerd22/bin" CGO_ENABLED=0 go install -tags no_btrfs,no_devmapper,no_zfs \
	github.com/containerd/containerd/v2/cmd/{containerd,containerd-shim-runc-v2,ctr}@v2.2.10

# Debian 12's CRIU does not know the vDSO of Linux 6.13 and later. This one brings its own libraries.
once unpack_debian trixie "$tools/criu" criu libc6 libprotobuf-c1 libnl-3-200 libnet1 libbsd0 libmd0 libgnutls30t64 \
	libnftables1 libselinux1 libuuid1 libbpf1 libunistring5 libnettle8t64 libhogweed6t64 libgmp10 libp11-kit0 libidn2-0 \
	libtasn1-6 libnftnl11 libmnl0 libxtables12 libjansson4 libelf1t64 libffi8 libpcre2-8-0
libraries=$(echo "$tools"/criu/usr/lib/*-linux-gnu)
printf '#!/bin/sh\nexec %s --library-path %s %s "$@"\n' "$(echo "$libraries"/ld-linux-*)" "$libraries" \
	"$tools/criu/usr/sbin/criu" | install /dev/stdin "$tools/criu/criu"
