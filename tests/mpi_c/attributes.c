/* Attributes on communicators and datatypes keep their values. A checkpoint and a resume call no callback, and
 * later callbacks get the program's handles, though their keyval was freed. */
#include "communicator.h"

static int copies, deletes, state;
static MPI_Comm expected_comm;
static MPI_Datatype expected_type;

static int copy_for_comm(MPI_Comm comm, int key, void *extra, void *value, void *copy, int *keep) {
    CHECK(comm == expected_comm && extra == &state && size_of(comm) == size);
    *(char **)copy = (char *)value + 1;
    *keep = ++copies > 0;
    return MPI_SUCCESS;
}

static int delete_for_comm(MPI_Comm comm, int key, void *value, void *extra) {
    CHECK(comm == expected_comm && extra == &state);
    deletes++;
    return MPI_SUCCESS;
}

static int copy_for_type(MPI_Datatype type, int key, void *extra, void *value, void *copy, int *keep) {
    CHECK(type == expected_type && extra == &state);
    *(char **)copy = (char *)value + 1;
    *keep = ++copies > 0;
    return MPI_SUCCESS;
}

static int delete_for_type(MPI_Datatype type, int key, void *value, void *extra) {
    CHECK(type == expected_type && extra == &state);
    deletes++;
    return MPI_SUCCESS;
}

/* MPI_Finalize deletes the attributes of MPI_COMM_SELF first, while MPI still works. */
static int on_finalize(MPI_Comm comm, int key, void *value, void *extra) {
    CHECK(comm == MPI_COMM_SELF);
    *(int *)value = sum_over(MPI_COMM_WORLD, 1);
    return MPI_SUCCESS;
}

static void *attribute(MPI_Comm comm, int key) {
    void *value;
    int found;
    MPI_Comm_get_attr(comm, key, &value, &found);
    return found ? value : NULL;
}

static char text[] = "abc";

static void check_type_callbacks(MPI_Datatype type, int key) {
    MPI_Datatype copy;
    char *value;
    int found;
    expected_type = type;
    MPI_Type_dup(type, &copy);
    MPI_Type_get_attr(copy, key, &value, &found);
    CHECK(found && value == text + 1);
    MPI_Type_delete_attr(type, key);
    MPI_Type_free_keyval(&key);
    MPI_Type_free(&type);
    expected_type = copy;
    MPI_Type_free(&copy);
}

int main(void) {
    start();
    int final_key, finalized_by = 0, *tag_bound = attribute(MPI_COMM_WORLD, MPI_TAG_UB), first_tag_bound = *tag_bound;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &final_key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, final_key, &finalized_by);
    EACH_CYCLE(cycle) {
        int custom, freed, shared, private, type_key;
        MPI_Comm comm = expected_comm = duplicate(MPI_COMM_WORLD);
        MPI_Datatype type;
        MPI_Comm_create_keyval(copy_for_comm, delete_for_comm, &custom, &state);
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, delete_for_comm, &freed, &state);
        MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &shared, NULL);
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &private, NULL);
        int keys[] = {custom, freed, shared, private};
        for (int i = 0; i < LENGTH(keys); i++) MPI_Comm_set_attr(comm, keys[i], text);
        MPI_Comm_free_keyval(&freed);
        MPI_Type_contiguous(2, MPI_INT, &type);
        MPI_Type_create_keyval(copy_for_type, delete_for_type, &type_key, &state);
        MPI_Type_set_attr(type, type_key, text);
        copies = deletes = 0;
        window();

        CHECK(copies == 0 && deletes == 0);
        CHECK(*tag_bound == first_tag_bound && *(int *)attribute(MPI_COMM_WORLD, MPI_TAG_UB) == first_tag_bound);
        CHECK(attribute(comm, custom) == text && attribute(comm, private) == text);
        MPI_Comm copy = duplicate(comm);
        CHECK(attribute(copy, custom) == text + 1 && attribute(copy, shared) == text && !attribute(copy, private));
        MPI_Comm_set_attr(comm, custom, text + 2);
        CHECK(copies == 1 && deletes == 1);
        MPI_Comm_free(&comm);
        CHECK_EQ(deletes, 3);
        expected_comm = copy;
        MPI_Comm_delete_attr(copy, custom);
        CHECK(deletes == 4 && !attribute(copy, custom));
        MPI_Comm_free(&copy);
        check_type_callbacks(type, type_key);
        CHECK(copies == 2 && deletes == 6);
    }
    finish();
    CHECK_EQ(finalized_by, size);
    return 0;
}
