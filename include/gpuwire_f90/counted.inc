! Messages whose length is read when the exchange runs.
!
! The count is an INTENT(IN) pointer, which takes a TARGET variable as it lies, and no expression. Peers and tags are
! polymorphic, or each mix of integer kinds would multiply the procedures.

subroutine send_counted_raw(group, data, element_bytes, capacity, count, peer, tag, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  type(c_ptr), intent(in) :: data
  integer(c_size_t), intent(in) :: element_bytes
  class(*), intent(in) :: capacity
  integer(c_int64_t), pointer, intent(in) :: count
  class(*), intent(in) :: peer
  class(*), intent(in), optional :: tag
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call add_counted('gpuwire_group_send_counted', c_group_send_counted, group, &
    raw_view(data, element_bytes, size_or_minus_one(capacity)), count, peer, tag, stat, errmsg)
end subroutine send_counted_raw

subroutine send_counted_view(group, view, count, peer, tag, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  type(gpuwire_view), intent(in) :: view
  integer(c_int64_t), pointer, intent(in) :: count
  class(*), intent(in) :: peer
  class(*), intent(in), optional :: tag
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call add_counted('gpuwire_group_send_counted', c_group_send_counted, group, view, count, peer, tag, stat, errmsg)
end subroutine send_counted_view

subroutine recv_counted_raw(group, data, element_bytes, capacity, count, peer, tag, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  type(c_ptr), intent(in) :: data
  integer(c_size_t), intent(in) :: element_bytes
  class(*), intent(in) :: capacity
  integer(c_int64_t), pointer, intent(in) :: count
  class(*), intent(in) :: peer
  class(*), intent(in), optional :: tag
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call add_counted('gpuwire_group_recv_counted', c_group_recv_counted, group, &
    raw_view(data, element_bytes, size_or_minus_one(capacity)), count, peer, tag, stat, errmsg)
end subroutine recv_counted_raw

subroutine recv_counted_view(group, view, count, peer, tag, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  type(gpuwire_view), intent(in) :: view
  integer(c_int64_t), pointer, intent(in) :: count
  class(*), intent(in) :: peer
  class(*), intent(in), optional :: tag
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call add_counted('gpuwire_group_recv_counted', c_group_recv_counted, group, view, count, peer, tag, stat, errmsg)
end subroutine recv_counted_view

subroutine add_counted(caller, c_add, group, view, count, peer, tag, stat, errmsg)
  character(*), intent(in) :: caller
  procedure(c_group_send_counted) :: c_add
  type(gpuwire_group), intent(in) :: group
  type(gpuwire_view), intent(in) :: view
  integer(c_int64_t), pointer, intent(in) :: count
  class(*), intent(in) :: peer
  class(*), intent(in), optional :: tag
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  character(:), allocatable :: problem
  integer(c_int32_t) :: peer_rank, tag_number

  if (.not. is_envelope(caller, '(group, view, count, peer [, tag])', peer, tag, peer_rank, tag_number, stat, errmsg)) &
    return
  call find_array_problem(view, problem)
  if (view%length < 0) problem = 'capacity is negative, or not an integer of 32 or 64 bits'
  if (view%width == 0) problem = 'the last dimension is counted, and another has an extent of 0'
  if (allocated(problem)) then
    call refuse(caller, problem, stat, errmsg)
  else
    call conclude(caller, c_add(group%handle, view%first, view%width * view%element%bytes, view%length, &
      address_or_null(count), peer_rank, tag_number), stat, errmsg)
  end if
end subroutine add_counted

function size_or_minus_one(argument) result(number)
  class(*), intent(in) :: argument
  integer(c_int64_t) :: number

  number = -1
  select type (argument)
  type is (integer(c_int32_t))
    number = argument
  type is (integer(c_int64_t))
    number = argument
  end select
end function size_or_minus_one
