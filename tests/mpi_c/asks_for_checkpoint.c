/* Asks for a stop from inside a fence, and shows that the checkpoint waited for the fence's end. */
#include "../../include/stillpoint.h"
#include "check.h"

int main(void) {
    start();
    long first = real_pid();
    if (rank == size - 1) {
        stillpoint_fence_enter();
        stillpoint_fence_enter();
        CHECK_EQ(stillpoint_checkpoint(1), stillpoint_is_present());
        stillpoint_fence_leave();
        usleep(300 * 1000);
        CHECK_EQ(real_pid(), first);
        stillpoint_fence_leave();
    }
    while (stillpoint_is_present() && real_pid() == first) usleep(1000);
    if (rank == 0) puts(stillpoint_is_present() ? "resumed" : "alone");
    return finish();
}
