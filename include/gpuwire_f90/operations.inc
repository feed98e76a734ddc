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

!> The same for a location, where MPI_MINLOC and MPI_MAXLOC serve too.
function from_mpi_location(op)
  use mpi, only: MPI_MAXLOC, MPI_MINLOC
  type(MPI_Op), intent(in) :: op
  integer(c_int32_t) :: from_mpi_location

  from_mpi_location = from_mpi(op)
  if (op%MPI_VAL == MPI_MINLOC) from_mpi_location = GPUWIRE_MIN
  if (op%MPI_VAL == MPI_MAXLOC) from_mpi_location = GPUWIRE_MAX
end function from_mpi_location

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
  character(:), allocatable :: reason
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
  else
    call find_operation_problem(op, reason)
  end if
  call refuse_collective(caller, comm, reason, stat, errmsg)
end function is_numeric_operation

!> Leaves problem unallocated if op is a named operation. C's numbers are not: an integer MPI_SUM may be one of them.
subroutine find_operation_problem(op, problem)
  integer(c_int32_t), intent(in) :: op
  character(:), allocatable, intent(out) :: problem
  character(200) :: reason
  integer(c_int32_t) :: in_mpi

  if (is_named_operation(op)) return
  in_mpi = from_mpi(MPI_Op(op))
  if (in_mpi /= 0) then
    reason = 'op is the integer MPI_' // trim(suffix(in_mpi)) // ': pass GPUWIRE_' // suffix(in_mpi)
  else if (op == 0) then
    reason = 'op is 0, or an operation of mpi_f08 other than MPI_SUM, MPI_MIN, MPI_MAX, MPI_LAND and MPI_LOR'
  else
    write (reason, '(a, i0, a)') 'op is ', op, ', which is not GPUWIRE_SUM, GPUWIRE_MIN or GPUWIRE_MAX'
  end if
  problem = trim(reason)
end subroutine find_operation_problem

!> A line ported from MPI often keeps an ierr that nobody reads. So rank 0 also prints the first refusal sent there.
subroutine refuse_collective(caller, comm, reason, stat, errmsg)
  use, intrinsic :: iso_fortran_env, only: error_unit
  character(*), intent(in) :: caller, reason
  type(gpuwire_comm), intent(in) :: comm
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  logical, save, volatile :: has_warned = .false.

  if (present(stat) .and. .not. has_warned .and. c_associated(comm%handle)) then
    if (c_rank(comm%handle) == 0) then
      has_warned = .true.
      write (error_unit, '(a)') 'gpuwire: warning: ' // caller // ' was refused, and did nothing: ' // trim(reason)
      flush (error_unit)
    end if
  end if
  call refuse(caller, reason, stat, errmsg)
end subroutine refuse_collective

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
function as_extremum(op)
  integer(c_int32_t), intent(in) :: op
  integer(c_int32_t) :: as_extremum
  logical :: true_is_larger

  true_is_larger = transfer(.true._logical32_kind, 0_c_int32_t) > 0
  as_extremum = merge(GPUWIRE_MAX, GPUWIRE_MIN, (op == GPUWIRE_LOR) .eqv. true_is_larger)
end function as_extremum
