/* A checkpoint inside a parallel region, where one thread holds a lock, one waits for it and one is at the barrier,
 * and another between regions. Thread-private data and the pool of threads last. */
#include <omp.h>

#include "communicator.h"

enum { THREADS = 3, TERMS = 30000 };
static int mine;
#pragma omp threadprivate(mine)

int main(void) {
    start_threaded(MPI_THREAD_FUNNELED);
    omp_lock_t lock;
    omp_init_lock(&lock);
    EACH_CYCLE(cycle) {
        int holders = 0, sum = 0;
#pragma omp parallel num_threads(THREADS)
        {
            int thread = omp_get_thread_num();
            mine = 10 * cycle + thread;
            if (thread == 0) omp_set_lock(&lock);
#pragma omp barrier
            if (thread == 0) window();
            if (thread == 1) omp_set_lock(&lock);
            if (thread < 2) {
                CHECK_EQ(holders++, thread);
                omp_unset_lock(&lock);
            }
        }
        window();
#pragma omp parallel for num_threads(THREADS) schedule(dynamic, 100) reduction(+ : sum)
        for (int i = 0; i < TERMS; i++) {
            CHECK_EQ(mine, 10 * cycle + omp_get_thread_num());
            sum += i % 3;
        }
        CHECK_EQ(sum_over(MPI_COMM_WORLD, sum), TERMS * size);
    }
    return finish();
}
