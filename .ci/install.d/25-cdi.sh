# What the tests of cdi-gen use, and those of the clusters' container tools.
debian runc crun podman bash util-linux mount squashfs-tools
conda apptainer apptainer=1.4.5
