/* Generalized requests that are completed before, and completed or cancelled after the checkpoint, get each
 * callback once. */
#include "payload.h"

typedef struct {
    int id, cancels, frees;
    MPI_Request request;
} Task;

static int query(void *state, MPI_Status *status) {
    Task *task = state;
    status->MPI_SOURCE = status->MPI_TAG = task->id;
    MPI_Status_set_elements(status, MPI_INT, task->id);
    MPI_Status_set_cancelled(status, task->cancels);
    return MPI_SUCCESS;
}

static int release(void *state) {
    ((Task *)state)->frees++;
    return MPI_SUCCESS;
}

static int cancel(void *state, int is_completed) {
    CHECK(!is_completed);
    ((Task *)state)->cancels++;
    return MPI_SUCCESS;
}

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        Task tasks[3] = {{.id = 1}, {.id = 2}, {.id = 3}};
        for (int i = 0; i < 3; i++) MPI_Grequest_start(query, release, cancel, &tasks[i], &tasks[i].request);
        MPI_Grequest_complete(tasks[0].request);
        window();
        CHECK(is_complete(tasks[0].request) && !is_complete(tasks[1].request));
        MPI_Cancel(&tasks[2].request);
        for (int i = 0; i < 3; i++) {
            int cancelled;
            MPI_Status status;
            CHECK_EQ(tasks[i].frees, 0);
            if (i > 0) MPI_Grequest_complete(tasks[i].request);
            MPI_Wait(&tasks[i].request, &status);
            MPI_Test_cancelled(&status, &cancelled);
            CHECK_STATUS(status, i + 1, i + 1, i + 1);
            CHECK(tasks[i].frees == 1 && tasks[i].cancels == (i == 2) && cancelled == (i == 2));
        }
    }
    return finish();
}
