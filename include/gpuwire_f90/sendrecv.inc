! gpuwire_sendrecv: a whole exchange in one call, so that a compiler's temporary lives long enough for it.

!> The ranks and the tag are polymorphic, or each mix of integer kinds would multiply the typed procedures.
subroutine sendrecv_views(comm, send, to, recv, from, tag, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(gpuwire_view), intent(in) :: send, recv
  class(*), intent(in) :: to, from
  class(*), intent(in), optional :: tag
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  character(*), parameter :: caller = 'gpuwire_sendrecv', usage = '(comm, send, to, recv, from [, tag])'
  type(gpuwire_group) :: group
  integer(c_int32_t) :: to_rank, from_rank, both_tags, status, ignored

  both_tags = 0
  if (.not. is_int32(caller, usage, 'to', to, to_rank, stat, errmsg)) return
  if (.not. is_int32(caller, usage, 'from', from, from_rank, stat, errmsg)) return
  if (present(tag)) then
    if (.not. is_int32(caller, usage, 'tag', tag, both_tags, stat, errmsg)) return
  end if

  status = c_group_create(comm%handle, group%handle)
  if (status == GPUWIRE_OK) call send_view(group, send, to_rank, both_tags, status)
  if (status == GPUWIRE_OK) call recv_view(group, recv, from_rank, both_tags, status)
  if (status == GPUWIRE_OK) status = c_post(group%handle, c_null_ptr)
  if (status == GPUWIRE_OK) then
    status = c_wait(group%handle)
    if (status /= GPUWIRE_OK) call give_up_buffers(comm, status)
  end if
  ignored = c_group_destroy(group%handle)
  call conclude(caller, status, stat, errmsg)
end subroutine sendrecv_views

!> Ends an exchange whose wait has failed. Nobody could wait for it again, so even GPUWIRE_ERR_BUSY must be fatal.
subroutine give_up_buffers(comm, status)
  type(gpuwire_comm), intent(in) :: comm
  integer(c_int32_t), intent(out) :: status
  real(c_double), parameter :: patience_s = 0.5_c_double
  character(*), parameter :: reason = 'gpuwire_sendrecv ran out of time behind earlier GPU work of this rank: ' // &
    'wait for that work first, or raise the timeout'

  if (c_check(comm%handle) == GPUWIRE_OK) status = c_abort(comm%handle, reason // c_null_char)
  status = c_drain(comm%handle, patience_s)
  status = c_check(comm%handle)
end subroutine give_up_buffers
