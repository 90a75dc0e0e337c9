/* Makes memory with known contents, and asks the kernel about it. */
#pragma once

#define _GNU_SOURCE
#include "check.h"

#include <errno.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define PAGE 4096ul
#define MIB (1ul << 20)

static inline char *map(size_t length, int flags) {
    char *start = mmap(NULL, length, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) FAIL("mmap: %s", strerror(errno));
    return start;
}

static inline uint64_t noise(const volatile void *place, int seed) {
    uint64_t value = ((uintptr_t)place + seed) * 0x9e3779b97f4a7c15;
    return (value ^ value >> 29) | 1;
}

static inline void fill(char *start, size_t length, int seed) {
    for (uint64_t *word = (void *)start; (char *)word < start + length; word++) *word = noise(word, seed);
}

static inline long wrong_words(char *start, size_t length, int seed) {
    long wrong = 0;
    for (uint64_t *word = (void *)start; (char *)word < start + length; word++) wrong += *word != noise(word, seed);
    return wrong;
}

/* What follows `key` in the entry of /proc/self/smaps that holds `address`, or "". */
static inline const char *detail(const void *address, const char *key) {
    static char line[512];
    FILE *list = fopen("/proc/self/smaps", "r");
    CHECK(list);
    int is_inside = 0, is_found = 0;
    while (!is_found && fgets(line, sizeof line, list)) {
        uintptr_t start, end;
        if (sscanf(line, "%lx-%lx ", &start, &end) == 2) is_inside = (uintptr_t)address - start < end - start;
        is_found = is_inside && strncmp(line, key, strlen(key)) == 0;
    }
    fclose(list);
    return is_found ? line + strlen(key) : "";
}

static inline int has_flag(const void *address, const char *letter) {
    return strstr(detail(address, "VmFlags:"), letter) != NULL;
}

/* Whether reading it would raise a signal. */
static inline int faults(const void *address) {
    int ends[2];
    CHECK_EQ(pipe(ends), 0);
    int has_failed = write(ends[1], address, 1) < 0;
    close(ends[0]);
    close(ends[1]);
    return has_failed;
}
