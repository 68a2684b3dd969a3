# What tests/packages uses, besides the engines.
debian git make dpkg rpm rpm2cpio cpio lintian rpmlint qemu-user-static libc6-arm64-cross util-linux mount \
	groff-base bash zsh fish shellcheck systemd libkmod2 gnupg binutils secilc
conda glibc-2.28 sysroot_linux-64=2.28

# Only udevadm is wanted. To install its package would start a device manager on this machine.
unpack_udev() (
	apt-get update -qq && mkdir -p "$tools/udev" && cd "$tools/udev" && rm -f ./*.deb && apt-get download -qq udev &&
		dpkg-deb -x ./*.deb . && ln -sf "$(find "$PWD" -type f -path '*/bin/udevadm')" "$tools/bin/udevadm"
)
once unpack_udev

# For make release, and for the workflows that call it.
conda release syft=1.44.0 actionlint
