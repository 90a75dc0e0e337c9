/* The program's side of a window. window.rs describes the names that the two sides exchange. */
#include "window.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int current_cycle, current_window;

int real_pid(void) {
    long result = SYS_getpid;
    __asm__ volatile("syscall" : "+a"(result) : : "rcx", "r11", "memory");
    return result;
}

static void announce(const char *event) {
    const char *folder = getenv("WINDOW_DIR");
    char name[PATH_MAX], cycle[16];
    if (!folder) return;
    snprintf(name, sizeof name, "%s/%d.%s.%d", folder, current_window, event, real_pid());
    snprintf(cycle, sizeof cycle, "%d", current_cycle);
    if (symlink(cycle, name) != 0) {
        perror(name);
        exit(1);
    }
}

static int has_happened(const char *event) {
    const char *folder = getenv("WINDOW_DIR");
    char name[PATH_MAX];
    if (!folder) return 1;
    snprintf(name, sizeof name, "%s/%d.%s", folder, current_window, event);
    return access(name, F_OK) == 0;
}

static void await(const char *event) {
    while (!has_happened(event)) usleep(1000);
}

int window_cycle(int cycle) {
    const char *cycles = getenv("WINDOW_CYCLES");
    current_cycle = cycle;
    return cycle < (cycles ? atoi(cycles) : 1);
}

void window_open(void) { announce("open"); }

void window_await_drain(void) { await("began"); }

int window_done(void) { return has_happened("done"); }

void window_close(void) {
    await("done");
    announce("closed");
    current_window++;
}

void window(void) {
    window_open();
    window_close();
}
