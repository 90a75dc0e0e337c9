/* Rank 1 stays out of MPI in programs with habits that work natively. */
#include "stragglers.h"

/* Ranks 2 and 3 are done with the reduction, and wait outside MPI until the root has its result. */
static void waits_for_a_file(int cycle) {
    char name[32];
    int own = rank + 1, sum = 0;
    MPI_Request request;
    sprintf(name, "result-%d", cycle);
    straggle(rank == 1);
    MPI_Ireduce(&own, &sum, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == 0) {
        CHECK_EQ(sum, 10);
        fclose(fopen(name, "w"));
    }
    while (access(name, F_OK) != 0) usleep(1000);
    catch_up(rank == 1);
}

static void reuses_its_offsets(void) {
    int own[2] = {rank, -rank}, all[2][MOST] = {0}, counts[MOST], offsets[MOST];
    MPI_Request requests[2];
    straggle(rank == 1);
    for (int call = 0; call < 2; call++) {
        for (int i = 0; i < size; i++) counts[i] = 1, offsets[i] = call == 0 ? i : size - 1 - i;
        MPI_Iallgatherv(&own[call], 1, MPI_INT, all[call], counts, offsets, MPI_INT, MPI_COMM_WORLD, &requests[call]);
    }
    memset(counts, -1, sizeof counts);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < size; i++) CHECK(all[0][i] == i && all[1][size - 1 - i] == -i);
    catch_up(rank == 1);
}

static void sends_less_than_there_is_room_for(void) {
    int all[2 * MOST], counts[MOST], offsets[MOST];
    for (int i = 0; i < size; i++) counts[i] = 2, offsets[i] = 2 * i, all[2 * i + 1] = -1;
    straggle(rank == 1);
    MPI_Gatherv(&rank, 1, MPI_INT, all, counts, offsets, MPI_INT, 0, MPI_COMM_WORLD);
    for (int i = 0; rank == 0 && i < size; i++) CHECK(all[2 * i] == i && all[2 * i + 1] == -1);
    catch_up(rank == 1);
}

static void sends_a_new_datatype(void) {
    int own[3] = {rank, 0, -rank}, all[2 * MOST];
    MPI_Datatype ends;
    MPI_Type_vector(2, 1, 2, MPI_INT, &ends);
    MPI_Type_commit(&ends);
    straggle(rank == 1);
    MPI_Allgather(own, 1, ends, all, 2, MPI_INT, MPI_COMM_WORLD);
    for (int i = 0; i < size; i++) CHECK(all[2 * i] == i && all[2 * i + 1] == -i);
    MPI_Type_free(&ends);
    catch_up(rank == 1);
}

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        waits_for_a_file(cycle);
        reuses_its_offsets();
        sends_less_than_there_is_room_for();
        sends_a_new_datatype();
    }
    return finish();
}
