/* Only under Stillpoint: the tool interface works from before MPI_Init to after a resume, and has no variables. */
#include "check.h"

int main(void) {
    int provided, count = -1;
    MPI_T_pvar_session session;
    CHECK_EQ(MPI_T_cvar_get_num(&count), MPI_T_ERR_NOT_INITIALIZED);
    CHECK_EQ(MPI_T_init_thread(MPI_THREAD_SINGLE, &provided), MPI_SUCCESS);
    CHECK_EQ(MPI_T_pvar_session_create(&session), MPI_SUCCESS);
    start();
    EACH_CYCLE(cycle) {
        window();
        CHECK(MPI_T_cvar_get_num(&count) == MPI_SUCCESS && count == 0);
        CHECK_EQ(MPI_T_cvar_get_index("anything", &count), MPI_T_ERR_INVALID_NAME);
        CHECK_EQ(MPI_T_category_get_cvars(0, 1, &count), MPI_T_ERR_INVALID_INDEX);
        CHECK_EQ(MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES), MPI_SUCCESS);
    }
    CHECK(MPI_T_pvar_session_free(&session) == MPI_SUCCESS && session == MPI_T_PVAR_SESSION_NULL);
    CHECK_EQ(MPI_T_finalize(), MPI_SUCCESS);
    CHECK_EQ(MPI_T_finalize(), MPI_T_ERR_NOT_INITIALIZED);
    return finish();
}
