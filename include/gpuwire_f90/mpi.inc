! Creating a communicator from an MPI one.
!
! Procedures use the module mpi whole, because some MPIs leave the routines that take buffers undeclared in it.

subroutine create_mpi_f08(comm, mpi, config, stat, errmsg)
  type(gpuwire_comm), intent(out) :: comm
  type(MPI_Comm), intent(in) :: mpi
  type(gpuwire_config), intent(in), optional :: config
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call create_from_handle(comm, mpi%MPI_VAL, config, stat, errmsg)
end subroutine create_mpi_f08

subroutine create_mpi_integer(comm, mpi, config, stat, errmsg)
  type(gpuwire_comm), intent(out) :: comm
  integer(mpi_integer_kind), intent(in) :: mpi
  type(gpuwire_config), intent(in), optional :: config
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call create_from_handle(comm, mpi, config, stat, errmsg)
end subroutine create_mpi_integer

!> Apart from create_mpi_integer, whose keyword mpi keeps it from using the module of that name.
subroutine create_from_handle(comm, handle, config, stat, errmsg)
  use mpi
  type(gpuwire_comm), intent(out) :: comm
  integer(mpi_integer_kind), intent(in) :: handle
  type(gpuwire_config), intent(in), optional :: config
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  type(gpuwire_config) :: settings
  type(gpuwire_mpi_table), target :: table
  character(:), allocatable :: problem
  character(MPI_MAX_OBJECT_NAME) :: name
  integer(mpi_integer_kind) :: rank, ranks, world_rank, length, error
  integer(mpi_integer_kind), target :: user

  call find_mpi_problem(handle, problem)
  if (allocated(problem)) then
    call refuse('gpuwire_create', problem, stat, errmsg)
    return
  end if
  call MPI_Comm_rank(handle, rank, error)
  call MPI_Comm_size(handle, ranks, error)
  call MPI_Comm_rank(MPI_COMM_WORLD, world_rank, error)
  if (present(config)) settings = config
  if (settings%world_rank_plus_one == 0) settings%world_rank_plus_one = world_rank + 1
  if (settings%null_peer == 0) settings%null_peer = int(MPI_PROC_NULL, c_int32_t)
  user = handle
  call fill_mpi_table(table, c_loc(user))
  if (.not. c_associated(settings%mpi)) settings%mpi = c_loc(table)
  call create_callback(comm, int(rank, c_int32_t), int(ranks, c_int32_t), bounded_mpi_sum, c_loc(user), settings, &
    stat, errmsg)
  if (.not. c_associated(comm%handle)) return

  ! The name that MPI_COMM_WORLD starts with would tell the reader of a report nothing.
  call MPI_Comm_get_name(handle, name, length, error)
  if (error /= MPI_SUCCESS) return
  if (length > 0 .and. name(:length) /= 'MPI_COMM_WORLD') call gpuwire_set_name(comm, name(:length), stat, errmsg)
end subroutine create_from_handle

!> Leaves problem unallocated if gpuwire can start on this MPI communicator.
subroutine find_mpi_problem(handle, problem)
  use mpi
  integer(mpi_integer_kind), intent(in) :: handle
  character(:), allocatable, intent(out) :: problem
  logical(kind(mpi_logical)) :: initialized, finalized, is_inter
  integer(mpi_integer_kind) :: error

  call MPI_Initialized(initialized, error)
  call MPI_Finalized(finalized, error)
  if (finalized) then
    problem = 'gpuwire_create was called after MPI_Finalize'
  else if (.not. initialized) then
    problem = 'gpuwire_create was called before MPI_Init'
  else if (handle == MPI_COMM_NULL) then
    problem = 'the MPI communicator is MPI_COMM_NULL'
  else
    call MPI_Comm_test_inter(handle, is_inter, error)
    if (error /= MPI_SUCCESS) then
      problem = 'MPI does not accept the handle as a communicator'
    else if (is_inter) then
      problem = 'the MPI communicator is an intercommunicator: merge it with MPI_Intercomm_merge first'
    end if
  end if
end subroutine find_mpi_problem

!> A gpuwire_allreduce_fn whose user points to an MPI handle. Its MPI calls match those of gpuwire_mpi.h.
function bounded_mpi_sum(words, count, timeout_s, user) result(status) bind(c, name='')
  use mpi
  integer(c_size_t), value :: count
  integer(c_int64_t), intent(inout) :: words(count)
  real(c_double), value :: timeout_s
  type(c_ptr), value :: user
  integer(c_int32_t) :: status
  integer(mpi_integer_kind), pointer :: handle
  integer(c_int64_t), pointer, contiguous, asynchronous :: sums(:)
  integer(c_int64_t), pointer, contiguous :: buffer(:)
  integer(mpi_integer_kind) :: request, error

  status = 1
  if (count > huge(error)) return
  call c_f_pointer(user, handle)
  ! A collective cannot be cancelled, so MPI keeps its buffer after a timeout: it gets a copy, which is then leaked.
  allocate (sums(count), source=words, stat=error)
  if (error /= 0) return

  ! ifx and flang object to an ASYNCHRONOUS pointer as the argument.
  buffer => sums
  call MPI_Iallreduce(MPI_IN_PLACE, buffer, int(count, mpi_integer_kind), MPI_UINT64_T, MPI_SUM, handle, request, error)
  if (error /= MPI_SUCCESS) then
    deallocate (sums)
    return
  end if
  if (.not. completes(request, timeout_s)) return
  words = sums
  deallocate (sums)
  status = 0
end function bounded_mpi_sum

!> MPI advances only while it is polled. So poll in short bursts, between naps that grow with the wait and leave the
!> core to the rank that is late.
function completes(request, timeout_s)
  use mpi
  integer(mpi_integer_kind), intent(inout) :: request
  real(c_double), intent(in) :: timeout_s
  logical :: completes
  real(c_double), parameter :: burst_s = 30e-6_c_double, longest_nap_s = 1e-3_c_double
  logical(kind(mpi_logical)) :: done
  integer(mpi_integer_kind) :: outcome(MPI_STATUS_SIZE), error
  integer(c_int32_t) :: interrupted
  real(c_double) :: last_look, waited_s, next_nap_at

  last_look = MPI_Wtime()
  waited_s = 0
  next_nap_at = burst_s
  do
    call MPI_Test(request, done, outcome, error)
    call add_running_time(waited_s, last_look)
    if (error /= MPI_SUCCESS .or. done .or. waited_s >= timeout_s) exit
    if (waited_s < next_nap_at) cycle
    interrupted = c_usleep(int(1e6_c_double * min(waited_s / 16, longest_nap_s), c_int32_t))
    call add_running_time(waited_s, last_look)
    next_nap_at = waited_s + burst_s
  end do
  completes = error == MPI_SUCCESS .and. done
end function completes

!> Adds the seconds since last_look, which becomes now. As in the library, a gap of over 0.3 s between two looks at
!> the clock means that the job was suspended, and counts as no time. So does a clock that was set back.
subroutine add_running_time(total_s, last_look)
  use mpi
  real(c_double), intent(inout) :: total_s, last_look
  real(c_double), parameter :: suspension_s = 0.3_c_double
  real(c_double) :: now

  now = MPI_Wtime()
  if (now > last_look .and. now - last_look <= suspension_s) total_s = total_s + (now - last_look)
  last_look = now
end subroutine add_running_time
