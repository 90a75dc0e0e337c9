#!/bin/bash
# Memory that needs a kernel setting or a CPU of our choice. For one host, with protection keys.
# shellcheck source=tests/cluster/jobs.sh
source /share/bin/jobs.sh

# The two ranks have 16 private huge pages, and 4 shared ones.
pool() { echo "$1" >/proc/sys/vm/nr_hugepages; }
export UCX_SYSV_HUGETLB_MODE=no UCX_POSIX_HUGETLB_MODE=no

start() { launch "mpirun.$1" -np 2 stillpoint run --write background "$2.$1"; }

kill_and_resume() {
    start "$@"
    await_window 0
    stillpoint checkpoint
    kill_job
    release_window 0
    start "$@"
}

pool 24
new_job /tmp 2
kill_and_resume mpich huge_pages
await_window 1
stillpoint checkpoint --stop
expect_status 75
expect_log "resumed from checkpoint 1"
expect_log "cycle 0: private pages of 2048 kB, shared pages of 2048 kB"
passed "huge pages with MPICH"

pool 0
release_window 1
start mpich huge_pages
expect_status 0
expect_log "resumed from checkpoint 2"
expect_log "20480 KiB of the program's memory had huge pages and now has ordinary ones"
expect_log "cycle 1: private pages of 4 kB, shared pages of 4 kB"
passed "a host without a pool"

pool 24
echo 1 >/proc/sys/vm/legacy_va_layout
new_job /tmp 1
kill_and_resume openmpi huge_pages
expect_status 0
expect_log "resumed from checkpoint 1"
expect_log "cycle 0: private pages of 2048 kB, shared pages of 2048 kB"
expect_log "with protection keys"
passed "huge pages with Open MPI, in the legacy layout"
