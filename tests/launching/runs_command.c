/* Runs its argument with system(), while MPI is up. */
#include "check.h"

int main(int count, char **arguments) {
    start();
    CHECK(count == 2);
    CHECK_EQ(system(arguments[1]), 0);
    return finish();
}
