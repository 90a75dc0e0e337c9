/* The _c calls: pending messages, a user operation, and a datatype of more than 2^32 elements. */
#include "payload.h"

#if MPI_VERSION >= 4
static void add(void *in, void *in_out, MPI_Count *count, MPI_Datatype *type) {
    CHECK(*type == MPI_INT);
    for (MPI_Count i = 0; i < *count; i++) ((int *)in_out)[i] += ((int *)in)[i];
}

static void check_huge(MPI_Datatype huge, MPI_Count elements) {
    MPI_Count bytes, integers, addresses, counts, types, count;
    MPI_Datatype inner;
    int combiner, small;
    MPI_Type_size_c(huge, &bytes);
    CHECK_EQ(bytes, elements * sizeof(int));
    MPI_Type_size(huge, &small);
    CHECK_EQ(small, MPI_UNDEFINED);
    MPI_Type_get_envelope_c(huge, &integers, &addresses, &counts, &types, &combiner);
    CHECK(combiner == MPI_COMBINER_CONTIGUOUS && integers == 0 && addresses == 0 && counts == 1 && types == 1);
    MPI_Type_get_contents_c(huge, 0, 0, 1, 1, NULL, NULL, &count, &inner);
    CHECK(count == elements && inner == MPI_INT);
}
#endif

int main(void) {
    start();
#if MPI_VERSION < 4
    return skip("this MPI has no large counts");
#else
    const MPI_Count elements = 5LL << 30;
    MPI_Datatype huge;
    MPI_Op op;
    MPI_Type_contiguous_c(elements, MPI_INT, &huge);
    MPI_Type_commit(&huge);
    MPI_Op_create_c(add, 1, &op);
    EACH_CYCLE(cycle) {
        int *sent = payload(cycle, 7), drained[7], posted[7], sum;
        MPI_Request requests[3];
        MPI_Status status;
        MPI_Count count;
        MPI_Issend_c(sent, 7, MPI_INT, right, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Irecv_c(posted, 7, MPI_INT, left, 1, MPI_COMM_WORLD, &requests[1]);
        MPI_Iallreduce_c(&cycle, &sum, 1, MPI_INT, op, MPI_COMM_WORLD, &requests[2]);
        window();
        MPI_Recv_c(drained, 7, MPI_INT, left, 0, MPI_COMM_WORLD, &status);
        MPI_Send_c(sent, 7, MPI_INT, right, 1, MPI_COMM_WORLD);
        MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
        MPI_Get_count_c(&status, MPI_INT, &count);
        CHECK(count == 7 && sum == cycle * size);
        CHECK_PAYLOAD(drained, left, cycle, 7);
        CHECK_PAYLOAD(posted, left, cycle, 7);
        check_huge(huge, elements);
        free(sent);
    }
    return finish();
#endif
}
