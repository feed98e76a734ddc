! Memory that faults on any access, as device memory does on the host. A hidden copy cannot go unnoticed in it.
module guarded_memory
  use testing
  implicit none
  private
  public :: map_guarded, guard, unguard

  integer(c_int), parameter :: prot_none = 0, prot_read_write = 3
  integer(c_int), parameter :: map_private_anonymous_noreserve = int(z'4022', c_int)

  interface
    function mmap(address, length, protection, flags, descriptor, offset) bind(c)
      import
      type(c_ptr), value :: address
      integer(c_size_t), value :: length
      integer(c_int), value :: protection, flags, descriptor
      integer(c_long), value :: offset
      type(c_ptr) :: mmap
    end function mmap

    function mprotect(address, length, protection) bind(c)
      import
      integer(c_intptr_t), value :: address
      integer(c_size_t), value :: length
      integer(c_int), value :: protection
      integer(c_int) :: mprotect
    end function mprotect

    function getpagesize() bind(c)
      import
      integer(c_int) :: getpagesize
    end function getpagesize
  end interface

contains

  function map_guarded(bytes) result(memory)
    integer(c_size_t), intent(in) :: bytes
    type(c_ptr) :: memory

    memory = mmap(c_null_ptr, bytes, prot_none, map_private_anonymous_noreserve, -1_c_int, 0_c_long)
    call expect(transfer(memory, 0_c_intptr_t) /= -1, 'mmap')
  end function map_guarded

  subroutine guard(memory, bytes)
    type(c_ptr), intent(in) :: memory
    integer(c_size_t), intent(in) :: bytes

    call protect_whole_pages(memory, bytes, prot_none)
  end subroutine guard

  subroutine unguard(memory, bytes)
    type(c_ptr), intent(in) :: memory
    integer(c_size_t), intent(in) :: bytes

    call protect_whole_pages(memory, bytes, prot_read_write)
  end subroutine unguard

  !> Only pages that lie wholly in the range, so that it also serves for what ALLOCATE returns.
  subroutine protect_whole_pages(memory, bytes, protection)
    type(c_ptr), intent(in) :: memory
    integer(c_size_t), intent(in) :: bytes
    integer(c_int), intent(in) :: protection
    integer(c_intptr_t) :: page, address, first, past

    page = getpagesize()
    address = transfer(memory, address)
    first = (address + page - 1) / page * page
    past = (address + bytes) / page * page
    call expect(past > first, 'the range holds a whole page')
    call expect(mprotect(first, past - first, protection) == 0, 'mprotect')
  end subroutine protect_whole_pages

end module guarded_memory
