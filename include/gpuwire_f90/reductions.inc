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

  status = c_allreduce(comm%handle, in, out, count, type, op, or_null(stream))
  if (status == GPUWIRE_OK .and. .not. present(stream)) status = c_wait_stream(comm%handle, c_null_ptr)
  call conclude('gpuwire_allreduce', status, stat, errmsg)
end subroutine allreduce_raw_pointer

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
    call refuse('gpuwire_allreduce', problem, stat, errmsg)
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
    call refuse('gpuwire_allreduce_host', problem, stat, errmsg)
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
  if (view%element%is_complex) numbers = 2 * numbers
end function numbers

!> Leaves problem unallocated if the views can be handed to the library as one count and one type.
subroutine find_reduction_problem(in, out, op, problem)
  type(gpuwire_view), intent(in) :: in, out
  integer(c_int32_t), intent(in) :: op
  character(:), allocatable, intent(out) :: problem
  character(100) :: reason

  if (in%element%bytes == 0 .or. out%element%bytes == 0) then
    problem = unset_view
  else if (in%element%reduced_as == not_reducible .or. out%element%reduced_as == not_reducible) then
    problem = 'integers of 8 or 16 bits cannot be reduced'
  else if (in%element%reduced_as /= out%element%reduced_as .or. in%element%bytes /= out%element%bytes) then
    problem = 'in and out of a reduction differ in type or kind'
  else if (in%count /= out%count) then
    write (reason, '(a, i0, a, i0)') 'in has size ', in%count, ', but out has size ', out%count
    problem = trim(reason)
  else if (.not. (in%is_contiguous .and. out%is_contiguous)) then
    problem = 'the views of a reduction must be contiguous'
  else if (in%element%is_complex .and. op /= GPUWIRE_SUM) then
    problem = 'complex values can only be reduced with GPUWIRE_SUM'
  end if
end subroutine find_reduction_problem
