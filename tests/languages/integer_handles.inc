#define HANDLE(kind) integer
#define STATUS_TYPE(name) integer :: name(MPI_STATUS_SIZE)
#define SOURCE_OF(status) status(MPI_SOURCE)
#include "bindings.inc"
