#!/bin/sh
# cudafit's hook for enroot and Slurm's pyxis. It must follow enroot's 98-nvidia.sh. Link it into
# /etc/enroot/hooks.d, or run "cudafit setup enroot".
# enroot passes over a link that leads nowhere, so containers still start once cudafit is removed.

exec @PREFIX@/bin/cudafit enroot-hook
