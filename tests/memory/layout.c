/* After each window, maps much new memory and then uses most of the stack, which that memory must not have blocked. */
#include "mappings.h"

static int descend(size_t bytes) {
    volatile char frame[PAGE];
    frame[0] = 1;
    return (bytes > PAGE ? descend(bytes - PAGE) : 0) + frame[0];
}

int main(void) {
    start();
    char *kept = map(MIB, MAP_PRIVATE);
    EACH_CYCLE(cycle) {
        fill(kept, MIB, cycle);
        window();
        CHECK_EQ(wrong_words(kept, MIB, cycle), 0);
        /* More than lies between any stack and the top of the address space. */
        char *wide = map(32ul << 30, MAP_PRIVATE | MAP_NORESERVE);
        size_t depth = (cycle + 1) * 2 * MIB;
        CHECK_EQ(descend(depth), depth / PAGE);
        CHECK_EQ(munmap(wide, 32ul << 30), 0);
    }
    return finish();
}
