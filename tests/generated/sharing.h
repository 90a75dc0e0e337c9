/* Children with one purpose, and what a process shares with a child or with the other ranks. */
#pragma once

#include <semaphore.h>
#include <sys/sem.h>
#include <sys/shm.h>

#include "locks.h"
#include "storage.h"

static void zombie(const State *state) {
    pid_t child = MUST(fork());
    if (child == 0 && IS("killed")) raise(SIGKILL);
    if (child == 0) _exit(state->seed % 256);
    siginfo_t end;
    MUST(waitid(P_PID, child, &end, WEXITED | WNOWAIT));
    inside(state);
    OBSERVE(status_of(child));
}

static void piped_command(const State *state) {
    char name[32], command[64];
    snprintf(name, sizeof name, "output.%d.%d", rank, state->position);
    snprintf(command, sizeof command, "gzip | gzip -d >%s", name);
    /* The numbers are more than a pipe holds. */
    FILE *pipe = IS("reading") ? popen("seq 30000 | cat", "r") : popen(command, "w");
    CHECK(pipe);
    if (IS("writing")) put(state, fileno(pipe));
    inside(state);
    long sum = 0;
    if (IS("writing")) put(state, fileno(pipe));
    for (long number; IS("reading") && fscanf(pipe, "%ld", &number) == 1;) sum = scramble(sum + number);
    OBSERVE(pclose(pipe));
    if (IS("writing")) {
        int output = MUST(open(name, O_RDONLY));
        sum = take(output);
        MUST(close(output));
        MUST(unlink(name));
    }
    OBSERVE(sum);
}

static void child_channel(const State *state) {
    int ends[2], release[2];
    open_channel(state, ends);
    MUST(pipe(release));
    pid_t child = MUST(fork());
    if (child == 0) {
        MUST(close(ends[0]));
        put(state, ends[1]);
        take(release[0]);
        put(state, ends[1]);
        _exit(0);
    }
    MUST(close(ends[1]));
    inside(state);
    put(state, release[1]);
    OBSERVE(status_of(child));
    /* Datagrams have no end. */
    if (IS("datagram")) MUST(fcntl(ends[0], F_SETFL, O_NONBLOCK));
    for (int i = 0; i < 3; i++) OBSERVE(take(ends[0]));
    MUST(close(ends[0]));
    close_both(release);
    OBSERVE(TRY(unlink(file_name(state, rank).text)));
}

/* A name that no other job on the host has. */
static Name object_name(const State *state, int owner) {
    Name name;
    snprintf(name.text, sizeof name.text, "/generated-%x-%d-%d", digest(folder, strlen(folder)), owner, state->position);
    return name;
}

/* The name or the id of an object, and this process's hold on it. */
typedef struct {
    Name name;
    int id;
    void *start;
} Shared;

static void attach_memory(const State *state, Shared *shared, int creation) {
    if (IS("system_v")) {
        if (creation) shared->id = MUST(shmget(IPC_PRIVATE, PAGE, 0600));
        shared->start = MUST(shmat(shared->id, NULL, 0));
        return;
    }
    int file = IS("posix")  ? MUST(shm_open(shared->name.text, O_RDWR | creation, 0600))
               : IS("file") ? MUST(open(shared->name.text, O_RDWR | creation, 0600))
               : IS("memfd") ? MUST(memfd_create("shared", 0))
                             : -1;
    if (file >= 0) MUST(ftruncate(file, PAGE));
    int flags = MAP_SHARED | (file < 0 ? MAP_ANONYMOUS : 0);
    shared->start = MUST(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, flags, file, 0));
    if (file >= 0) MUST(close(file));
}

static Shared make_memory(const State *state) {
    Shared shared = {IS("file") ? file_name(state, rank) : object_name(state, rank)};
    attach_memory(state, &shared, O_CREAT | O_EXCL);
    return shared;
}

static void remove_memory(const State *state, const Shared *shared) {
    if (IS("system_v")) MUST(shmctl(shared->id, IPC_RMID, NULL));
    if (IS("posix")) MUST(shm_unlink(shared->name.text));
    if (IS("file")) MUST(unlink(shared->name.text));
}

static void detach_memory(const State *state, const Shared *shared) {
    MUST(IS("system_v") ? shmdt(shared->start) : munmap(shared->start, PAGE));
}

static void child_memory(const State *state) {
    Shared shared = make_memory(state);
    int is_named = state->seed % 2, release[2];
    if (!is_named) remove_memory(state, &shared);
    MUST(pipe(release));
    unsigned *cells = shared.start;
    fill(state, cells, PAGE);
    pid_t child = MUST(fork());
    if (child == 0) {
        take(release[0]);
        cells[1] = digest(cells, PAGE);
        _exit(0);
    }
    inside(state);
    cells[0]++;
    put(state, release[1]);
    OBSERVE(status_of(child));
    OBSERVE(digest(cells, PAGE));
    if (is_named) remove_memory(state, &shared);
    detach_memory(state, &shared);
    close_both(release);
}

static void child_mutex(const State *state) {
    Shared shared = make_memory(state);
    init_mutex(state, shared.start, PTHREAD_PROCESS_SHARED);
    CHECK_EQ(pthread_mutex_lock(shared.start), 0);
    pid_t child = MUST(fork());
    if (child == 0) _exit((long)pass_mutex(shared.start));
    hold_mutex(state, shared.start);
    OBSERVE(status_of(child));
    detach_memory(state, &shared);
}

static void open_semaphore(const State *state, Shared *shared, int creation) {
    if (IS("system_v") && creation) shared->id = MUST(semget(IPC_PRIVATE, 1, 0600));
    if (IS("named")) CHECK((shared->start = sem_open(shared->name.text, creation, 0600, 0)) != SEM_FAILED);
    if (IS("unnamed")) {
        attach_memory(state, shared, creation);
        MUST(sem_init(shared->start, 1, 0));
    }
}

static long change_semaphore(const State *state, const Shared *shared, int change) {
    if (IS("system_v")) return TRY(semop(shared->id, &(struct sembuf){0, change, 0}, 1));
    return TRY(change > 0 ? sem_post(shared->start) : sem_wait(shared->start));
}

static int semaphore_value(const State *state, const Shared *shared) {
    int value;
    if (IS("system_v")) return TRY(semctl(shared->id, 0, GETVAL));
    MUST(sem_getvalue(shared->start, &value));
    return value;
}

static void close_semaphore(const State *state, const Shared *shared, int is_owner) {
    if (IS("system_v") && is_owner) MUST(semctl(shared->id, 0, IPC_RMID));
    if (IS("named") && is_owner) MUST(sem_unlink(shared->name.text));
    if (IS("named")) MUST(sem_close(shared->start));
    if (IS("unnamed")) detach_memory(state, shared);
}

static void child_semaphore(const State *state) {
    Shared shared = {object_name(state, rank)};
    open_semaphore(state, &shared, O_CREAT | O_EXCL);
    pid_t child = MUST(fork());
    if (child == 0) _exit(-change_semaphore(state, &shared, -1));
    inside(state);
    OBSERVE(change_semaphore(state, &shared, 1));
    OBSERVE(status_of(child));
    OBSERVE(semaphore_value(state, &shared));
    close_semaphore(state, &shared, 1);
}

static void meet(void) { MPI_Barrier(MPI_COMM_WORLD); }

static void hear_from_rank_0(Shared *shared) { MPI_Bcast(shared, sizeof *shared, MPI_BYTE, 0, MPI_COMM_WORLD); }

static void rank_memory(const State *state) {
    Shared shared = rank == 0 ? make_memory(state) : (Shared){0};
    hear_from_rank_0(&shared);
    if (rank != 0) attach_memory(state, &shared, 0);
    long *cells = shared.start;
    cells[rank] = state->seed + rank;
    meet();
    int is_named = state->seed % 2;
    if (rank == 0 && !is_named) remove_memory(state, &shared);
    inside(state);
    cells[size + rank] = scramble(cells[left]);
    meet();
    OBSERVE(digest(cells, PAGE));
    if (rank == 0 && is_named) remove_memory(state, &shared);
    detach_memory(state, &shared);
}

static void rank_semaphore(const State *state) {
    Shared shared = {object_name(state, 0)};
    if (rank == 0) open_semaphore(state, &shared, O_CREAT | O_EXCL);
    hear_from_rank_0(&shared);
    if (rank != 0) open_semaphore(state, &shared, 0);
    OBSERVE(change_semaphore(state, &shared, 1));
    inside(state);
    OBSERVE(change_semaphore(state, &shared, 1));
    meet();
    OBSERVE(semaphore_value(state, &shared));
    meet();
    close_semaphore(state, &shared, rank == 0);
}
