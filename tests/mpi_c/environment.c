/* The environment calls answer before MPI_Init, across checkpoints, and after MPI_Finalize. */
#include "check.h"

static void check_phase(int wanted_initialized, int wanted_finalized) {
    int initialized, finalized, version, subversion, length;
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    CHECK(initialized == wanted_initialized && finalized == wanted_finalized);
    MPI_Get_version(&version, &subversion);
    CHECK(version == MPI_VERSION && subversion == MPI_SUBVERSION);
    MPI_Get_library_version(library, &length);
    CHECK(length > 0 && (strstr(library, "MPI") || strstr(library, "MVAPICH")));
}

int main(int argc, char **argv) {
    int provided, level, is_main, length;
    char host[256], processor[MPI_MAX_PROCESSOR_NAME];
    check_phase(0, 0);
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    find_place();
    CHECK(provided >= MPI_THREAD_FUNNELED);
    EACH_CYCLE(cycle) {
        window();
        check_phase(1, 0);
        MPI_Query_thread(&level);
        MPI_Is_thread_main(&is_main);
        CHECK(level == provided && is_main);
        MPI_Get_processor_name(processor, &length);
        gethostname(host, sizeof host);
        CHECK(length > 0 && strncmp(host, processor, length) == 0);
        CHECK(MPI_Wtick() > 0 && MPI_Wtick() < 0.01);
        CHECK_EQ(PMPI_Barrier(MPI_COMM_WORLD), MPI_SUCCESS);
        CHECK_EQ(MPI_Pcontrol(1), MPI_SUCCESS);
    }
    finish();
    check_phase(1, 1);
    return 0;
}
