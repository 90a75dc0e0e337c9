/* One thread has a seccomp filter in the first window, and is gone in the second. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>

#include "check.h"

static void *filter_itself(void *unused) {
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    CHECK_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    CHECK_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, &allow}), 0);
    window();
    return unused;
}

int main(void) {
    start_threaded(MPI_THREAD_FUNNELED);
    pthread_t thread;
    pthread_create(&thread, NULL, filter_itself, NULL);
    pthread_join(thread, NULL);
    window();
    return finish();
}
