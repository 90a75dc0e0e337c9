/* Messages with one source and tag are in flight on a communicator and on its duplicate, and stay apart. */
#include "communicator.h"
#include "payload.h"

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        MPI_Comm copy = duplicate(MPI_COMM_WORLD);
        Flight on_world = take_off(MPI_COMM_WORLD, 0, cycle, 4), on_copy = take_off(copy, 0, cycle + 50, 4);
        window();
        CHECK_RECEIVE(copy, 0, cycle + 50, 4);
        CHECK(!has_message(copy));
        CHECK_RECEIVE(MPI_COMM_WORLD, 0, cycle, 4);
        land(&on_world);
        land(&on_copy);
        MPI_Comm_free(&copy);
    }
    return finish();
}
