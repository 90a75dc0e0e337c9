/* Runs the plan in its arguments, and writes what the states observe to report.RANK. tests/suite/generated.rs makes
 * the plans from what `mix list` prints. A new state needs a function and a row of the table. */
#define _GNU_SOURCE
#include "branches.h"
#include "process.h"
#include "sharing.h"

static void traffic(const State *state) {
    int length = 1 + state->seed * (state->seed % 3), tag = state->position;
    char *sent = malloc(length), *heard = calloc(length, 1);
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    MPI_Comm comm = MPI_COMM_WORLD;
    fill(state, sent, length);
    if (IS("communicator")) MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &comm);
    if (IS("collective")) MPI_Iallreduce(sent, heard, length, MPI_BYTE, MPI_BXOR, comm, &requests[0]);
    else if (IS("posted")) MPI_Irecv(heard, length, MPI_BYTE, left, tag, comm, &requests[0]);
    else MPI_Isend(sent, length, MPI_BYTE, right, tag, comm, &requests[0]);
    inside(state);
    if (IS("posted")) MPI_Isend(sent, length, MPI_BYTE, right, tag, comm, &requests[1]);
    else if (!IS("collective")) MPI_Irecv(heard, length, MPI_BYTE, left, tag, comm, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    OBSERVE(digest(heard, length));
    if (IS("communicator")) MPI_Comm_free(&comm);
    free(sent);
    free(heard);
}

/* The states before this one last through all checkpoints. Those after it are made anew for each. */
static void cycles(const State *state) {
    EACH_CYCLE(cycle) inside(state);
}

/* A state's role says where a plan can have it. `any`: anywhere. `rank`: in the thread that calls MPI. `branch`:
 * anywhere, before a part in brackets. `end`: last in such a part. `once`: once, outside all brackets. */
static const struct {
    const char *role, *name;
    void (*function)(const State *);
    const char *variants;
} STATES[] = {
    {"any", "mutex", mutex, "normal recursive checking inheriting robust"},
    {"any", "rwlock", rwlock, "reading writing"},
    {"any", "lookalike", lookalike, "recursive inheriting"},
    {"any", "waiter", waiter, "normal checking inheriting robust deadline semaphore barrier"},
    {"any", "ids", ids, "calls paths"},
    {"any", "clock", clock_reading, "boot process thread clock times usage"},
    {"any", "timer", timer, "posix descriptor"},
    {"any", "timer_thread", timer_thread, "periodic"},
    {"any", "interval_timer", interval_timer, "real profiling"},
    {"any", "pending_signal", pending_signal, "raised queued"},
    {"any", "diversion", diversion, "handler coroutine"},
    {"any", "setting", setting, "umask rounding name signal_stack directory"},
    {"any", "memory", memory, "private shared unreserved hidden locked unforked wiped undumped"},
    {"any", "mapped_file", mapped_file, "private shared read_only deleted memfd"},
    {"any", "file", file, "read appended rewritten locked deleted memfd"},
    {"any", "stream", stream, "buffered flushed"},
    {"any", "event", event, "counter semaphore"},
    {"any", "channel", channel, "pipe fifo stream datagram packet"},
    {"any", "zombie", zombie, "exited killed"},
    {"any", "popen", piped_command, "reading writing"},
    {"any", "child_channel", child_channel, "pipe fifo stream datagram packet"},
    {"any", "child_memory", child_memory, "anonymous memfd file posix system_v"},
    {"any", "child_mutex", child_mutex, "normal recursive checking inheriting robust"},
    {"any", "child_semaphore", child_semaphore, "unnamed named system_v"},
    {"rank", "rank_memory", rank_memory, "file posix system_v"},
    {"rank", "rank_semaphore", rank_semaphore, "named system_v"},
    {"rank", "traffic", traffic, "sent posted collective communicator"},
    {"branch", "thread", thread, "joined"},
    {"branch", "fork", forked, "plain group session"},
    {"branch", "exec", executed, "fork vfork spawn shell"},
    {"end", "wait", await_release, "read poll select epoll sleep condition busy commands"},
    {"once", "cycles", cycles, "all"},
};

static void run(int position) {
    if (!plan[position]) return window();
    State state = {position, position + 1};
    CHECK_EQ(sscanf(plan[position], "%31[^/]/%31[^/]/%lu", state.name, state.variant, &state.seed), 3);
    for (int depth = 0; plan[state.next] && (depth > 0 || *plan[state.next] == '['); state.next++)
        depth += (*plan[state.next] == '[') - (*plan[state.next] == ']');
    for (int i = 0; i < LENGTH(STATES); i++)
        if (strcmp(STATES[i].name, state.name) == 0) return STATES[i].function(&state);
    FAIL("there is no state %s", state.name);
}

int main(int count, char **arguments) {
    CHECK(count > 1 && getcwd(folder, sizeof folder));
    program = arguments[0];
    if (strcmp(arguments[1], "list") == 0) {
        for (int i = 0; i < LENGTH(STATES); i++) printf("%s %s %s\n", STATES[i].role, STATES[i].name, STATES[i].variants);
        return 0;
    }
    Branch branch;
    if (sscanf(arguments[1], BRANCH_FORMAT, &rank, &branch.first, &branch.report[1], &branch.release[0]) == 4) {
        plan = arguments + 2;
        run_branch(&branch);
        return 0;
    }
    start_threaded(MPI_THREAD_FUNNELED);
    char name[32];
    snprintf(name, sizeof name, "report.%d", rank);
    report = MUST(open(name, O_WRONLY | O_CREAT | O_TRUNC, 0600));
    plan = arguments + 1;
    run(0);
    return finish();
}
