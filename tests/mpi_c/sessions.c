/* Never calls MPI_Init. Each cycle opens a session after the last one was finalized, with a message in flight on a
 * communicator made from its group. */
#include "payload.h"

#if HAS_MPI4_OBJECTS
static MPI_Group group_of(MPI_Session session, const char *set) {
    MPI_Group group;
    CHECK_EQ(MPI_Group_from_session_pset(session, set, &group), MPI_SUCCESS);
    return group;
}

int main(void) {
    EACH_CYCLE(cycle) {
        MPI_Session session;
        MPI_Comm all, pair;
        MPI_Info info;
        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
        MPI_Group world = group_of(session, "mpi://WORLD"), self = group_of(session, "mpi://SELF"), other, unknown;
        MPI_Comm_create_from_group(world, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &all);
        MPI_Comm_rank(all, &rank);
        MPI_Comm_size(all, &size);
        left = (rank + size - 1) % size, right = (rank + 1) % size;
        MPI_Group_incl(world, 1, (int[]){rank ^ 1}, &other);
        MPI_Intercomm_create_from_groups(self, 0, other, 0, "pair", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &pair);
        Flight flight = take_off(all, 0, cycle, 8);
        window();

        int heard, found, sets, length = 0;
        char text[64];
        CHECK_RECEIVE(all, 0, cycle, 8);
        land(&flight);
        MPI_Allreduce(&rank, &heard, 1, MPI_INT, MPI_SUM, pair);
        CHECK_EQ(heard, rank ^ 1);
        MPI_Session_get_num_psets(session, MPI_INFO_NULL, &sets);
        MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, &length, NULL);
        MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, &length, text);
        CHECK(sets >= 2 && length == (int)strlen(text) + 1);
        MPI_Session_get_pset_info(session, "mpi://WORLD", &info);
        MPI_Info_get_string(info, "mpi_size", &length, text, &found);
        CHECK(found && atoi(text) == size);
        CHECK_EQ(error_class(MPI_Group_from_session_pset(session, "mpi://NOBODY", &unknown)), MPI_ERR_ARG);
        MPI_Initialized(&found);
        CHECK(!found);
        MPI_Info_free(&info);
        MPI_Group_free(&world), MPI_Group_free(&self), MPI_Group_free(&other);
        MPI_Comm_free(&pair), MPI_Comm_free(&all);
        MPI_Session_finalize(&session);
        CHECK(session == MPI_SESSION_NULL);
    }
    return 0;
}
#else
SKIPPING_MAIN("this MPI has no sessions")
#endif
