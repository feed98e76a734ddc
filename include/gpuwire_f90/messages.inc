! Views of arrays, and building groups from them.

!> The view of an array that has elements. neighbours(d) is the element after the first along dimension d, if any.
function located(element, extents, first, neighbours) result(view)
  type(element_type), intent(in) :: element
  integer(c_int64_t), intent(in) :: extents(:)
  type(c_ptr), intent(in) :: first, neighbours(:)
  type(gpuwire_view) :: view
  integer(c_int64_t) :: stride, d

  view = without_address(element, extents)
  view%first = first
  view%count = 1
  do d = 1, size(extents, kind=c_int64_t)
    if (extents(d) == 1) cycle
    stride = transfer(neighbours(d), 0_c_intptr_t) - transfer(first, 0_c_intptr_t)
    if (stride /= view%count * element%bytes) view%is_contiguous = .false.
    view%count = view%count * extents(d)
    view%dims = view%dims + 1_c_int32_t
    view%extents(view%dims) = extents(d)
    view%strides(view%dims) = stride
  end do
end function located

!> All that there is to the view of an array without elements, whose shape matters to a counted or indexed message.
function without_address(element, extents) result(view)
  type(element_type), intent(in) :: element
  integer(c_int64_t), intent(in) :: extents(:)
  type(gpuwire_view) :: view

  view%element = element
  view%width = product(extents(:size(extents) - 1))
  view%length = extents(size(extents))
end function without_address

!> c_loc for logicals, whose default kind flang would warn of.
function address_of(element)
  type(*), target :: element
  type(c_ptr) :: address_of

  address_of = c_loc(element)
end function address_of

!> Makes an empty group.
subroutine gpuwire_group_create(comm, group, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(gpuwire_group), intent(out) :: group
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_group_create', c_group_create(comm%handle, group%handle), stat, errmsg)
end subroutine gpuwire_group_create

!> Freezes the group, together with its peers, for fast replay. It keeps its addresses from then on.
subroutine gpuwire_group_commit(group, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_group_commit', c_group_commit(group%handle), stat, errmsg)
end subroutine gpuwire_group_commit

!> Makes the group empty and uncommitted again.
subroutine gpuwire_group_clear(group, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_group_clear', c_group_clear(group%handle), stat, errmsg)
end subroutine gpuwire_group_clear

!> Frees the group and nulls its handle. What was posted still completes.
subroutine gpuwire_group_destroy(group, stat, errmsg)
  type(gpuwire_group), intent(inout) :: group
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_group_destroy', c_group_destroy(group%handle), stat, errmsg)
end subroutine gpuwire_group_destroy

subroutine send_raw(group, data, bytes, peer, tag, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  type(c_ptr), intent(in) :: data
  integer(c_size_t), intent(in) :: bytes
  integer(c_int32_t), intent(in) :: peer
  integer(c_int32_t), intent(in), optional :: tag
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_group_send', c_group_send(group%handle, data, bytes, peer, or_zero(tag)), stat, errmsg)
end subroutine send_raw

subroutine send_view(group, view, peer, tag, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  type(gpuwire_view), intent(in) :: view
  integer(c_int32_t), intent(in) :: peer
  integer(c_int32_t), intent(in), optional :: tag
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call add_view('gpuwire_group_send', c_group_send, c_group_send_strided, group, view, peer, tag, stat, errmsg)
end subroutine send_view

!> Strides are signed and in bytes, data is the first element, and the first dimension varies fastest.
subroutine gpuwire_group_send_strided(group, data, element_bytes, extents, strides, peer, tag, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  type(c_ptr), intent(in) :: data
  integer(c_size_t), intent(in) :: element_bytes
  integer(c_int64_t), intent(in) :: extents(:), strides(:)
  integer(c_int32_t), intent(in) :: peer
  integer(c_int32_t), intent(in), optional :: tag
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call add_strided('gpuwire_group_send_strided', c_group_send_strided, group, data, element_bytes, extents, strides, &
    peer, tag, stat, errmsg)
end subroutine gpuwire_group_send_strided

subroutine recv_raw(group, data, bytes, peer, tag, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  type(c_ptr), intent(in) :: data
  integer(c_size_t), intent(in) :: bytes
  integer(c_int32_t), intent(in) :: peer
  integer(c_int32_t), intent(in), optional :: tag
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_group_recv', c_group_recv(group%handle, data, bytes, peer, or_zero(tag)), stat, errmsg)
end subroutine recv_raw

subroutine recv_view(group, view, peer, tag, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  type(gpuwire_view), intent(in) :: view
  integer(c_int32_t), intent(in) :: peer
  integer(c_int32_t), intent(in), optional :: tag
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call add_view('gpuwire_group_recv', c_group_recv, c_group_recv_strided, group, view, peer, tag, stat, errmsg)
end subroutine recv_view

!> Strides are signed and in bytes, data is the first element, and the first dimension varies fastest.
subroutine gpuwire_group_recv_strided(group, data, element_bytes, extents, strides, peer, tag, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  type(c_ptr), intent(in) :: data
  integer(c_size_t), intent(in) :: element_bytes
  integer(c_int64_t), intent(in) :: extents(:), strides(:)
  integer(c_int32_t), intent(in) :: peer
  integer(c_int32_t), intent(in), optional :: tag
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call add_strided('gpuwire_group_recv_strided', c_group_recv_strided, group, data, element_bytes, extents, strides, &
    peer, tag, stat, errmsg)
end subroutine gpuwire_group_recv_strided

subroutine add_view(caller, c_add, c_add_strided, group, view, peer, tag, stat, errmsg)
  character(*), intent(in) :: caller
  procedure(c_group_send) :: c_add
  procedure(c_group_send_strided) :: c_add_strided
  type(gpuwire_group), intent(in) :: group
  type(gpuwire_view), intent(in) :: view
  integer(c_int32_t), intent(in) :: peer
  integer(c_int32_t), intent(in), optional :: tag
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  if (view%element%bytes == 0) then
    call refuse(caller, unset_view, stat, errmsg)
  else if (view%is_contiguous) then
    call conclude(caller, c_add(group%handle, view%first, view%count * view%element%bytes, peer, or_zero(tag)), &
      stat, errmsg)
  else
    call add_strided(caller, c_add_strided, group, view%first, view%element%bytes, view%extents(:view%dims), &
      view%strides(:view%dims), peer, tag, stat, errmsg)
  end if
end subroutine add_view

subroutine add_strided(caller, c_add_strided, group, data, element_bytes, extents, strides, peer, tag, stat, errmsg)
  character(*), intent(in) :: caller
  procedure(c_group_send_strided) :: c_add_strided
  type(gpuwire_group), intent(in) :: group
  type(c_ptr), intent(in) :: data
  integer(c_size_t), intent(in) :: element_bytes
  integer(c_int64_t), intent(in) :: extents(:), strides(:)
  integer(c_int32_t), intent(in) :: peer
  integer(c_int32_t), intent(in), optional :: tag
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  character(100) :: reason
  integer(c_int32_t) :: status

  if (size(extents) /= size(strides)) then
    write (reason, '(a, i0, a, i0)') 'extents has size ', size(extents), ', but strides has size ', size(strides)
    call refuse(caller, reason, stat, errmsg)
    return
  end if
  status = c_add_strided(group%handle, data, element_bytes, size(extents, kind=c_int32_t), extents, strides, peer, &
    or_zero(tag))
  call conclude(caller, status, stat, errmsg)
end subroutine add_strided

function or_zero(tag)
  integer(c_int32_t), intent(in), optional :: tag
  integer(c_int32_t) :: or_zero

  or_zero = 0
  if (present(tag)) or_zero = tag
end function or_zero
