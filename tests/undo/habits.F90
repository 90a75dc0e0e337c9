! Treats its files as Fortran programs do. Each step depends on what the steps before have left on the disk.
! An argument sets the pause between steps, in milliseconds.
program habits
  use mpi
  implicit none
  integer :: rank, error, step, unit, total, value, milliseconds
  character(200) :: name, scratch
  interface
    integer(c_int) function usleep(microseconds) bind(c)
      use iso_c_binding
      integer(c_int), value :: microseconds
    end function
  end interface

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call get_environment_variable('TMPDIR', name)
  write (scratch, '(a,"/carry.",i0)') trim(name), rank
  milliseconds = 15
  call get_command_argument(1, name)
  if (name /= '') read (name, *) milliseconds
  total = rank
  do step = 1, 60
    write (name, '("energies.",i0)') rank
    open (newunit=unit, file=name, position='append')
    write (unit, *) step, total
    close (unit)

    write (name, '("frame.",i0,".",i0)') rank, step
    open (newunit=unit, file=name, status='new', form='unformatted')
    write (unit) total
    close (unit)
    if (step > 3 .and. mod(step, 5) /= 0) then
      write (name, '("frame.",i0,".",i0)') rank, step - 3
      open (newunit=unit, file=name, status='old', form='unformatted')
      read (unit) value
      close (unit, status='delete')
      total = mod(total + value, 1000003)
    end if

    write (name, '("table.",i0)') rank
    open (newunit=unit, file=name, access='direct', recl=4)
    value = 0
    if (step > 7) read (unit, rec=mod(step - 1, 7) + 1) value
    write (unit, rec=mod(step - 1, 7) + 1) mod(value + total, 1000003)
    close (unit)

    if (step > 1) then
      open (newunit=unit, file=scratch, status='old')
      read (unit, *) value
      close (unit)
    end if
    open (newunit=unit, file=scratch, status='replace')
    write (unit, *) mod(value + step, 1000003)
    close (unit)

    value = mod(total + value, 1000003)
    call MPI_Allreduce(value, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
    if (rank == 0 .and. mod(step, 10) == 0) &
      call execute_command_line('cat table.0 >> tables && mv energies.0 e && cp e energies.0')
    error = usleep(1000*milliseconds)
  end do
  open (newunit=unit, file=scratch)
  close (unit, status='delete')
  call MPI_Finalize(error)
end program
