/* Pairs of ranks make a communicator and free it at once. With faulty_libmpi.c, the leader has freed it before its
 * partner has registered its clock. */
#include "communicator.h"

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        window_open();
        do {
            for (int i = 0; i < 4; i++) {
                MPI_Comm pair = split_world(rank / 2, rank);
                CHECK_EQ(size_of(pair), 2);
                CHECK_EQ(rank_in(pair), rank % 2);
                MPI_Comm_free(&pair);
            }
        } while (!all_see_window_done());
        window_close();
    }
    return finish();
}
