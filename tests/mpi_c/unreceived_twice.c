/* A message stays unreceived over two checkpoints, and keeps its place ahead of those sent between and after. */
#include "payload.h"

int main(void) {
    start();
    EACH_CYCLE(cycle) {
        Flight flights[3];
        for (int i = 0; i < 3; i++) {
            flights[i] = take_off(MPI_COMM_WORLD, 4, cycle + i, 6 + i);
            if (i < 2) window();
        }
        for (int i = 0; i < 3; i++) CHECK_RECEIVE(MPI_COMM_WORLD, 4, cycle + i, 6 + i);
        for (int i = 0; i < 3; i++) land(&flights[i]);
    }
    return finish();
}
