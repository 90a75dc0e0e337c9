/* Info objects keep their keys in order, and a communicator keeps its hints. */
#include "communicator.h"

static const char *value_of(MPI_Info info, const char *key) {
    static char value[64];
    int found, length;
    MPI_Info_get(info, key, sizeof value - 1, value, &found);
    if (!found) return "absent";
    MPI_Info_get_valuelen(info, key, &length, &found);
    CHECK_EQ(length, strlen(value));
    return value;
}

/* In the order of MPI_Info_get_nthkey. */
static char *keys_of(MPI_Info info) {
    int count;
    MPI_Info_get_nkeys(info, &count);
    char *keys = calloc(count + 1, MPI_MAX_INFO_KEY);
    for (int i = 0; i < count; i++) MPI_Info_get_nthkey(info, i, keys + strlen(keys));
    return keys;
}

static const char *hint_of(MPI_Comm comm, const char *key) {
    MPI_Info hints;
    MPI_Comm_get_info(comm, &hints);
    const char *value = value_of(hints, key);
    MPI_Info_free(&hints);
    return value;
}

int main(void) {
    start();
    /* The launcher knows only the command line of `stillpoint run`. */
    CHECK(strstr(value_of(MPI_INFO_ENV, "argv"), "run") == NULL);
    const char *hint = "mpi_assert_no_any_source";
    EACH_CYCLE(cycle) {
        MPI_Info info, copy, hints;
        MPI_Comm born_with, given_later = duplicate(MPI_COMM_WORLD);
        MPI_Info_create(&info);
        MPI_Info_set(info, "z", "last: a=b");
        MPI_Info_set(info, "m", "deleted");
        MPI_Info_set(info, "a", "replaced");
        MPI_Info_dup(info, &copy);
        MPI_Info_set(info, "a", "first");
        MPI_Info_delete(info, "m");
        MPI_Info_create(&hints);
        MPI_Info_set(hints, hint, "true");
        MPI_Comm_dup_with_info(MPI_COMM_WORLD, hints, &born_with);
        MPI_Comm_set_info(given_later, hints);
        MPI_Info_free(&hints);
        char *order = keys_of(copy), *environment = keys_of(MPI_INFO_ENV);
        window();
        CHECK_STR(keys_of(copy), order);
        CHECK_EQ(strlen(keys_of(info)), 2);
        CHECK_EQ(strlen(keys_of(MPI_INFO_ENV)) > 0, strlen(environment) > 0);
        CHECK_STR(value_of(info, "z"), "last: a=b");
        CHECK_STR(value_of(info, "a"), "first");
        CHECK_STR(value_of(info, "m"), "absent");
        CHECK_STR(value_of(copy, "a"), "replaced");
        CHECK_STR(hint_of(born_with, hint), "true");
        CHECK_STR(hint_of(given_later, hint), "true");
        MPI_Info_free(&info);
        MPI_Info_free(&copy);
        CHECK(info == MPI_INFO_NULL);
        MPI_Comm_free(&born_with);
        MPI_Comm_free(&given_later);
    }
    return finish();
}
