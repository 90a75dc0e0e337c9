/* Ranks share System V's segments, semaphores and a queue, and go on using the ids that they were first given. */
#include "../family/family.h"

#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

enum { KEYED, REMOVED, DETACHED, SET, QUEUE, IDS };
enum { TOKENS, BELL, LOCK };

struct message {
    long type;
    int value;
};

static int ids[IDS];

static void change(int number, int amount, int flags) {
    CHECK(semop(ids[SET], &(struct sembuf){number, amount, flags}, 1) == 0);
}

int main(void) {
    start();
    key_t key = ftok(".", 1);
    if (rank == 0) {
        ids[KEYED] = shmget(key, 1 << 20, IPC_CREAT | IPC_EXCL | 0600);
        ids[REMOVED] = shmget(IPC_PRIVATE, 5000, 0600);
        ids[DETACHED] = shmget(IPC_PRIVATE, 4096, 0600);
        ids[SET] = semget(key, 3, IPC_CREAT | IPC_EXCL | 0600);
        ids[QUEUE] = msgget(key, IPC_CREAT | IPC_EXCL | 0600);
        change(LOCK, 1, 0);
    }
    MPI_Bcast(ids, IDS, MPI_INT, 0, MPI_COMM_WORLD);
    int *attached[] = {shmat(ids[KEYED], NULL, 0), shmat(ids[REMOVED], NULL, 0)}, hold[2];
    CHECK(attached[0] != (void *)-1 && attached[1] != (void *)-1 && pipe(hold) == 0);
    MPI_Barrier(MPI_COMM_WORLD);
    /* This child takes the lock, and gives it back only by ending. */
    pid_t holder = rank == 0 ? fork() : -1;
    if (holder == 0) {
        change(LOCK, -1, SEM_UNDO);
        _exit(get(hold[0]));
    }
    if (rank == 0) CHECK(shmctl(ids[REMOVED], IPC_RMID, NULL) == 0);
    change(LOCK, 0, 0);

    EACH_CYCLE(cycle) {
        struct message message = {1 + rank, cycle};
        int *visited = shmat(ids[DETACHED], NULL, 0);
        CHECK_EQ(visited[rank]++, cycle);
        CHECK(shmdt(visited) == 0 && msgsnd(ids[QUEUE], &message, sizeof(int), 0) == 0);
        for (int i = 0; i < 2; i++) attached[i][rank] += rank + 1;
        change(TOKENS, 1, 0);
        window_open();
        if (rank == 1) change(BELL, -1, 0);
        window_close();
        if (rank == 0) change(BELL, 1, 0);
        for (int i = 0; i < 2; i++) attached[i][size + rank] = cycle + 10;
        MPI_Barrier(MPI_COMM_WORLD);

        for (int i = 0; i < 2; i++) {
            CHECK_EQ(attached[i][right], (cycle + 1) * (right + 1));
            CHECK_EQ(attached[i][size + right], cycle + 10);
        }
        CHECK(shmget(key, 0, 0) == ids[KEYED] && semget(key, 0, 0) == ids[SET] && msgget(key, 0) == ids[QUEUE]);
        CHECK(semctl(ids[SET], TOKENS, GETVAL) == size * (cycle + 1) && semctl(ids[SET], LOCK, GETVAL) == 0);
        CHECK(msgrcv(ids[QUEUE], &message, sizeof(int), 1 + right, IPC_NOWAIT) == sizeof(int) && message.value == cycle);
        CHECK(msgrcv(ids[QUEUE], &message, sizeof(int), 1 + right, IPC_NOWAIT) == -1 && errno == ENOMSG);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    CHECK(shmdt(attached[0]) == 0 && shmdt(attached[1]) == 0);
    if (rank == 0) {
        put(hold[1], 0);
        CHECK(status_of(holder) == 0 && semctl(ids[SET], LOCK, GETVAL) == 1);
        CHECK(shmctl(ids[KEYED], IPC_RMID, NULL) == 0 && shmctl(ids[DETACHED], IPC_RMID, NULL) == 0);
        CHECK(semctl(ids[SET], 0, IPC_RMID) == 0 && msgctl(ids[QUEUE], IPC_RMID, NULL) == 0);
    }
    return finish();
}
