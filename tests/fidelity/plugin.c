/* A library with thread-local data, and a call into libc that is bound at its first use. */
#include <stdlib.h>

static __thread int calls;

int count(void) { return ++calls > 1 ? (int)strtol("0", NULL, 10) + calls : calls; }
