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
  status = c_allreduce(comm%handle, in, out, count, type, op, or_null(stream))
  if (status == GPUWIRE_OK .and. .not. present(stream)) status = c_wait_stream(comm%handle, c_null_ptr)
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
    call refuse_reduction('gpuwire_allreduce', comm, problem, stat, errmsg)
  else if (in%element%family == logical_value .and. in%element%reduced_as == not_reducible) then
    call refuse_reduction('gpuwire_allreduce', comm, 'only gpuwire_allreduce_host can reduce logicals of 8 bits', &
      stat, errmsg)
  else if (in%element%family == logical_value) then
    call allreduce_raw_pointer(comm, in%first, out%first, in%count, in%element%reduced_as, &
      as_extremum(op, true_is_larger=transfer(.true._logical32_kind, 0_c_int32_t) > 0), stream, stat, errmsg)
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
    call refuse_reduction('gpuwire_allreduce_host', comm, problem, stat, errmsg)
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

!> in and out are views of CONTIGUOUS dummies. gfortran hands those an ASSOCIATE name as it lies, gaps and all, and
!> without SELECT RANK its strides cannot be learnt.
subroutine allreduce_host_plain(comm, in, out, op, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(gpuwire_view), intent(in) :: in, out
  integer(c_int32_t), intent(in) :: op
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  if (in%count < 0 .or. out%count < 0) then
    call refuse_reduction('gpuwire_allreduce_host', comm, &
      'an assumed-size array has no size: pass a section, as in a(1:n)', stat, errmsg)
  else if (.not. (in%is_contiguous .and. out%is_contiguous)) then
    call refuse_reduction('gpuwire_allreduce_host', comm, 'the compiler passed a section with gaps as if it were ' // &
      'contiguous, as gfortran does with an ASSOCIATE name: pass the section itself, as in u(1, :)', stat, errmsg)
  else
    call allreduce_host_views(comm, in, out, op, stat, errmsg)
  end if
end subroutine allreduce_host_plain

!> A view without strides. The dummy is not CONTIGUOUS, so that IS_CONTIGUOUS has to look.
function whole(array, element) result(view)
  type(*), target :: array(..)
  type(element_type), intent(in) :: element
  type(gpuwire_view) :: view

  view%element = element
  view%count = size(array, kind=c_int64_t)
  if (view%count > 1) view%is_contiguous = is_contiguous(array)
  if (view%count > 0 .and. view%is_contiguous) view%first = c_loc(array)
end function whole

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
  else if (in%element%family /= out%element%family .or. in%element%reduced_as /= out%element%reduced_as .or. &
      in%element%bytes /= out%element%bytes) then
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
