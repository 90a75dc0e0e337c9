#!/bin/sh
# remote.sh [OPTION...] HOST COMMAND...
# What mpirun uses in place of ssh to reach a host that network.sh made.
set -eu
while [ "${1#-}" != "$1" ]; do shift; done
host=$1
shift
PATH=$PATH:/usr/sbin:/sbin exec ip netns exec "$host" unshare --uts --ipc \
    sh -c "hostname $host && mount -t tmpfs tmpfs /dev/shm && $*"
