! Posting groups, and waiting for them.

!> Begins the exchange after the stream's earlier work.
subroutine start_pointer(group, stream, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  type(c_ptr), intent(in), optional :: stream
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_start', c_start(group%handle, or_null(stream)), stat, errmsg)
end subroutine start_pointer

subroutine start_integer(group, stream, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  integer(c_intptr_t), intent(in) :: stream
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call start_pointer(group, transfer(stream, c_null_ptr), stat, errmsg)
end subroutine start_integer

!> Holds the stream's later work until the exchange is done.
subroutine join_pointer(group, stream, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  type(c_ptr), intent(in), optional :: stream
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_join', c_join(group%handle, or_null(stream)), stat, errmsg)
end subroutine join_pointer

subroutine join_integer(group, stream, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  integer(c_intptr_t), intent(in) :: stream
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call join_pointer(group, transfer(stream, c_null_ptr), stat, errmsg)
end subroutine join_integer

!> gpuwire_start, then gpuwire_join.
subroutine post_pointer(group, stream, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  type(c_ptr), intent(in), optional :: stream
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_post', c_post(group%handle, or_null(stream)), stat, errmsg)
end subroutine post_pointer

subroutine post_integer(group, stream, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  integer(c_intptr_t), intent(in) :: stream
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call post_pointer(group, transfer(stream, c_null_ptr), stat, errmsg)
end subroutine post_integer

!> gpuwire_post, then gpuwire_wait.
subroutine exchange_pointer(group, stream, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  type(c_ptr), intent(in), optional :: stream
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  integer(c_int32_t) :: status

  status = c_post(group%handle, or_null(stream))
  if (status == GPUWIRE_OK) status = c_wait(group%handle)
  call conclude('gpuwire_exchange', status, stat, errmsg)
end subroutine exchange_pointer

subroutine exchange_integer(group, stream, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  integer(c_intptr_t), intent(in) :: stream
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call exchange_pointer(group, transfer(stream, c_null_ptr), stat, errmsg)
end subroutine exchange_integer

!> A bounded cudaStreamSynchronize, which also examines the exchanges that it completes.
subroutine wait_stream_pointer(comm, stream, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  type(c_ptr), intent(in), optional :: stream
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_wait_stream', c_wait_stream(comm%handle, or_null(stream)), stat, errmsg)
end subroutine wait_stream_pointer

subroutine wait_stream_integer(comm, stream, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  integer(c_intptr_t), intent(in) :: stream
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call wait_stream_pointer(comm, transfer(stream, c_null_ptr), stat, errmsg)
end subroutine wait_stream_integer

!> Waits for every start of this group so far.
subroutine gpuwire_wait(group, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_wait', c_wait(group%handle), stat, errmsg)
end subroutine gpuwire_wait

!> As gpuwire_wait, but returns at once. After a failure, done is false.
subroutine gpuwire_test(group, done, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  logical, intent(out) :: done
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  integer(c_int32_t) :: status, flag

  flag = 0
  status = c_test(group%handle, flag)
  done = status == GPUWIRE_OK .and. flag /= 0
  call conclude('gpuwire_test', status, stat, errmsg)
end subroutine gpuwire_test

!> The status of a collective that has just been posted. Without a stream, that is its status once done.
function completed(comm, posted, stream) result(status)
  type(gpuwire_comm), intent(in) :: comm
  integer(c_int32_t), intent(in) :: posted
  type(c_ptr), intent(in), optional :: stream
  integer(c_int32_t) :: status

  status = posted
  if (status == GPUWIRE_OK .and. .not. present(stream)) status = c_wait_stream(comm%handle, c_null_ptr)
end function completed
