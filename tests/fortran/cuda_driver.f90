! The few CUDA driver calls that the GPU test needs, found at run time so that it builds without the toolkit.
module cuda_driver
  use posix
  use testing
  implicit none
  private
  public :: select_gpu, device_allocate, device_free, copy, create_stream, hold_null_stream, release_null_stream

  interface
    type(c_ptr) function dlopen(name, flags) bind(c)
      import
      character(kind=c_char), intent(in) :: name(*)
      integer(c_int), value :: flags
    end function dlopen

    type(c_funptr) function dlsym(library, name) bind(c)
      import
      type(c_ptr), value :: library
      character(kind=c_char), intent(in) :: name(*)
    end function dlsym
  end interface

  ! A CUdeviceptr is passed as a pointer, which is the same on every 64-bit target.
  abstract interface
    integer(c_int) function takes_nothing() bind(c)
      import
    end function takes_nothing

    integer(c_int) function takes_int(number) bind(c)
      import
      integer(c_int), value :: number
    end function takes_int

    integer(c_int) function takes_handle(handle) bind(c)
      import
      type(c_ptr), value :: handle
    end function takes_handle

    integer(c_int) function gives_int(number) bind(c)
      import
      integer(c_int), intent(out) :: number
    end function gives_int

    integer(c_int) function gives_device(device, ordinal) bind(c)
      import
      integer(c_int), intent(out) :: device
      integer(c_int), value :: ordinal
    end function gives_device

    integer(c_int) function gives_handle(handle, number) bind(c)
      import
      type(c_ptr), intent(out) :: handle
      integer(c_int), value :: number
    end function gives_handle

    integer(c_int) function gives_memory(memory, bytes) bind(c)
      import
      type(c_ptr), intent(out) :: memory
      integer(c_size_t), value :: bytes
    end function gives_memory

    integer(c_int) function copies(to, from, bytes) bind(c)
      import
      type(c_ptr), value :: to, from
      integer(c_size_t), value :: bytes
    end function copies

    integer(c_int) function launches(stream, callback, data) bind(c)
      import
      type(c_ptr), value :: stream, data
      type(c_funptr), value :: callback
    end function launches
  end interface

  integer(c_int), parameter :: rtld_now = 2, stream_non_blocking = 1

  type(c_ptr) :: driver = c_null_ptr
  logical, target, volatile :: is_held = .false.

contains

  !> Makes the primary context of this rank's GPU current, and returns its ordinal: -1 if there is no GPU.
  integer(c_int) function select_gpu() result(ordinal)
    procedure(takes_int), pointer :: init
    procedure(gives_int), pointer :: get_count
    procedure(gives_device), pointer :: get_device
    procedure(gives_handle), pointer :: retain_context
    procedure(takes_handle), pointer :: set_context
    integer(c_int) :: count, device
    type(c_ptr) :: context

    ordinal = -1
    driver = dlopen('libcuda.so.1' // c_null_char, rtld_now)
    if (.not. c_associated(driver)) return
    call c_f_procpointer(symbol('cuInit'), init)
    call c_f_procpointer(symbol('cuDeviceGetCount'), get_count)
    call c_f_procpointer(symbol('cuDeviceGet'), get_device)
    call c_f_procpointer(symbol('cuDevicePrimaryCtxRetain'), retain_context)
    call c_f_procpointer(symbol('cuCtxSetCurrent'), set_context)
    if (init(0_c_int) /= 0) return
    call succeed(get_count(count), 'cuDeviceGetCount')
    if (count == 0) return
    ordinal = modulo(rank, count)
    call succeed(get_device(device, ordinal), 'cuDeviceGet')
    call succeed(retain_context(context, device), 'cuDevicePrimaryCtxRetain')
    call succeed(set_context(context), 'cuCtxSetCurrent')
  end function select_gpu

  type(c_ptr) function device_allocate(bytes) result(memory)
    integer(c_size_t), intent(in) :: bytes
    procedure(gives_memory), pointer :: allocate_memory

    call c_f_procpointer(symbol('cuMemAlloc_v2'), allocate_memory)
    call succeed(allocate_memory(memory, bytes), 'cuMemAlloc')
  end function device_allocate

  subroutine device_free(memory)
    type(c_ptr), value :: memory
    procedure(takes_handle), pointer :: free_memory

    call c_f_procpointer(symbol('cuMemFree_v2'), free_memory)
    call succeed(free_memory(memory), 'cuMemFree')
  end subroutine device_free

  !> In either direction. A copy from pageable memory may return before it has arrived, hence the synchronisation.
  subroutine copy(to, from, bytes)
    type(c_ptr), value :: to, from
    integer(c_size_t), intent(in) :: bytes
    procedure(copies), pointer :: copy_memory
    procedure(takes_nothing), pointer :: synchronize

    call c_f_procpointer(symbol('cuMemcpy'), copy_memory)
    call c_f_procpointer(symbol('cuCtxSynchronize'), synchronize)
    call succeed(copy_memory(to, from, bytes), 'cuMemcpy')
    call succeed(synchronize(), 'cuCtxSynchronize')
  end subroutine copy

  type(c_ptr) function create_stream() result(stream)
    procedure(gives_handle), pointer :: create

    call c_f_procpointer(symbol('cuStreamCreate'), create)
    call succeed(create(stream, stream_non_blocking), 'cuStreamCreate')
  end function create_stream

  !> Queues work that lasts until release_null_stream.
  subroutine hold_null_stream()
    procedure(launches), pointer :: launch

    is_held = .true.
    call c_f_procpointer(symbol('cuLaunchHostFunc'), launch)
    call succeed(launch(c_null_ptr, c_funloc(wait_for_release), c_loc(is_held)), 'cuLaunchHostFunc')
  end subroutine hold_null_stream

  subroutine release_null_stream()
    is_held = .false.
  end subroutine release_null_stream

  subroutine wait_for_release(flag) bind(c, name='')
    type(c_ptr), value :: flag
    logical, pointer, volatile :: held

    call c_f_pointer(flag, held)
    do while (held)
      call sleep_ms(5)
    end do
  end subroutine wait_for_release

  type(c_funptr) function symbol(name)
    character(*), intent(in) :: name

    symbol = dlsym(driver, name // c_null_char)
    call expect(c_associated(symbol), 'the CUDA driver has ' // name)
  end function symbol

  subroutine succeed(code, name)
    integer(c_int), intent(in) :: code
    character(*), intent(in) :: name
    character(12) :: digits

    write (digits, '(i0)') code
    call expect(code == 0, name // ' gave CUDA error ' // trim(digits))
  end subroutine succeed

end module cuda_driver
