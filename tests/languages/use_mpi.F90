#define USE_MPI use mpi
#define INCLUDE_MPI
#include "integer_handles.inc"
