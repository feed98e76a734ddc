! Reductions, all of them collective.

subroutine allreduce_raw_pointer(comm, in, out, count, type, op, stream, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(c_ptr), intent(in) :: in, out
  integer(c_size_t), intent(in) :: count
  integer(c_int32_t), intent(in) :: type, op
  type(c_ptr), intent(in), optional :: stream
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  integer(c_int32_t) :: status

  if (.not. is_numeric_operation('gpuwire_allreduce', comm, op, stat, errmsg)) return
  status = completed(comm, c_allreduce(comm%handle, in, out, count, type, op, or_null(stream)), stream)
  ! On a dead communicator, all that the host form does is to leave NaN in the result.
  if (status /= GPUWIRE_OK .and. .not. present(stream)) then
    if (is_dead_on_host_memory(comm)) status = c_allreduce_host(comm%handle, in, out, count, type, op)
  end if
  call conclude('gpuwire_allreduce', status, stat, errmsg)
end subroutine allreduce_raw_pointer

function is_dead_on_host_memory(comm)
  type(gpuwire_comm), intent(in) :: comm
  logical :: is_dead_on_host_memory

  is_dead_on_host_memory = .false.
  if (.not. c_associated(comm%handle)) return
  if (c_device(comm%handle) < 0) is_dead_on_host_memory = c_check(comm%handle) /= GPUWIRE_OK
end function is_dead_on_host_memory

subroutine allreduce_raw_integer(comm, in, out, count, type, op, stream, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(c_ptr), intent(in) :: in, out
  integer(c_size_t), intent(in) :: count
  integer(c_int32_t), intent(in) :: type, op
  integer(c_intptr_t), intent(in) :: stream
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call allreduce_raw_pointer(comm, in, out, count, type, op, transfer(stream, c_null_ptr), stat, errmsg)
end subroutine allreduce_raw_integer

subroutine allreduce_views_pointer(comm, in, out, op, stream, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(gpuwire_view), intent(in) :: in, out
  integer(c_int32_t), intent(in) :: op
  type(c_ptr), intent(in), optional :: stream
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  character(:), allocatable :: problem

  call find_reduction_problem(in, out, op, problem)
  if (allocated(problem)) then
    call refuse_collective('gpuwire_allreduce', comm, problem, stat, errmsg)
  else if (in%element%family == logical_value .and. in%element%reduced_as == not_reducible) then
    call refuse_collective('gpuwire_allreduce', comm, 'only gpuwire_allreduce_host can reduce logicals of 8 bits', &
      stat, errmsg)
  else if (in%element%family == logical_value) then
    call allreduce_raw_pointer(comm, in%first, out%first, in%count, in%element%reduced_as, &
      as_extremum(op), stream, stat, errmsg)
  else
    call allreduce_raw_pointer(comm, in%first, out%first, numbers(in), in%element%reduced_as, op, stream, stat, errmsg)
  end if
end subroutine allreduce_views_pointer

subroutine allreduce_views_integer(comm, in, out, op, stream, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(gpuwire_view), intent(in) :: in, out
  integer(c_int32_t), intent(in) :: op
  integer(c_intptr_t), intent(in) :: stream
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call allreduce_views_pointer(comm, in, out, op, transfer(stream, c_null_ptr), stat, errmsg)
end subroutine allreduce_views_integer

subroutine allreduce_view_pointer(comm, values, op, stream, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(gpuwire_view), intent(in) :: values
  integer(c_int32_t), intent(in) :: op
  type(c_ptr), intent(in), optional :: stream
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call allreduce_views_pointer(comm, values, values, op, stream, stat, errmsg)
end subroutine allreduce_view_pointer

subroutine allreduce_view_integer(comm, values, op, stream, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(gpuwire_view), intent(in) :: values
  integer(c_int32_t), intent(in) :: op
  integer(c_intptr_t), intent(in) :: stream
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call allreduce_views_integer(comm, values, values, op, stream, stat, errmsg)
end subroutine allreduce_view_integer

subroutine allreduce_host_raw(comm, in, out, count, type, op, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(c_ptr), intent(in) :: in, out
  integer(c_size_t), intent(in) :: count
  integer(c_int32_t), intent(in) :: type, op
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  if (.not. is_numeric_operation('gpuwire_allreduce_host', comm, op, stat, errmsg)) return
  call conclude('gpuwire_allreduce_host', c_allreduce_host(comm%handle, in, out, count, type, op), stat, errmsg)
end subroutine allreduce_host_raw

subroutine allreduce_host_views(comm, in, out, op, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(gpuwire_view), intent(in) :: in, out
  integer(c_int32_t), intent(in) :: op
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  character(:), allocatable :: problem

  call find_reduction_problem(in, out, op, problem)
  if (allocated(problem)) then
    call refuse_collective('gpuwire_allreduce_host', comm, problem, stat, errmsg)
  else if (in%element%family == logical_value) then
    call allreduce_host_logicals(comm, in, out, op, stat, errmsg)
  else
    call allreduce_host_raw(comm, in%first, out%first, numbers(in), in%element%reduced_as, op, stat, errmsg)
  end if
end subroutine allreduce_host_views

subroutine allreduce_host_view(comm, values, op, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(gpuwire_view), intent(in) :: values
  integer(c_int32_t), intent(in) :: op
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call allreduce_host_views(comm, values, values, op, stat, errmsg)
end subroutine allreduce_host_view

subroutine allreduce_host_plain(comm, in, out, op, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(gpuwire_view), intent(in) :: in, out
  integer(c_int32_t), intent(in) :: op
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  character(:), allocatable :: problem

  call find_plain_problem(in, problem)
  if (.not. allocated(problem)) call find_plain_problem(out, problem)
  if (allocated(problem)) then
    call refuse_collective('gpuwire_allreduce_host', comm, problem, stat, errmsg)
  else
    call allreduce_host_views(comm, in, out, op, stat, errmsg)
  end if
end subroutine allreduce_host_plain

!> (comm, in, out, op) with default integers and a scalar out has the types of (comm, values, op, stat), and is taken
!> for it. If that op is a variable it compiles, and would swallow the refusal.
subroutine stop_if_stat_is_the_operation(op, stat)
  integer(c_int32_t), intent(in) :: op
  integer(c_int32_t), intent(in), optional :: stat

  if (.not. present(stat) .or. is_named_operation(op)) return
  if (is_named_operation(stat)) call refuse('gpuwire_allreduce_host', &
    '(comm, in, out, op) with 32-bit integer scalars reads as (comm, values, op, stat): add stat=, or reduce in place')
end subroutine stop_if_stat_is_the_operation

!> Reduces them as zeros and ones, since compilers differ in which bits mean true.
subroutine allreduce_host_logicals(comm, in, out, op, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(gpuwire_view), intent(in) :: in, out
  integer(c_int32_t), intent(in) :: op
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  integer(c_int32_t), allocatable, target :: bits(:)
  integer(c_int32_t) :: status

  allocate (bits(max(in%count, 1_c_int64_t)))
  if (in%count > 0) call logicals_to_bits(in, bits)
  status = c_allreduce_host(comm%handle, c_loc(bits), c_loc(bits), in%count, GPUWIRE_INT32, &
    merge(c_min, c_max, op == GPUWIRE_LAND))
  if (status == GPUWIRE_OK .and. out%count > 0) call bits_to_logicals(bits, out)
  call conclude('gpuwire_allreduce_host', status, stat, errmsg)
end subroutine allreduce_host_logicals

!> As MPI_MINLOC or MPI_MAXLOC. The generated forms come here, with the largest location that their kind holds.
subroutine reduce_location(comm, value, location, largest, op, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  real(c_double), intent(inout) :: value
  integer(c_int64_t), intent(inout) :: location
  integer(c_int64_t), intent(in) :: largest
  integer(c_int32_t), intent(in) :: op
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  character(*), parameter :: caller = 'gpuwire_allreduce_location_host'
  real(c_double) :: best
  integer(c_int64_t) :: best_location
  integer(c_int32_t) :: status, meant

  if (op /= GPUWIRE_MIN .and. op /= GPUWIRE_MAX) then
    meant = from_mpi_location(MPI_Op(op))
    if (meant == GPUWIRE_MIN .or. meant == GPUWIRE_MAX) then
      call refuse_collective(caller, comm, 'op is an integer operation of MPI: pass GPUWIRE_' // suffix(meant), &
        stat, errmsg)
    else
      call refuse_collective(caller, comm, 'op must be GPUWIRE_MIN or GPUWIRE_MAX', stat, errmsg)
    end if
    return
  end if
  best = value
  best_location = location
  status = c_allreduce_location_host(comm%handle, best, best_location, op)
  if (status == GPUWIRE_OK .and. (best_location > largest .or. best_location < -largest - 1)) then
    call refuse_collective(caller, comm, 'the location from another rank does not fit in 32 bits', stat, errmsg)
    return
  end if
  value = best
  if (status == GPUWIRE_OK) location = best_location
  call conclude(caller, status, stat, errmsg)
end subroutine reduce_location

!> Returns once every rank has called it.
subroutine gpuwire_barrier(comm, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_barrier', c_barrier(comm%handle), stat, errmsg)
end subroutine gpuwire_barrier

!> How many numbers a reduction sees in a view: a complex element is two.
function numbers(view)
  type(gpuwire_view), intent(in) :: view
  integer(c_size_t) :: numbers

  numbers = view%count
  if (view%element%family == complex_number) numbers = 2 * numbers
end function numbers

!> Leaves problem unallocated if the views can be handed to the library as one count and one type.
subroutine find_reduction_problem(in, out, op, problem)
  type(gpuwire_view), intent(in) :: in, out
  integer(c_int32_t), intent(in) :: op
  character(:), allocatable, intent(out) :: problem
  character(100) :: reason

  if (in%element%bytes == 0 .or. out%element%bytes == 0) then
    problem = unset_view
  else if (.not. have_one_type(in, out)) then
    problem = 'in and out of a reduction differ in type or kind'
  else if (in%element%family == plain_number .and. in%element%reduced_as == not_reducible) then
    problem = 'integers of 8 or 16 bits cannot be reduced'
  else if (in%count /= out%count) then
    write (reason, '(a, i0, a, i0)') 'in has size ', in%count, ', but out has size ', out%count
    problem = trim(reason)
  else if (.not. (in%is_contiguous .and. out%is_contiguous)) then
    problem = 'the views of a reduction must be contiguous'
  else if (in%element%family == complex_number .and. op /= GPUWIRE_SUM .and. op /= c_sum) then
    problem = 'complex values can only be reduced with GPUWIRE_SUM'
  else if (in%element%family == logical_value .and. op /= GPUWIRE_LAND .and. op /= GPUWIRE_LOR) then
    problem = 'logical values can only be reduced with GPUWIRE_LAND or GPUWIRE_LOR'
  end if
end subroutine find_reduction_problem
