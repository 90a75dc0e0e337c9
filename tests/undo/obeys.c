/* Does what its arguments say, each of the form VERB:FIRST:SECOND. All ranks hold, say and exit; rank 0 does the rest.
 * A hold lasts until the test has made a file of that name in HOME. */
#include "check.h"

#include <fcntl.h>
#include <sys/stat.h>

static void put(const char *path, const char *mode, const char *text) {
    FILE *file = fopen(path, mode);
    CHECK(file && fprintf(file, "%s\n", text) > 0 && fclose(file) == 0);
}

static void show(FILE *file) {
    char line[256];
    CHECK(file);
    printf("read %s", fgets(line, sizeof line, file) ? line : "nothing\n");
}

static void hold(const char *name) {
    char path[4096];
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("holds at %s\n", name);
    snprintf(path, sizeof path, "%s/%s", getenv("HOME"), name);
    while (access(path, F_OK) != 0) usleep(1000);
}

static void act(const char *verb, const char *first, const char *second) {
    if (!strcmp(verb, "append")) put(first, "a", second);
    else if (!strcmp(verb, "write")) put(first, "w", second);
    else if (!strcmp(verb, "create")) put(first, "wx", second);
    else if (!strcmp(verb, "mkdir")) CHECK_EQ(mkdir(first, 0777), 0);
    else if (!strcmp(verb, "remove")) CHECK_EQ(remove(first), 0);
    else if (!strcmp(verb, "sh")) CHECK_EQ(system(first), 0);
    else if (!strcmp(verb, "line")) show(stdin);
    else if (!strcmp(verb, "read")) {
        FILE *file = fopen(first, "r");
        show(file);
        fclose(file);
    } else if (!strcmp(verb, "count")) {
        long count = 0;
        while (getchar() != EOF) count++;
        printf("counted %ld\n", count);
    } else if (!strcmp(verb, "increment")) {
        int file = open(first, O_RDWR);
        char byte;
        CHECK(pread(file, &byte, 1, atol(second)) == 1 && (byte++, pwrite(file, &byte, 1, atol(second))) == 1);
        close(file);
    } else FAIL("what is %s?", verb);
}

int main(int count, char **words) {
    int status = 0;
    start();
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int i = 1; i < count; i++) {
        char *rest = strdup(words[i]), *verb = strsep(&rest, ":"), *first = strsep(&rest, ":");
        if (!strcmp(verb, "hold")) hold(first);
        else if (!strcmp(verb, "say")) printf("%d says %s\n", rank, first), fprintf(stderr, "%d warns %s\n", rank, first);
        else if (!strcmp(verb, "exit")) status = rank == atoi(first) ? atoi(rest) : status;
        else if (rank == 0) act(verb, first, rest);
    }
    finish();
    /* A launcher ends all ranks once one has failed. */
    if (status) usleep(300000);
    return status;
}
