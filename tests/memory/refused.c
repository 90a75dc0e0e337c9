/* Has the mapping that its argument names in the first window, and not in the second. */
#include "mappings.h"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

enum { SYS_SECRET = 447, USER_MODE_ONLY = 1 };

static int fault_reports = -1;

static char *secret(void) {
    int file = syscall(SYS_SECRET, 0);
    if (file < 0) return NULL;
    CHECK_EQ(ftruncate(file, PAGE), 0);
    char *start = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(start != MAP_FAILED && close(file) == 0);
    return start;
}

static char *registered(void) {
    fault_reports = syscall(SYS_userfaultfd, USER_MODE_ONLY);
    if (fault_reports < 0) return NULL;
    char *start = map(PAGE, MAP_PRIVATE);
    fill(start, PAGE, 0);
    struct uffdio_register request = {{(uintptr_t)start, PAGE}, UFFDIO_REGISTER_MODE_MISSING};
    CHECK_EQ(ioctl(fault_reports, UFFDIO_API, &(struct uffdio_api){UFFD_API}), 0);
    CHECK_EQ(ioctl(fault_reports, UFFDIO_REGISTER, &request), 0);
    return start;
}

static char *reserved(void) {
    char *wanted = (char *)0x180000000000;
    CHECK(mmap(wanted, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == wanted);
    return wanted;
}

int main(int count, char **arguments) {
    start();
    const char *kind = arguments[1];
    char *page = !strcmp(kind, "secret") ? secret() : !strcmp(kind, "userfaultfd") ? registered() : reserved();
    if (!page) return skip("this kernel does not offer it");
    fill(page, PAGE, 0);
    window();
    CHECK_EQ(wrong_words(page, PAGE, 0), 0);
    CHECK_EQ(munmap(page, PAGE), 0);
    if (fault_reports >= 0) CHECK_EQ(close(fault_reports), 0);
    window();
    return finish();
}
