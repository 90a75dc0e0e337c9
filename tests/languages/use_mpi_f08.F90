#define F08
#define USE_MPI use mpi_f08
#define INCLUDE_MPI
#define HANDLE(kind) type(kind)
#define STATUS_TYPE(name) type(MPI_Status) :: name
#define SOURCE_OF(status) status%MPI_SOURCE
#include "bindings.inc"
