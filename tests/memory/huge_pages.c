/* Huge pages that are written to all through each checkpoint, and protection keys where the CPU has them. It needs a
 * pool, and so the test cluster. */
#include "mappings.h"

#define PRIVATE_BYTES (16 * MIB)
#define SHARED_BYTES (4 * MIB)

int main(void) {
    char *private = map(PRIVATE_BYTES, MAP_PRIVATE | MAP_HUGETLB), *shared = map(SHARED_BYTES, MAP_SHARED | MAP_HUGETLB);
    char *keyed = map(PAGE, MAP_PRIVATE), *code = map(PAGE, MAP_PRIVATE);
    int freed_key = pkey_alloc(0, 0), key = pkey_alloc(0, 0), idle_key = pkey_alloc(0, 0);
    code[0] = (char)0xc3; /* ret */
    CHECK_EQ(mprotect(code, PAGE, PROT_EXEC), 0);
    if (key > 0) CHECK(pkey_mprotect(keyed, PAGE, PROT_READ | PROT_WRITE, key) == 0 && pkey_free(freed_key) == 0);
    start();

    EACH_CYCLE(cycle) {
        fill(private, PRIVATE_BYTES, cycle);
        fill(shared, SHARED_BYTES, cycle);
        fill(keyed, PAGE, cycle);
        if (key > 0) CHECK_EQ(pkey_set(key, PKEY_DISABLE_ACCESS), 0);
        window_open();
        while (!window_done()) {
            for (size_t at = 0; at < PRIVATE_BYTES; at += 2 * MIB) fill(private + at, 8, cycle);
            usleep(20000);
        }
        window_close();

        CHECK_EQ(wrong_words(private, PRIVATE_BYTES, cycle), 0);
        CHECK_EQ(wrong_words(shared, SHARED_BYTES, cycle), 0);
        ((void (*)(void))code)();
        if (key > 0) {
            CHECK(faults(keyed) && faults(code));
            CHECK_EQ(atoi(detail(keyed, "ProtectionKey:")), key);
            CHECK_EQ(pkey_mprotect(map(PAGE, MAP_PRIVATE), PAGE, PROT_READ, idle_key), 0);
            CHECK_EQ(pkey_set(key, 0), 0);
        }
        CHECK_EQ(wrong_words(keyed, PAGE, cycle), 0);
        int private_page = atoi(detail(private, "KernelPageSize:")), shared_page = atoi(detail(shared, "KernelPageSize:"));
        printf("cycle %d: private pages of %d kB, shared pages of %d kB, %s protection keys\n", cycle, private_page,
               shared_page, key > 0 ? "with" : "without");
        fflush(stdout);
    }
    return finish();
}
