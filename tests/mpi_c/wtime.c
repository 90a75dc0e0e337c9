/* MPI_Wtime never goes back, and prints how much less than the system's clock it advanced over one window. */
#include <time.h>

#include "check.h"

static double system_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(void) {
    start();
    double system_start = system_time(), first = MPI_Wtime(), latest = first;
    window_open();
    for (int is_done = 0; !is_done; usleep(100)) {
        is_done = window_done();
        double now = MPI_Wtime();
        CHECK(now >= latest);
        latest = now;
    }
    window_close();
    usleep(20000);
    CHECK(MPI_Wtime() - latest >= 0.019);
    double counted = MPI_Wtime() - first;
    printf("%f\n", system_time() - system_start - counted);
    return finish();
}
