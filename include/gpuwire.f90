! gpuwire for Fortran: the C ABI of gpuwire.h under the same names, as subroutines. docs/fortran.md is the manual.
!
! Compile this file with the application's own compiler and MPI, and link with -lgpuwire. It needs no flags and no
! preprocessor. The procedures are in the folder gpuwire_f90, which must lie beside it. It does without mpi_f08,
! SELECT RANK and C descriptors, which nvfortran or its MPI may lack.
!
! Every subroutine that can fail ends in the optional arguments stat and errmsg, which work as they do in ALLOCATE.
! Without stat, a failure is reported on standard error and ends the program with the status GPUWIRE_EXIT_STATUS.
module gpuwire
  use, intrinsic :: iso_c_binding, only: c_associated, c_char, c_double, c_double_complex, c_f_pointer, &
    c_f_procpointer, c_float, c_float_complex, c_funloc, c_funptr, c_int8_t, c_int16_t, c_int32_t, c_int64_t, &
    c_intptr_t, c_loc, c_null_char, c_null_funptr, c_null_ptr, c_ptr, c_size_t, c_sizeof
  use mpi, only: MPI_SUCCESS, mpi_logical => MPI_ASYNC_PROTECTS_NONBLOCKING
  implicit none
  private

  public :: gpuwire_allreduce_fn, gpuwire_view, gpuwire_array
  public :: gpuwire_create, gpuwire_warm_up, gpuwire_warm_up_all, gpuwire_set_timeout, gpuwire_destroy
  public :: gpuwire_rank, gpuwire_size, gpuwire_transport, gpuwire_route, gpuwire_device, gpuwire_describe
  public :: gpuwire_group_create, gpuwire_group_commit, gpuwire_group_clear, gpuwire_group_destroy
  public :: gpuwire_group_send, gpuwire_group_recv, gpuwire_group_send_strided, gpuwire_group_recv_strided
  public :: gpuwire_group_send_counted, gpuwire_group_recv_counted
  public :: gpuwire_group_send_indexed, gpuwire_group_recv_indexed, gpuwire_group_accumulate_indexed
  public :: gpuwire_start, gpuwire_join, gpuwire_post, gpuwire_exchange, gpuwire_wait, gpuwire_test, gpuwire_wait_stream
  public :: gpuwire_sendrecv, gpuwire_allreduce, gpuwire_allreduce_host, gpuwire_barrier
  public :: gpuwire_allreduce_location_host, gpuwire_sum_exact, gpuwire_sum_exact_host
  public :: gpuwire_broadcast, gpuwire_allgather, gpuwire_alltoall
  public :: gpuwire_broadcast_host, gpuwire_allgather_host, gpuwire_alltoall_host
  public :: gpuwire_abort, gpuwire_check, gpuwire_culprit, gpuwire_report, gpuwire_drain, gpuwire_refuse
  public :: gpuwire_set_name, gpuwire_group_set_name, gpuwire_set_step, gpuwire_expect_delay, gpuwire_await_report
  public :: gpuwire_last_error, gpuwire_last_culprit, gpuwire_status_name, gpuwire_transport_name, gpuwire_version

  integer(c_int32_t), parameter, public :: GPUWIRE_VERSION_MAJOR = 1
  integer(c_int32_t), parameter, public :: GPUWIRE_VERSION_MINOR = 1
  integer(c_int32_t), parameter, public :: GPUWIRE_VERSION_PATCH = 0

  integer(c_int32_t), parameter, public :: GPUWIRE_OK = 0
  integer(c_int32_t), parameter, public :: GPUWIRE_ERR_ARGUMENT = 1
  integer(c_int32_t), parameter, public :: GPUWIRE_ERR_UNSUPPORTED = 2
  integer(c_int32_t), parameter, public :: GPUWIRE_ERR_TIMEOUT = 3
  integer(c_int32_t), parameter, public :: GPUWIRE_ERR_ABORTED = 4
  integer(c_int32_t), parameter, public :: GPUWIRE_ERR_PEER = 5
  integer(c_int32_t), parameter, public :: GPUWIRE_ERR_MISMATCH = 6
  integer(c_int32_t), parameter, public :: GPUWIRE_ERR_CALLBACK = 7
  integer(c_int32_t), parameter, public :: GPUWIRE_ERR_CUDA = 8
  integer(c_int32_t), parameter, public :: GPUWIRE_ERR_NCCL = 9
  integer(c_int32_t), parameter, public :: GPUWIRE_ERR_SYSTEM = 10
  integer(c_int32_t), parameter, public :: GPUWIRE_ERR_INTERNAL = 11
  integer(c_int32_t), parameter, public :: GPUWIRE_ERR_BUSY = 12

  integer(c_int32_t), parameter, public :: GPUWIRE_TRANSPORT_AUTO = 0
  integer(c_int32_t), parameter, public :: GPUWIRE_TRANSPORT_NCCL = 1
  integer(c_int32_t), parameter, public :: GPUWIRE_TRANSPORT_IPC = 2
  integer(c_int32_t), parameter, public :: GPUWIRE_TRANSPORT_HOST = 3
  integer(c_int32_t), parameter, public :: GPUWIRE_TRANSPORT_MPI = 4

  integer(c_int32_t), parameter, public :: GPUWIRE_THREAD_FUNNELED = 1
  integer(c_int32_t), parameter, public :: GPUWIRE_THREAD_SERIALIZED = 2
  integer(c_int32_t), parameter, public :: GPUWIRE_THREAD_MULTIPLE = 3

  integer(c_int32_t), parameter, public :: GPUWIRE_ON_FAILURE_RETURN = 0
  integer(c_int32_t), parameter, public :: GPUWIRE_ON_FAILURE_EXIT = 1

  integer(c_int32_t), parameter, public :: GPUWIRE_INT32 = 1
  integer(c_int32_t), parameter, public :: GPUWIRE_INT64 = 2
  integer(c_int32_t), parameter, public :: GPUWIRE_UINT64 = 3
  integer(c_int32_t), parameter, public :: GPUWIRE_FLOAT32 = 4
  integer(c_int32_t), parameter, public :: GPUWIRE_FLOAT64 = 5

  ! Not C's 1, 2 and 3, which an MPI_MAX or MPI_SUM left over from Open MPI could not be told from. The C
  ! functions take these too.
  integer(c_int32_t), parameter, public :: GPUWIRE_SUM = 1000001
  integer(c_int32_t), parameter, public :: GPUWIRE_MIN = 1000002
  integer(c_int32_t), parameter, public :: GPUWIRE_MAX = 1000003
  integer(c_int32_t), parameter, public :: GPUWIRE_LAND = 1000004
  integer(c_int32_t), parameter, public :: GPUWIRE_LOR = 1000005

  integer(c_int32_t), parameter, public :: GPUWIRE_NO_PEER = -32768
  integer(c_int32_t), parameter, public :: GPUWIRE_MAX_DIMS = 7
  integer(c_int32_t), parameter, public :: GPUWIRE_MAX_UNFINISHED = 64
  integer(c_int32_t), parameter, public :: GPUWIRE_EXIT_STATUS = 70

  ! MPI keeps the default kinds that it was built with, also under -fdefault-integer-8. Its constants reveal them.
  integer(c_int32_t), parameter :: mpi_integer_kind = kind(MPI_SUCCESS)

  integer(c_int32_t), parameter :: c_sum = 1, c_min = 2, c_max = 3
  integer(c_int32_t), parameter :: not_reducible = 0
  integer(c_int32_t), parameter :: plain_number = 1, complex_number = 2, logical_value = 3
  integer(c_int32_t), parameter :: text_letter = 4, raw_bytes = 5
  character(*), parameter :: unset_view = 'the view was never set: assign gpuwire_view(array) to it first'

  !> A communicator. The handle is C's gpuwire_comm *, for codes that mix languages.
  type, bind(c), public :: gpuwire_comm
    type(c_ptr) :: handle = c_null_ptr
  end type gpuwire_comm

  !> One exchange: a list of sends and receives that is posted, and completes, as a whole.
  type, bind(c), public :: gpuwire_group
    type(c_ptr) :: handle = c_null_ptr
  end type gpuwire_group

  !> Settings for gpuwire_create, which fills in struct_size itself. Zero means the default.
  type, bind(c), public :: gpuwire_config
    integer(c_size_t) :: struct_size = 0
    real(c_double) :: timeout_s = 0
    integer(c_int32_t) :: transport = 0
    integer(c_int32_t) :: on_failure = 0
    integer(c_int32_t) :: device_plus_one = 0
    integer(c_int32_t) :: null_peer = 0
    integer(c_int64_t) :: world_rank_plus_one = 0
    type(c_ptr) :: mpi = c_null_ptr
  end type gpuwire_config

  !> What gpuwire_config's mpi points to. gpuwire_create fills one in for an MPI communicator; gpuwire.h has the rules.
  type, bind(c), public :: gpuwire_mpi_table
    integer(c_size_t) :: struct_size = 0
    type(c_ptr) :: user = c_null_ptr
    type(c_ptr) :: context = c_null_ptr
    integer(c_int64_t) :: thread_level = 0
    type(c_funptr) :: attach = c_null_funptr
    type(c_funptr) :: progress = c_null_funptr
    type(c_funptr) :: duplicate = c_null_funptr
    type(c_funptr) :: release = c_null_funptr
    type(c_funptr) :: send = c_null_funptr
    type(c_funptr) :: recv = c_null_funptr
    type(c_funptr) :: test = c_null_funptr
    type(c_funptr) :: cancel = c_null_funptr
    type(c_funptr) :: describe = c_null_funptr
  end type gpuwire_mpi_table

  ! These are mpi_f08's own types, since BIND(C) types with the same name and components are one type. gfortran warns
  ! unless the kind is spelt with C's names.
  type, bind(c) :: MPI_Comm
    integer(merge(c_int32_t, c_int64_t, mpi_integer_kind == c_int32_t)) :: MPI_VAL
  end type MPI_Comm

  type, bind(c) :: MPI_Op
    integer(merge(c_int32_t, c_int64_t, mpi_integer_kind == c_int32_t)) :: MPI_VAL
  end type MPI_Op

  type :: element_type
    integer(c_size_t) :: bytes = 0
    integer(c_int32_t) :: reduced_as = not_reducible
    integer(c_int32_t) :: family = plain_number
  end type element_type

  type(element_type), parameter :: character_element = element_type(1, not_reducible, text_letter)

  type :: a_type_and_rank_that_gpuwire_view_takes
    integer(c_int32_t) :: unused = 0
  end type a_type_and_rank_that_gpuwire_view_takes

  !> Where the elements of a scalar, array or section lie. gpuwire_view(array) makes one without touching them.
  type :: gpuwire_view
    private
    ! Never used. When no specific function fits, the compiler tries the structure constructor, and quotes these names.
    type(a_type_and_rank_that_gpuwire_view_takes), public :: unsupported_type_or_rank = &
      a_type_and_rank_that_gpuwire_view_takes()
    type(c_ptr) :: first = c_null_ptr
    type(element_type) :: element = element_type()
    integer(c_int64_t) :: count = 0
    logical :: is_contiguous = .true.
    integer(c_int32_t) :: dims = 0
    integer(c_int64_t) :: extents(GPUWIRE_MAX_DIMS) = 0
    integer(c_int64_t) :: strides(GPUWIRE_MAX_DIMS) = 0
    ! The extent of the last dimension, and the elements for each of its subscripts. For strings, width is their length.
    integer(c_int64_t) :: length = 1, width = 1
    ! Whether the view is of a dummy of the module's own, and not from the caller.
    logical :: is_plain = .false.
    ! Never used. Unless a type has a pointer component, gfortran assumes that no address escapes through a dummy of
    ! that type, c_ptr or not, and with link-time optimisation concludes that an exchange leaves its array unchanged.
    integer(c_int8_t), pointer :: lets_addresses_escape => null()
  end type gpuwire_view

  type :: an_allocatable_or_a_view_with_its_bounds
    integer(c_int32_t) :: unused = 0
  end type an_allocatable_or_a_view_with_its_bounds

  !> An array with the bounds of its last dimension, which the indices of a message refer to.
  type :: gpuwire_array
    private
    ! Never used. As in gpuwire_view, the compiler quotes these names when no specific function fits.
    type(an_allocatable_or_a_view_with_its_bounds), public :: bounds_are_needed = &
      an_allocatable_or_a_view_with_its_bounds()
    type(gpuwire_view) :: view
    integer(c_int64_t) :: lower = 1, upper = 0
    ! Never used. See gpuwire_view.
    integer(c_int8_t), pointer :: lets_addresses_escape => null()
  end type gpuwire_array

  !> The type of an argument that nobody can pass. It stands before stat where a count left over from MPI would compile.
  type :: keywords_only
    integer(c_int32_t) :: unused = 0
  end type keywords_only

  abstract interface
    !> Replaces words by their wrapping sum over all ranks, and returns 0. It should give up after timeout_s.
    function gpuwire_allreduce_fn(words, count, timeout_s, user) result(status) bind(c)
      import :: c_double, c_int32_t, c_int64_t, c_ptr, c_size_t
      integer(c_size_t), value :: count
      integer(c_int64_t), intent(inout) :: words(count)
      real(c_double), value :: timeout_s
      type(c_ptr), value :: user
      integer(c_int32_t) :: status
    end function gpuwire_allreduce_fn

    subroutine finalizing_fn(token) bind(c)
      import :: c_ptr
      type(c_ptr), value :: token
    end subroutine finalizing_fn
  end interface

  ! The order matters. gfortran 12 lets a c_loc() that was imported through another module match a dummy of any type,
  ! and tries the last specific first. So the raw forms come after those with views, and this file before the rest.
  include 'gpuwire_f90/generated/generics.inc'

  !> (comm, mpi [, config]) or (comm, rank, size, allreduce [, user, config])
  interface gpuwire_create
    module procedure create_mpi_f08, create_mpi_integer, create_callback
  end interface gpuwire_create

  !> (group, view, peer [, tag]) or (group, data, bytes, peer [, tag])
  interface gpuwire_group_send
    module procedure send_view, send_raw
  end interface gpuwire_group_send

  interface gpuwire_group_recv
    module procedure recv_view, recv_raw
  end interface gpuwire_group_recv

  !> (group, view, count, peer [, tag]) or (group, data, element_bytes, capacity, count, peer [, tag])
  interface gpuwire_group_send_counted
    module procedure send_counted_view, send_counted_raw
  end interface gpuwire_group_send_counted

  interface gpuwire_group_recv_counted
    module procedure recv_counted_view, recv_counted_raw
  end interface gpuwire_group_recv_counted

  !> (allocatable), (view, lower, upper) or (data, element_bytes, lower, upper [, type])
  interface gpuwire_array
    module procedure array_of_view, array_of_address
  end interface gpuwire_array

  !> (group, array, indices, peer [, tag])
  interface gpuwire_group_send_indexed
    module procedure send_indexed
  end interface gpuwire_group_send_indexed

  interface gpuwire_group_recv_indexed
    module procedure recv_indexed
  end interface gpuwire_group_recv_indexed

  !> (group, array, indices, op, peer [, tag])
  interface gpuwire_group_accumulate_indexed
    module procedure accumulate_indexed
  end interface gpuwire_group_accumulate_indexed

  ! A stream is a c_ptr or an integer(c_intptr_t). Left out, it is the null stream.

  !> (group [, stream])
  interface gpuwire_start
    module procedure start_pointer, start_integer
  end interface gpuwire_start

  interface gpuwire_join
    module procedure join_pointer, join_integer
  end interface gpuwire_join

  interface gpuwire_post
    module procedure post_pointer, post_integer
  end interface gpuwire_post

  !> (group [, stream]): gpuwire_post, then gpuwire_wait.
  interface gpuwire_exchange
    module procedure exchange_pointer, exchange_integer
  end interface gpuwire_exchange

  !> (comm [, stream])
  interface gpuwire_wait_stream
    module procedure wait_stream_pointer, wait_stream_integer
  end interface gpuwire_wait_stream

  !> (comm, send, to, recv, from [, tag]), with plain scalars or arrays of one type and rank, or with views.
  interface gpuwire_sendrecv
    module procedure sendrecv_views
  end interface gpuwire_sendrecv

  !> (comm, values, op [, stream]) in place or (comm, in, out, op [, stream]), with views;
  !> or (comm, in, out, count, type, op [, stream]), with addresses. Without a stream it returns when done.
  interface gpuwire_allreduce
    module procedure allreduce_view_pointer, allreduce_views_pointer, allreduce_raw_pointer
    module procedure allreduce_view_integer, allreduce_views_integer, allreduce_raw_integer
  end interface gpuwire_allreduce

  !> As gpuwire_allreduce, on host memory and with no stream. It also takes plain scalars and arrays.
  interface gpuwire_allreduce_host
    module procedure allreduce_host_view, allreduce_host_views, allreduce_host_raw
  end interface gpuwire_allreduce_host

  ! As with the reductions, each of these returns when done unless it is given a stream. Its _host form has no stream,
  ! and also takes plain scalars and arrays.

  !> (comm, in, sum [, stream]) or (comm, in, count, type, sum [, stream])
  interface gpuwire_sum_exact
    module procedure sum_exact_view_pointer, sum_exact_raw_pointer
  end interface gpuwire_sum_exact

  interface gpuwire_sum_exact_host
    module procedure sum_exact_host_view, sum_exact_host_raw
  end interface gpuwire_sum_exact_host

  !> (comm, values, root [, stream]) or (comm, data, bytes, root [, stream])
  interface gpuwire_broadcast
    module procedure broadcast_view_pointer, broadcast_raw_pointer
  end interface gpuwire_broadcast

  interface gpuwire_broadcast_host
    module procedure broadcast_host_view, broadcast_host_raw
  end interface gpuwire_broadcast_host

  !> (comm, in, out [, stream]) or (comm, in, out, bytes [, stream])
  interface gpuwire_allgather
    module procedure allgather_views_pointer, allgather_raw_pointer
  end interface gpuwire_allgather

  interface gpuwire_allgather_host
    module procedure allgather_host_views, allgather_host_raw
  end interface gpuwire_allgather_host

  !> (comm, in, out [, stream]) or (comm, in, out, bytes [, stream])
  interface gpuwire_alltoall
    module procedure alltoall_views_pointer, alltoall_raw_pointer
  end interface gpuwire_alltoall

  interface gpuwire_alltoall_host
    module procedure alltoall_host_views, alltoall_host_raw
  end interface gpuwire_alltoall_host

  interface gpuwire_set_step
    module procedure set_step_int32, set_step_int64
  end interface gpuwire_set_step

  ! These are generic for other kinds of number. One specific keeps the name, which can so still be an actual argument.

  interface gpuwire_warm_up
    module procedure gpuwire_warm_up
  end interface gpuwire_warm_up

  interface gpuwire_set_timeout
    module procedure gpuwire_set_timeout
  end interface gpuwire_set_timeout

  interface gpuwire_drain
    module procedure gpuwire_drain
  end interface gpuwire_drain

  interface gpuwire_expect_delay
    module procedure gpuwire_expect_delay
  end interface gpuwire_expect_delay

  interface gpuwire_rank
    module procedure gpuwire_rank
  end interface gpuwire_rank

  interface gpuwire_size
    module procedure gpuwire_size
  end interface gpuwire_size

  interface gpuwire_culprit
    module procedure gpuwire_culprit
  end interface gpuwire_culprit

  interface gpuwire_last_culprit
    module procedure gpuwire_last_culprit
  end interface gpuwire_last_culprit

  interface gpuwire_group_send_strided
    module procedure gpuwire_group_send_strided
  end interface gpuwire_group_send_strided

  interface gpuwire_group_recv_strided
    module procedure gpuwire_group_recv_strided
  end interface gpuwire_group_recv_strided

  include 'gpuwire_f90/bindings.inc'

contains

  include 'gpuwire_f90/errors.inc'
  include 'gpuwire_f90/communicators.inc'
  include 'gpuwire_f90/reports.inc'
  include 'gpuwire_f90/mpi.inc'
  include 'gpuwire_f90/mpi_table.inc'
  include 'gpuwire_f90/messages.inc'
  include 'gpuwire_f90/operands.inc'
  include 'gpuwire_f90/counted.inc'
  include 'gpuwire_f90/indexed.inc'
  include 'gpuwire_f90/posting.inc'
  include 'gpuwire_f90/sendrecv.inc'
  include 'gpuwire_f90/operations.inc'
  include 'gpuwire_f90/reductions.inc'
  include 'gpuwire_f90/exact_sums.inc'
  include 'gpuwire_f90/distribution.inc'
  include 'gpuwire_f90/generated/views.inc'
  include 'gpuwire_f90/generated/sendrecv.inc'
  include 'gpuwire_f90/generated/reductions.inc'
  include 'gpuwire_f90/generated/indexed.inc'
  include 'gpuwire_f90/generated/collectives.inc'
  include 'gpuwire_f90/generated/kinds.inc'

end module gpuwire
