! Broadcast, allgather and all-to-all. The root is polymorphic, or its kinds would multiply the typed procedures.

subroutine broadcast_raw_pointer(comm, data, bytes, root, stream, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(c_ptr), intent(in) :: data
  integer(c_size_t), intent(in) :: bytes
  class(*), intent(in) :: root
  type(c_ptr), intent(in), optional :: stream
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  character(*), parameter :: caller = 'gpuwire_broadcast'
  integer(c_int32_t) :: root_rank, status

  if (.not. is_int32(caller, '(comm, values, root [, stream])', 'root', root, root_rank, stat, errmsg)) return
  status = c_broadcast(comm%handle, data, bytes, root_rank, or_null(stream))
  call conclude(caller, completed(comm, status, stream), stat, errmsg)
end subroutine broadcast_raw_pointer

subroutine broadcast_view_pointer(comm, values, root, stream, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(gpuwire_view), intent(in) :: values
  class(*), intent(in) :: root
  type(c_ptr), intent(in), optional :: stream
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  if (is_operand('gpuwire_broadcast', comm, values, stat, errmsg)) &
    call broadcast_raw_pointer(comm, values%first, values%count * values%element%bytes, root, stream, stat, errmsg)
end subroutine broadcast_view_pointer

subroutine broadcast_host_raw(comm, data, bytes, root, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(c_ptr), intent(in) :: data
  integer(c_size_t), intent(in) :: bytes
  class(*), intent(in) :: root
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  character(*), parameter :: caller = 'gpuwire_broadcast_host'
  integer(c_int32_t) :: root_rank

  if (.not. is_int32(caller, '(comm, values, root)', 'root', root, root_rank, stat, errmsg)) return
  call conclude(caller, c_broadcast_host(comm%handle, data, bytes, root_rank), stat, errmsg)
end subroutine broadcast_host_raw

subroutine broadcast_host_view(comm, values, root, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(gpuwire_view), intent(in) :: values
  class(*), intent(in) :: root
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  if (is_operand('gpuwire_broadcast_host', comm, values, stat, errmsg)) &
    call broadcast_host_raw(comm, values%first, values%count * values%element%bytes, root, stat, errmsg)
end subroutine broadcast_host_view

subroutine allgather_raw_pointer(comm, in, out, bytes, stream, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(c_ptr), intent(in) :: in, out
  integer(c_size_t), intent(in) :: bytes
  type(c_ptr), intent(in), optional :: stream
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_allgather', completed(comm, c_allgather(comm%handle, in, out, bytes, or_null(stream)), &
    stream), stat, errmsg)
end subroutine allgather_raw_pointer

subroutine allgather_views_pointer(comm, in, out, stream, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(gpuwire_view), intent(in) :: in, out
  type(c_ptr), intent(in), optional :: stream
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  integer(c_size_t) :: bytes

  if (has_parts('gpuwire_allgather', comm, in, out, .true., bytes, stat, errmsg)) &
    call allgather_raw_pointer(comm, in%first, out%first, bytes, stream, stat, errmsg)
end subroutine allgather_views_pointer

subroutine allgather_host_raw(comm, in, out, bytes, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(c_ptr), intent(in) :: in, out
  integer(c_size_t), intent(in) :: bytes
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_allgather_host', c_allgather_host(comm%handle, in, out, bytes), stat, errmsg)
end subroutine allgather_host_raw

subroutine allgather_host_views(comm, in, out, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(gpuwire_view), intent(in) :: in, out
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  integer(c_size_t) :: bytes

  if (has_parts('gpuwire_allgather_host', comm, in, out, .true., bytes, stat, errmsg)) &
    call allgather_host_raw(comm, in%first, out%first, bytes, stat, errmsg)
end subroutine allgather_host_views

subroutine alltoall_raw_pointer(comm, in, out, bytes, stream, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(c_ptr), intent(in) :: in, out
  integer(c_size_t), intent(in) :: bytes
  type(c_ptr), intent(in), optional :: stream
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_alltoall', completed(comm, c_alltoall(comm%handle, in, out, bytes, or_null(stream)), &
    stream), stat, errmsg)
end subroutine alltoall_raw_pointer

subroutine alltoall_views_pointer(comm, in, out, stream, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(gpuwire_view), intent(in) :: in, out
  type(c_ptr), intent(in), optional :: stream
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  integer(c_size_t) :: bytes

  if (has_parts('gpuwire_alltoall', comm, in, out, .false., bytes, stat, errmsg)) &
    call alltoall_raw_pointer(comm, in%first, out%first, bytes, stream, stat, errmsg)
end subroutine alltoall_views_pointer

subroutine alltoall_host_raw(comm, in, out, bytes, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(c_ptr), intent(in) :: in, out
  integer(c_size_t), intent(in) :: bytes
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_alltoall_host', c_alltoall_host(comm%handle, in, out, bytes), stat, errmsg)
end subroutine alltoall_host_raw

subroutine alltoall_host_views(comm, in, out, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(gpuwire_view), intent(in) :: in, out
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  integer(c_size_t) :: bytes

  if (has_parts('gpuwire_alltoall_host', comm, in, out, .false., bytes, stat, errmsg)) &
    call alltoall_host_raw(comm, in%first, out%first, bytes, stat, errmsg)
end subroutine alltoall_host_views

!> Whether out has a part of `bytes` for each rank, and in has one part if the call gathers, or else as many as out.
!> If not, the call has been refused.
function has_parts(caller, comm, in, out, gathers, bytes, stat, errmsg)
  character(*), intent(in) :: caller
  type(gpuwire_comm), intent(in) :: comm
  type(gpuwire_view), intent(in) :: in, out
  logical, intent(in) :: gathers
  integer(c_size_t), intent(out) :: bytes
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  logical :: has_parts
  character(200) :: reason
  integer(c_int64_t) :: ranks, letters, part

  bytes = 0
  has_parts = is_operand(caller, comm, in, stat, errmsg)
  if (has_parts) has_parts = is_operand(caller, comm, out, stat, errmsg)
  ! The library refuses a null communicator in its own words.
  if (.not. has_parts .or. .not. c_associated(comm%handle)) return

  ranks = c_size(comm%handle)
  letters = 1
  if (in%element%family == text_letter) letters = max(in%width, 1_c_int64_t)
  part = out%count / letters / ranks * letters
  bytes = part * out%element%bytes
  if (.not. have_one_type(in, out)) then
    reason = 'in and out differ in type or kind'
  else if (in%element%family == text_letter .and. in%width /= out%width) then
    write (reason, '(2(a, i0))') 'the strings of in have length ', in%width, ', but those of out ', out%width
  else if (part * ranks == out%count .and. in%count == merge(part, out%count, gathers)) then
    return
  else if (gathers) then
    write (reason, '(4(a, i0))') 'in has size ', in%count / letters, ' and there are ', ranks, &
      ' ranks, so out needs size ', in%count / letters * ranks, ', but it has size ', out%count / letters
  else
    write (reason, '(3(a, i0))') 'in has size ', in%count / letters, ' and out has size ', out%count / letters, &
      ', but they need one size that is a multiple of the number of ranks, ', ranks
  end if
  has_parts = .false.
  call refuse_collective(caller, comm, reason, stat, errmsg)
end function has_parts
