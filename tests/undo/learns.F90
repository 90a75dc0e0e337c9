! As learns.c.
#include "stillpoint.f90"
program learns
  use iso_c_binding
  use mpi
  use stillpoint
  implicit none
  integer, parameter :: length = 4*2**20
  real(c_double), allocatable, target, volatile :: work(:)
  integer :: rank, error

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  allocate (work(length))
  call random_number(work)
  work = work + 1
  call stillpoint_fence_enter()
  call stillpoint_exclude(c_loc(work(2)), (length - 2)*c_sizeof(work(1)))
  call stillpoint_fence_leave()
  call MPI_Barrier(MPI_COMM_WORLD, error)
  if (stillpoint_is_present()) then
    if (rank == 0) then
      if (.not. stillpoint_checkpoint(.true.)) error stop 'not taken'
    end if
    do while (stillpoint_resumes() == 0)
    end do
  end if
  call stillpoint_include(c_loc(work(2)), (length - 2)*c_sizeof(work(1)))
  if (rank == 0) print '("resumes ",i0," ends ",i0," middle ",i0)', stillpoint_resumes(), &
    int(min(work(1), work(length))), int(work(length/2))
  call MPI_Finalize(error)
end program
