! Failures: how a status reaches the caller, and the calls that cause or explain one.
!
! Text comes back through subroutines, never functions: gfortran keeps the length of a deferred-length function
! result in a static variable, which threads would share.

!> Hands the status of the library call just made to the caller.
subroutine conclude(caller, status, stat, errmsg)
  character(*), intent(in) :: caller
  integer(c_int32_t), intent(in) :: status
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  character(:), allocatable :: message

  if (present(stat)) stat = status
  if (status == GPUWIRE_OK) return
  call gpuwire_last_error(message)
  if (present(errmsg)) errmsg = message
  if (.not. present(stat)) call end_program(caller, status, message)
end subroutine conclude

subroutine end_program(caller, status, message)
  use, intrinsic :: iso_fortran_env, only: compiler_version, error_unit
  character(*), intent(in) :: caller, message
  integer(c_int32_t), intent(in) :: status
  character(:), allocatable :: name

  if (c_await_report() /= GPUWIRE_OK) then
    ! The report is not the stop code, because a text code would leave the exit status to the compiler.
    call gpuwire_status_name(status, name)
    write (error_unit, '(a)') caller // ' failed with ' // name // ':' // new_line('a') // message
    flush (error_unit)
    ! A backtrace shows which call had the bad argument.
    if (status == GPUWIRE_ERR_ARGUMENT) error stop GPUWIRE_EXIT_STATUS
  end if
  ! Every rank comes here. gfortran's ERROR STOP is exit after a backtrace, which QUIET= does not suppress. Other
  ! runtimes print one line, and ifx would lose its buffered output to exit.
  if (index(compiler_version(), 'GCC') == 1) call c_exit(GPUWIRE_EXIT_STATUS)
  error stop GPUWIRE_EXIT_STATUS
end subroutine end_program

!> Refuses an argument that the library would have no way to check.
subroutine refuse(caller, reason, stat, errmsg)
  character(*), intent(in) :: caller, reason
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude(caller, c_refuse(trim(reason) // c_null_char), stat, errmsg)
end subroutine refuse

!> Whether a 64-bit rank or tag can be handed to the library. If not, the call has been refused.
function fits(caller, name, number, stat, errmsg)
  character(*), intent(in) :: caller, name
  integer(c_int64_t), intent(in) :: number
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  logical :: fits
  character(100) :: reason

  fits = number <= huge(0_c_int32_t) .and. number >= -int(huge(0_c_int32_t), c_int64_t) - 1
  if (fits) return
  write (reason, '(2a, i0, a)') name, ' is ', number, ', which does not fit in 32 bits'
  call refuse(caller, reason, stat, errmsg)
end function fits

!> Whether a polymorphic rank or tag is an integer that 32 bits hold. If not, the call has been refused.
function is_int32(caller, usage, name, argument, number, stat, errmsg)
  character(*), intent(in) :: caller, usage, name
  class(*), intent(in) :: argument
  integer(c_int32_t), intent(out) :: number
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  logical :: is_int32

  number = 0
  select type (argument)
  type is (integer(c_int32_t))
    is_int32 = .true.
    number = argument
  type is (integer(c_int64_t))
    is_int32 = fits(caller, name, argument, stat, errmsg)
    if (is_int32) number = int(argument, c_int32_t)
  class default
    is_int32 = .false.
    call refuse(caller, name // ' is not an integer of 32 or 64 bits: the arguments are ' // usage, stat, errmsg)
  end select
end function is_int32

!> The same for a peer and a tag, which is 0 by default.
function is_envelope(caller, usage, peer, tag, peer_rank, tag_number, stat, errmsg)
  character(*), intent(in) :: caller, usage
  class(*), intent(in) :: peer
  class(*), intent(in), optional :: tag
  integer(c_int32_t), intent(out) :: peer_rank, tag_number
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  logical :: is_envelope

  tag_number = 0
  is_envelope = is_int32(caller, usage, 'peer', peer, peer_rank, stat, errmsg)
  if (is_envelope .and. present(tag)) is_envelope = is_int32(caller, usage, 'tag', tag, tag_number, stat, errmsg)
end function is_envelope

!> For layers above this one: fails with GPUWIRE_ERR_ARGUMENT, and makes reason this thread's last error.
subroutine gpuwire_refuse(reason, stat, errmsg)
  character(*), intent(in) :: reason
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call refuse('gpuwire_refuse', reason, stat, errmsg)
end subroutine gpuwire_refuse

subroutine copy_c_string(address, text)
  type(c_ptr), intent(in) :: address
  character(:), allocatable, intent(out) :: text
  character(kind=c_char), pointer :: letters(:)
  integer(c_size_t) :: length, i

  length = c_strlen(address)
  call c_f_pointer(address, letters, [length])
  allocate (character(length) :: text)
  do i = 1, length
    text(i:i) = letters(i)
  end do
end subroutine copy_c_string

!> Fetches the whole text of a C function that works like snprintf. The text may grow between two calls.
subroutine fetch_text(print_into, comm, text)
  procedure(c_report) :: print_into
  type(gpuwire_comm), intent(in) :: comm
  character(:), allocatable, intent(out) :: text
  character(:, c_char), allocatable :: buffer
  integer(c_size_t) :: capacity, length

  capacity = 128
  do
    allocate (character(capacity, c_char) :: buffer)
    length = print_into(comm%handle, buffer, capacity)
    if (length < capacity) exit
    deallocate (buffer)
    capacity = 2 * length
  end do
  text = buffer(:length)
end subroutine fetch_text

!> Kills the communicator, and tells the other ranks why. Returns at once.
subroutine gpuwire_abort(comm, reason, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  character(*), intent(in) :: reason
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_abort', c_abort(comm%handle, trim(reason) // c_null_char), stat, errmsg)
end subroutine gpuwire_abort

!> Fails with whatever killed the communicator, if anything has.
subroutine gpuwire_check(comm, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_check', c_check(comm%handle), stat, errmsg)
end subroutine gpuwire_check

!> Succeeds, on a dead communicator too, once nothing touches the caller's buffers. A timeout of 0 polls.
subroutine gpuwire_drain(comm, timeout_s, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  real(c_double), intent(in) :: timeout_s
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_drain', c_drain(comm%handle, timeout_s), stat, errmsg)
end subroutine gpuwire_drain

!> The rank at the root of the communicator's failure, or -1.
subroutine gpuwire_culprit(comm, rank)
  type(gpuwire_comm), intent(in) :: comm
  integer(c_int32_t), intent(out) :: rank

  rank = c_culprit(comm%handle)
end subroutine gpuwire_culprit

!> The failure report, or the state and last exchanges of a live communicator.
subroutine gpuwire_report(comm, text)
  type(gpuwire_comm), intent(in) :: comm
  character(:), allocatable, intent(out) :: text

  call fetch_text(c_report, comm, text)
end subroutine gpuwire_report

!> This thread's last failure, however long.
subroutine gpuwire_last_error(text)
  character(:), allocatable, intent(out) :: text

  call copy_c_string(c_last_error(), text)
end subroutine gpuwire_last_error

!> Whether the library itself reports this thread's last failure. If so, the report has had time to get out.
subroutine gpuwire_await_report(reported)
  logical, intent(out) :: reported

  reported = c_await_report() == GPUWIRE_OK
end subroutine gpuwire_await_report

!> The rank named by this thread's last failure, or -1.
subroutine gpuwire_last_culprit(rank)
  integer(c_int32_t), intent(out) :: rank

  rank = c_last_culprit()
end subroutine gpuwire_last_culprit

!> "GPUWIRE_ERR_PEER", and so on.
subroutine gpuwire_status_name(status, text)
  integer(c_int32_t), intent(in) :: status
  character(:), allocatable, intent(out) :: text

  call copy_c_string(c_status_name(status), text)
end subroutine gpuwire_status_name
