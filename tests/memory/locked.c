/* Locks a mapping, which a resume under a lower limit cannot do again. Says what is locked after each window. */
#include "mappings.h"

int main(void) {
    start();
    char *locked = map(4 * PAGE, MAP_PRIVATE);
    fill(locked, 4 * PAGE, 0);
    CHECK_EQ(mlock(locked, 4 * PAGE), 0);
    EACH_CYCLE(cycle) {
        window();
        CHECK_EQ(wrong_words(locked, 4 * PAGE, 0), 0);
        puts(has_flag(locked, "lo") ? "still locked" : "not locked");
    }
    return finish();
}
