/* The checkpoint falls while the program holds the loader's locks and a stream's, and other threads wait for them. */
#include <dlfcn.h>
#include <link.h>

#include "ids.h"

static Thread loader, lister, printer;

static int count_object(struct dl_phdr_info *object, size_t size, void *count) {
    ++*(int *)count;
    return 0;
}

static void lists(void *unused) {
    int count = 0;
    dl_iterate_phdr(count_object, &count);
    CHECK(count > 1);
}

static void loads(void *unused) { CHECK(dlopen("libm.so.6", RTLD_NOW)); }

static void prints(void *unused) { fflush(stdout); }

static int is_listing(struct dl_phdr_info *object, size_t size, void *unused) {
    start_blocked(&lister, lists, NULL);
    window();
    lists(NULL);
    return 1;
}

void plugin_is_loading(void) {
    start_blocked(&loader, loads, NULL);
    flockfile(stdout);
    start_blocked(&printer, prints, NULL);
    dl_iterate_phdr(is_listing, NULL);
    prints(NULL);
    funlockfile(stdout);
    loads(NULL);
}

int main(void) {
    start_threaded(MPI_THREAD_FUNNELED);
    EACH_CYCLE(cycle) {
        char plugin[64];
        sprintf(plugin, "$ORIGIN/plugin%d.so", cycle);
        if (!dlopen(plugin, RTLD_NOW)) FAIL("%s", dlerror());
        join(&loader);
        join(&lister);
        join(&printer);
    }
    return finish();
}
