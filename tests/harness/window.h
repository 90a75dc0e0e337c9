/* Puts a checkpoint where a test needs it.
 *
 * A window is open once every rank has called window_open(). The runner then asks for a checkpoint, and no rank
 * gets past window_close() until that is over. In cycle 0 the job continues; in each later one it is stopped, or
 * killed inside the window, and resumed. A cycle can have several windows, the same number on every rank. Only a
 * rank's MPI process opens and closes them.
 *
 *     EACH_CYCLE(cycle) {
 *         ...set up the state...
 *         window();
 *         ...check it...
 *     }
 *
 * Without the runner, as in a native run, nothing waits. No function here calls MPI or opens a descriptor. They
 * are linked into every test program, so Fortran reaches them through bind(C). */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

/* Enters a cycle. Returns 0 if the runner wants no more. */
int window_cycle(int cycle);
#define EACH_CYCLE(cycle) for (int cycle = 0; window_cycle(cycle); cycle++)

/* This rank is in the state under test, or its next call blocks in that state. */
void window_open(void);

/* Sleeps until the drain has begun on every rank: what follows happens during the drain. */
void window_await_drain(void);

/* Whether the checkpoint is over, for ranks that keep busy meanwhile. Ranks see it at different times. */
int window_done(void);

/* Sleeps until the checkpoint is over. */
void window_close(void);

/* Opens and closes: the checkpoint finds this rank here, outside MPI. */
void window(void);

/* The kernel's id of this process. What libc gives stays the same over a resume. */
int real_pid(void);

#ifdef __cplusplus
}
#endif
