// The C++ bindings of MPI 2, with the callbacks that they pass through glue of their own.
#include "check.h"

#if defined OMPI_MAJOR_VERSION && OMPI_MAJOR_VERSION >= 5
int main() {
    start();
    return skip("this MPI has no C++ bindings");
}
#else
static int errors, deletions;

static void add(const void *input, void *sum, int length, const MPI::Datatype &type) {
    CHECK(type == MPI::INT);
    for (int i = 0; i < length; i++) static_cast<int *>(sum)[i] += static_cast<const int *>(input)[i];
}

static void note_error(MPI::Comm &comm, int *code, ...) {
    CHECK(comm.Get_size() == size && error_class(*code) == MPI_ERR_RANK);
    errors++;
}

static int copy_attribute(const MPI::Comm &, int, void *, void *value, void *copy, bool &wanted) {
    *static_cast<void **>(copy) = value;
    wanted = true;
    return MPI::SUCCESS;
}

static int delete_attribute(MPI::Comm &, int, void *value, void *state) {
    CHECK(value == &rank && state == &size);
    deletions++;
    return MPI::SUCCESS;
}

int main() {
    MPI::Init();
    find_place();
    MPI::Intracomm comm = MPI::COMM_WORLD.Dup();
    MPI::Op sum;
    sum.Init(add, true);
    comm.Set_errhandler(MPI::Comm::Create_errhandler(note_error));
    int keyval = MPI::Comm::Create_keyval(copy_attribute, delete_attribute, &size);
    comm.Set_attr(keyval, &rank);
    EACH_CYCLE(cycle) {
        int heard, total;
        MPI::Request request = comm.Irecv(&heard, 1, MPI::INT, left, 0);
        window();
        comm.Send(&cycle, 1, MPI::INT, right, 0);
        request.Wait();
        comm.Allreduce(&heard, &total, 1, MPI::INT, sum);
        CHECK_EQ(total, cycle * size);
        int before = errors;
        comm.Send(&cycle, 1, MPI::INT, size, 0);
        CHECK(errors > before);
        MPI::Intracomm copy = comm.Dup();
        copy.Free();
        CHECK_EQ(deletions, cycle + 1);
    }
    MPI::Finalize();
}
#endif
