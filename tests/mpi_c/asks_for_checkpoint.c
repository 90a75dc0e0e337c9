/* Asks for a stop from inside a fence, and shows that the checkpoint waited for the fence's end. */
#include "../../include/stillpoint.h"
#include "check.h"

/* Not getpid(), in case that is kept the same over a resume. */
static long process(void) {
    char name[32] = {0};
    CHECK(readlink("/proc/self", name, sizeof name - 1) > 0);
    return atol(name);
}

int main(void) {
    start();
    long first = process();
    if (rank == size - 1) {
        stillpoint_fence_enter();
        stillpoint_fence_enter();
        CHECK_EQ(stillpoint_checkpoint(1), stillpoint_is_present());
        stillpoint_fence_leave();
        usleep(300 * 1000);
        CHECK_EQ(process(), first);
        stillpoint_fence_leave();
    }
    while (stillpoint_is_present() && process() == first) usleep(1000);
    if (rank == 0) puts(stillpoint_is_present() ? "resumed" : "alone");
    return finish();
}
