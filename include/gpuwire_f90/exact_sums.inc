! Sums that are rounded once, and so do not depend on the number of ranks.

!> The sum is an INTENT(IN) pointer, which takes a TARGET variable as it lies: it may be in device memory.
subroutine sum_exact_raw_pointer(comm, in, count, type, sum, stream, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(c_ptr), intent(in) :: in
  integer(c_size_t), intent(in) :: count
  integer(c_int32_t), intent(in) :: type
  real(c_double), pointer, intent(in) :: sum
  type(c_ptr), intent(in), optional :: stream
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  integer(c_int32_t) :: status

  status = completed(comm, c_sum_exact(comm%handle, in, count, type, address_or_null(sum), or_null(stream)), stream)
  ! On a dead communicator, all that the host form does is to leave NaN in the sum.
  if (status /= GPUWIRE_OK .and. .not. present(stream) .and. associated(sum)) then
    if (is_dead_on_host_memory(comm)) status = c_sum_exact_host(comm%handle, in, count, type, sum)
  end if
  call conclude('gpuwire_sum_exact', status, stat, errmsg)
end subroutine sum_exact_raw_pointer

subroutine sum_exact_view_pointer(comm, in, sum, stream, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(gpuwire_view), intent(in) :: in
  real(c_double), pointer, intent(in) :: sum
  type(c_ptr), intent(in), optional :: stream
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  if (is_summable('gpuwire_sum_exact', comm, in, stat, errmsg)) &
    call sum_exact_raw_pointer(comm, in%first, in%count, in%element%reduced_as, sum, stream, stat, errmsg)
end subroutine sum_exact_view_pointer

subroutine sum_exact_host_raw(comm, in, count, type, sum, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(c_ptr), intent(in) :: in
  integer(c_size_t), intent(in) :: count
  integer(c_int32_t), intent(in) :: type
  real(c_double), intent(inout) :: sum
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_sum_exact_host', c_sum_exact_host(comm%handle, in, count, type, sum), stat, errmsg)
end subroutine sum_exact_host_raw

subroutine sum_exact_host_view(comm, in, sum, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(gpuwire_view), intent(in) :: in
  real(c_double), intent(inout) :: sum
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  if (is_summable('gpuwire_sum_exact_host', comm, in, stat, errmsg)) &
    call sum_exact_host_raw(comm, in%first, in%count, in%element%reduced_as, sum, stat, errmsg)
end subroutine sum_exact_host_view

!> Whether the view is contiguous and real. If not, the call has been refused.
function is_summable(caller, comm, in, stat, errmsg)
  character(*), intent(in) :: caller
  type(gpuwire_comm), intent(in) :: comm
  type(gpuwire_view), intent(in) :: in
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  logical :: is_summable

  is_summable = is_operand(caller, comm, in, stat, errmsg)
  if (.not. is_summable) return
  is_summable = in%element%family == plain_number .and. any(in%element%reduced_as == [GPUWIRE_FLOAT32, GPUWIRE_FLOAT64])
  if (.not. is_summable) call refuse_collective(caller, comm, 'an exact sum takes real values only', stat, errmsg)
end function is_summable
