! What the application tells gpuwire for the sake of its reports. All of it is local, and texts are copied.

subroutine gpuwire_set_name(comm, name, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  character(*), intent(in) :: name
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_set_name', c_set_name(comm%handle, trim(name) // c_null_char), stat, errmsg)
end subroutine gpuwire_set_name

subroutine gpuwire_group_set_name(group, name, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  character(*), intent(in) :: name
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_group_set_name', c_group_set_name(group%handle, trim(name) // c_null_char), stat, errmsg)
end subroutine gpuwire_group_set_name

!> The application's own step number, which later calls carry into reports and the trace.
subroutine set_step_int64(comm, step, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  integer(c_int64_t), intent(in) :: step
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_set_step', c_set_step(comm%handle, step), stat, errmsg)
end subroutine set_step_int64

subroutine set_step_int32(comm, step, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  integer(c_int32_t), intent(in) :: step
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call set_step_int64(comm, int(step, c_int64_t), stat, errmsg)
end subroutine set_step_int32

!> Ranks that wait for this one allow it seconds from now before their timeout starts to run. Zero ends that.
subroutine gpuwire_expect_delay(comm, seconds, reason, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  real(c_double), intent(in) :: seconds
  character(*), intent(in), optional :: reason
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  character(:), allocatable :: text

  text = ''
  if (present(reason)) text = trim(reason)
  call conclude('gpuwire_expect_delay', c_expect_delay(comm%handle, seconds, text // c_null_char), stat, errmsg)
end subroutine gpuwire_expect_delay
