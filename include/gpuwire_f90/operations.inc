! Checks what a caller passes as the operation of a reduction.

!> The module's name for an operation of mpi_f08, or 0.
function from_mpi(op)
  use mpi, only: MPI_LAND, MPI_LOR, MPI_MAX, MPI_MIN, MPI_SUM
  type(MPI_Op), intent(in) :: op
  integer(c_int32_t) :: from_mpi

  from_mpi = 0
  if (op%MPI_VAL == MPI_SUM) from_mpi = GPUWIRE_SUM
  if (op%MPI_VAL == MPI_MIN) from_mpi = GPUWIRE_MIN
  if (op%MPI_VAL == MPI_MAX) from_mpi = GPUWIRE_MAX
  if (op%MPI_VAL == MPI_LAND) from_mpi = GPUWIRE_LAND
  if (op%MPI_VAL == MPI_LOR) from_mpi = GPUWIRE_LOR
end function from_mpi

function is_named_operation(op)
  integer(c_int32_t), intent(in) :: op
  logical :: is_named_operation

  is_named_operation = op >= GPUWIRE_SUM .and. op <= GPUWIRE_LOR
end function is_named_operation

!> SUM, MIN, MAX, LAND or LOR, for a named operation.
function suffix(op)
  integer(c_int32_t), intent(in) :: op
  character(4) :: suffix
  character(4), parameter :: suffixes(GPUWIRE_SUM:GPUWIRE_LOR) = ['SUM ', 'MIN ', 'MAX ', 'LAND', 'LOR ']

  suffix = suffixes(op)
end function suffix

!> Whether op applies to numbers. If not, the call has been refused.
function is_numeric_operation(caller, comm, op, stat, errmsg) result(is_numeric)
  character(*), intent(in) :: caller
  type(gpuwire_comm), intent(in) :: comm
  integer(c_int32_t), intent(in) :: op
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  logical :: is_numeric
  character(200) :: reason
  integer(c_int32_t) :: in_mpi

  is_numeric = .true.
  if (op >= GPUWIRE_SUM .and. op <= GPUWIRE_MAX) return

  ! C's numbers keep the meaning that they had in the module's first release.
  in_mpi = from_mpi(MPI_Op(op))
  if (op >= c_sum .and. op <= c_max) then
    if (in_mpi /= 0 .and. in_mpi /= op - c_sum + GPUWIRE_SUM) call warn_of_clash(caller, comm, op, in_mpi)
    return
  end if

  is_numeric = .false.
  if (is_named_operation(op)) then
    reason = 'GPUWIRE_' // trim(suffix(op)) // ' reduces logical values only, given as they are or as views'
  else if (in_mpi /= 0) then
    reason = 'op is the integer MPI_' // trim(suffix(in_mpi)) // ': pass GPUWIRE_' // suffix(in_mpi)
  else if (op == 0) then
    reason = 'op is 0, or an operation of mpi_f08 other than MPI_SUM, MPI_MIN, MPI_MAX, MPI_LAND and MPI_LOR'
  else
    write (reason, '(a, i0, a)') 'op is ', op, ', which is not GPUWIRE_SUM, GPUWIRE_MIN or GPUWIRE_MAX'
  end if
  call refuse_reduction(caller, comm, reason, stat, errmsg)
end function is_numeric_operation

!> A line ported from MPI often keeps an ierr that nobody reads. So rank 0 also prints the first refusal that goes there.
subroutine refuse_reduction(caller, comm, reason, stat, errmsg)
  use, intrinsic :: iso_fortran_env, only: error_unit
  character(*), intent(in) :: caller, reason
  type(gpuwire_comm), intent(in) :: comm
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  logical, save, volatile :: has_warned = .false.

  if (present(stat) .and. .not. has_warned .and. c_associated(comm%handle)) then
    if (c_rank(comm%handle) == 0) then
      has_warned = .true.
      write (error_unit, '(a)') 'gpuwire: warning: ' // caller // ' was refused, and reduced nothing: ' // trim(reason)
      flush (error_unit)
    end if
  end if
  call refuse(caller, reason, stat, errmsg)
end subroutine refuse_reduction

!> Rank 0 warns for all, once for each number. It cannot be an error: the number may be meant.
subroutine warn_of_clash(caller, comm, c_op, in_mpi)
  use, intrinsic :: iso_fortran_env, only: error_unit
  character(*), intent(in) :: caller
  type(gpuwire_comm), intent(in) :: comm
  integer(c_int32_t), intent(in) :: c_op, in_mpi
  ! Threads that race here only warn twice.
  logical, save, volatile :: has_warned(c_sum:c_max) = .false.
  character(:), allocatable :: computed, meant

  if (has_warned(c_op)) return
  if (c_rank(comm%handle) /= 0) return
  has_warned(c_op) = .true.
  computed = 'GPUWIRE_' // trim(suffix(c_op - c_sum + GPUWIRE_SUM))
  meant = trim(suffix(in_mpi))
  write (error_unit, '(a, i0, a)') 'gpuwire: warning: ' // caller // ' takes op ', c_op, ' as ' // computed // &
    ', but in this MPI it is MPI_' // meant // '. If MPI_' // meant // ' was passed, the result is wrong: pass ' // &
    'GPUWIRE_' // meant // '. Otherwise pass ' // computed // '.'
  flush (error_unit)
end subroutine warn_of_clash

!> The reduction of integers that does GPUWIRE_LAND or GPUWIRE_LOR on the bits of logicals. True may be 1 or -1.
function as_extremum(op, true_is_larger)
  integer(c_int32_t), intent(in) :: op
  logical, intent(in) :: true_is_larger
  integer(c_int32_t) :: as_extremum

  as_extremum = merge(GPUWIRE_MAX, GPUWIRE_MIN, (op == GPUWIRE_LOR) .eqv. true_is_larger)
end function as_extremum
