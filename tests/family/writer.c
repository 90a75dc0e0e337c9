/* Prints a line on each side of each window. */
#include "check.h"

int main(int argc, char **argv) {
    start();
    const char *name = argc > 1 ? argv[1] : "line";
    setvbuf(stdout, NULL, _IOLBF, 0);
    EACH_CYCLE(cycle) {
        printf("%s %d before\n", name, cycle);
        window();
        printf("%s %d after\n", name, cycle);
    }
    return finish();
}
