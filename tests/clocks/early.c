/* A library that notes the time in its constructor, which runs before that of a preloaded one. */
#include <time.h>

long at_load;

__attribute__((constructor)) static void note_time(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    at_load = time.tv_sec * 1000000000L + time.tv_nsec;
}
