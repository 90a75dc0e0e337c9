/* Lets a program ask for a checkpoint, keep checkpoints out of a section, or learn that it was resumed.
 *
 * There is nothing to link with. Without Stillpoint these functions do nothing.
 * Before glibc 2.34, add -ldl.
 */
#ifndef STILLPOINT_H
#define STILLPOINT_H

#include <dlfcn.h>
#include <string.h>

typedef int (*stillpoint_request_function)(int);
typedef void (*stillpoint_fence_function)(void);
typedef int (*stillpoint_count_function)(void);
typedef void (*stillpoint_range_function)(const void *, size_t);

/* Not weak symbols: the linker turns those into null for good in a program that is not PIE.
 * A null handle is RTLD_DEFAULT, which <dlfcn.h> names only under _GNU_SOURCE. */
static inline int stillpoint_find(const char *name, void *function) {
    void *address = dlsym(NULL, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

/* Whether the program runs under Stillpoint. */
static inline int stillpoint_is_present(void) {
    stillpoint_request_function request;
    return stillpoint_find("stillpoint_runtime_checkpoint", &request);
}

/* Asks for a checkpoint of the whole job, and if `stop` is not 0, for the job to exit with status 75 after it.
 * Any one rank may ask, between MPI_Init and MPI_Finalize. The call does not wait for the checkpoint.
 * Returns 1 if the request was taken, and 0 otherwise. */
static inline int stillpoint_checkpoint(int stop) {
    stillpoint_request_function request;
    return stillpoint_find("stillpoint_runtime_checkpoint", &request) ? request(stop) : 0;
}

/* No checkpoint is taken while any thread is between these two calls. Fences nest.
 * A checkpoint that waits for one longer than --drain-timeout fails, and the job runs on. */
static inline void stillpoint_fence_enter(void) {
    stillpoint_fence_function enter;
    if (stillpoint_find("stillpoint_runtime_fence_enter", &enter)) enter();
}

static inline void stillpoint_fence_leave(void) {
    stillpoint_fence_function leave;
    if (stillpoint_find("stillpoint_runtime_fence_leave", &leave)) leave();
}

/* How many resumes lie between the program's start and now. It can change between any two instructions outside a
 * fence. */
static inline int stillpoint_resumes(void) {
    stillpoint_count_function resumes;
    return stillpoint_find("stillpoint_runtime_resumes", &resumes) ? resumes() : 0;
}

/* Leaves a buffer out of this process's checkpoints. After a resume its contents are undefined, so fill it again when
 * stillpoint_resumes has changed. Take it back in with stillpoint_include before it is freed or given to MPI. */
static inline void stillpoint_exclude(const void *start, size_t bytes) {
    stillpoint_range_function exclude;
    if (stillpoint_find("stillpoint_runtime_exclude", &exclude)) exclude(start, bytes);
}

static inline void stillpoint_include(const void *start, size_t bytes) {
    stillpoint_range_function include;
    if (stillpoint_find("stillpoint_runtime_include", &include)) include(start, bytes);
}

#endif
