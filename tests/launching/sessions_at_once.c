/* Threads open sessions at once, while others make info objects and, if a level is given, call MPI_Init_thread. */
#include <pthread.h>

#include "check.h"

#if HAS_MPI4_OBJECTS
enum { SESSIONS = 4 };
static pthread_barrier_t all_ready;
static MPI_Session sessions[SESSIONS];

static void churn_infos(void) {
    for (int i = 0, is_initialized, keys; i < 2000; i++) {
        MPI_Info info;
        MPI_Initialized(&is_initialized);
        MPI_Info_create(&info);
        MPI_Info_set(info, "key", "value");
        MPI_Info_get_nkeys(info, &keys);
        CHECK_EQ(keys, 1);
        MPI_Info_free(&info);
    }
}

static void *open_session(void *session) {
    pthread_barrier_wait(&all_ready);
    if (session) CHECK_EQ(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, session), MPI_SUCCESS);
    churn_infos();
    return NULL;
}

int main(int count, char **arguments) {
    pthread_t threads[SESSIONS + 1];
    int provided, level = count > 1 && strcmp(arguments[1], "multiple") == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED;
    pthread_barrier_init(&all_ready, NULL, LENGTH(threads) + 1);
    for (int i = 0; i <= SESSIONS; i++) pthread_create(&threads[i], NULL, open_session, i < SESSIONS ? &sessions[i] : NULL);
    pthread_barrier_wait(&all_ready);
    if (count > 1) MPI_Init_thread(NULL, NULL, level, &provided);
    for (int i = 0; i <= SESSIONS; i++) pthread_join(threads[i], NULL);

    EACH_CYCLE(cycle) {
        MPI_Group group;
        MPI_Comm all;
        int one = 1, sum;
        MPI_Group_from_session_pset(sessions[cycle % SESSIONS], "mpi://WORLD", &group);
        MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &all);
        window();
        MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, all);
        CHECK_EQ(sum, 2);
        MPI_Comm_free(&all), MPI_Group_free(&group);
    }
    for (int i = 0; i < SESSIONS; i++) CHECK_EQ(MPI_Session_finalize(&sessions[i]), MPI_SUCCESS);
    return count > 1 ? finish() : 0;
}
#else
SKIPPING_MAIN("this MPI has no sessions")
#endif
