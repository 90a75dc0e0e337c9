/* Runs one short command after another, so that checkpoints meet them at every stage of their lives. */
#include "family.h"

int main(void) {
    start();
    int count = 0;
    EACH_CYCLE(cycle) {
        window_open();
        do {
            char command[64];
            snprintf(command, sizeof command, "exit $(echo %d | cat)", ++count % 100);
            CHECK_EQ(system(command), count % 100 << 8);
        } while (!window_done());
        window_close();
    }
    return finish();
}
