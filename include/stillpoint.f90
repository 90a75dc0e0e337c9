! What stillpoint.h gives C; see there for each call. Compile this file with the program.
!
! There is nothing to link with. Without Stillpoint these procedures do nothing.
! Before glibc 2.34, add -ldl.
module stillpoint
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: stillpoint_is_present, stillpoint_checkpoint, stillpoint_fence_enter, stillpoint_fence_leave
  public :: stillpoint_resumes, stillpoint_exclude, stillpoint_include

  interface
    type(c_funptr) function dlsym(handle, name) bind(c)
      import
      type(c_ptr), value :: handle
      character(kind=c_char), intent(in) :: name(*)
    end function
  end interface

  abstract interface
    integer(c_int) function request_function(then_stop) bind(c)
      import
      integer(c_int), value :: then_stop
    end function
    integer(c_int) function count_function() bind(c)
      import
    end function
    subroutine fence_function() bind(c)
    end subroutine
    subroutine range_function(start, bytes) bind(c)
      import
      type(c_ptr), value :: start
      integer(c_size_t), value :: bytes
    end subroutine
  end interface

contains

  type(c_funptr) function find(name)
    character(*), intent(in) :: name
    find = dlsym(c_null_ptr, 'stillpoint_runtime_'//name//c_null_char)
  end function

  logical function stillpoint_is_present()
    stillpoint_is_present = c_associated(find('checkpoint'))
  end function

  logical function stillpoint_checkpoint(then_stop)
    logical, intent(in) :: then_stop
    procedure(request_function), pointer :: request
    stillpoint_checkpoint = .false.
    if (.not. stillpoint_is_present()) return
    call c_f_procpointer(find('checkpoint'), request)
    stillpoint_checkpoint = request(merge(1_c_int, 0_c_int, then_stop)) /= 0
  end function

  subroutine stillpoint_fence_enter()
    call fence(find('fence_enter'))
  end subroutine

  subroutine stillpoint_fence_leave()
    call fence(find('fence_leave'))
  end subroutine

  integer function stillpoint_resumes()
    procedure(count_function), pointer :: resumes
    stillpoint_resumes = 0
    if (.not. c_associated(find('resumes'))) return
    call c_f_procpointer(find('resumes'), resumes)
    stillpoint_resumes = resumes()
  end function

  ! As in: call stillpoint_exclude(c_loc(work), size(work, kind=c_size_t) * c_sizeof(work(1)))
  subroutine stillpoint_exclude(start, bytes)
    type(c_ptr), intent(in) :: start
    integer(c_size_t), intent(in) :: bytes
    call mark(find('exclude'), start, bytes)
  end subroutine

  subroutine stillpoint_include(start, bytes)
    type(c_ptr), intent(in) :: start
    integer(c_size_t), intent(in) :: bytes
    call mark(find('include'), start, bytes)
  end subroutine

  subroutine fence(address)
    type(c_funptr), intent(in) :: address
    procedure(fence_function), pointer :: found
    if (.not. c_associated(address)) return
    call c_f_procpointer(address, found)
    call found()
  end subroutine

  subroutine mark(address, start, bytes)
    type(c_funptr), intent(in) :: address
    type(c_ptr), intent(in) :: start
    integer(c_size_t), intent(in) :: bytes
    procedure(range_function), pointer :: found
    if (.not. c_associated(address)) return
    call c_f_procpointer(address, found)
    call found(start, bytes)
  end subroutine
end module
