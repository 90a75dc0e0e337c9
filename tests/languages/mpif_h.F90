#define USE_MPI
#define INCLUDE_MPI include 'mpif.h'
#include "integer_handles.inc"
