! Messages by index list. The indices are subscripts of an array's last dimension.
!
! Only an allocatable is sure to bring its own bounds to a dummy. Even a pointer dummy sees 1 as the lower bound of
! u(:) or u(0:n), and would shift every index in silence. So all other arrays come with their bounds written out.

function array_of_view(view, lower, upper) result(array)
  type(gpuwire_view), intent(in) :: view
  integer(c_int64_t), intent(in) :: lower, upper
  type(gpuwire_array) :: array

  array%view = view
  array%lower = lower
  array%upper = upper
end function array_of_view

!> To accumulate, type names the numbers of which an element consists.
function array_of_address(data, element_bytes, lower, upper, type) result(array)
  type(c_ptr), intent(in) :: data
  integer(c_size_t), intent(in) :: element_bytes
  integer(c_int64_t), intent(in) :: lower, upper
  integer(c_int32_t), intent(in), optional :: type
  type(gpuwire_array) :: array

  array = array_of_view(raw_view(data, element_bytes, extent_of(lower, upper)), lower, upper)
  if (present(type)) array%view%element%reduced_as = type
end function array_of_address

!> Only the address and the type are taken from the view. gfortran gives an empty assumed-rank array negative sizes.
function array_of_allocated(view, lower, extents) result(array)
  type(gpuwire_view), intent(in) :: view
  integer(c_int64_t), intent(in) :: lower(:), extents(:)
  type(gpuwire_array) :: array

  array = array_of_view(view, 1_c_int64_t, 1_c_int64_t)
  if (size(extents) == 0) return
  array%view = without_address(view%element, max(extents, 0_c_int64_t))
  array%view%first = view%first
  array%lower = lower(size(lower))
  array%upper = array%lower + (array%view%length - 1)
end function array_of_allocated

!> -1 if it overflows.
function extent_of(lower, upper) result(extent)
  integer(c_int64_t), intent(in) :: lower, upper
  integer(c_int64_t) :: extent

  extent = 0
  if (upper < lower) return
  extent = -1
  if (lower <= 0) then
    if (upper >= huge(upper) + lower) return
  end if
  extent = upper - lower + 1
end function extent_of

subroutine send_indexed(group, array, indices, peer, tag, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  type(gpuwire_array), intent(in) :: array
  integer(c_int64_t), intent(in) :: indices(:)
  class(*), intent(in) :: peer
  class(*), intent(in), optional :: tag
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call add_indexed('gpuwire_group_send_indexed', c_group_send_indexed, .true., group, array, indices, peer, tag, &
    stat, errmsg)
end subroutine send_indexed

subroutine recv_indexed(group, array, indices, peer, tag, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  type(gpuwire_array), intent(in) :: array
  integer(c_int64_t), intent(in) :: indices(:)
  class(*), intent(in) :: peer
  class(*), intent(in), optional :: tag
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call add_indexed('gpuwire_group_recv_indexed', c_group_recv_indexed, .false., group, array, indices, peer, tag, &
    stat, errmsg)
end subroutine recv_indexed

subroutine add_indexed(caller, c_add, may_repeat, group, array, indices, peer, tag, stat, errmsg)
  character(*), intent(in) :: caller
  procedure(c_group_send_indexed) :: c_add
  logical, intent(in) :: may_repeat
  type(gpuwire_group), intent(in) :: group
  type(gpuwire_array), intent(in) :: array
  integer(c_int64_t), intent(in) :: indices(:)
  class(*), intent(in) :: peer
  class(*), intent(in), optional :: tag
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  character(*), parameter :: usage = '(group, array, indices, peer [, tag])'
  character(:), allocatable :: problem
  integer(c_int32_t) :: peer_rank, tag_number, status
  integer(c_int64_t), allocatable :: positions(:)
  integer(c_size_t) :: count

  if (.not. is_envelope(caller, usage, peer, tag, peer_rank, tag_number, stat, errmsg)) return
  call find_index_problem(array, indices, problem)
  if (.not. allocated(problem)) then
    ! With u(0, cells) the message is empty, but the library takes no elements of 0 bytes.
    count = merge(size(indices, kind=c_size_t), 0_c_size_t, array%view%width > 0)
    allocate (positions(count))
    positions(:) = indices(:count) - array%lower
    status = c_add(group%handle, array%view%first, max(array%view%width, 1_c_int64_t) * array%view%element%bytes, &
      merge(array%view%length, 0_c_int64_t, array%view%width > 0), positions, count, peer_rank, tag_number)
    ! The library finds a repeat too, but counts its positions from 0.
    if (status == GPUWIRE_ERR_ARGUMENT .and. .not. may_repeat) call find_repeat(indices, problem)
    if (.not. allocated(problem)) call conclude(caller, status, stat, errmsg)
  end if
  if (allocated(problem)) call refuse(caller, problem, stat, errmsg)
end subroutine add_indexed

subroutine accumulate_indexed(group, array, indices, op, peer, tag, stat, errmsg)
  type(gpuwire_group), intent(in) :: group
  type(gpuwire_array), intent(in) :: array
  integer(c_int64_t), intent(in) :: indices(:)
  integer(c_int32_t), intent(in) :: op
  class(*), intent(in) :: peer
  class(*), intent(in), optional :: tag
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  character(*), parameter :: caller = 'gpuwire_group_accumulate_indexed'
  character(*), parameter :: usage = '(group, array, indices, op, peer [, tag])'
  character(:), allocatable :: problem
  integer(c_int64_t), allocatable :: positions(:, :)
  integer(c_int64_t) :: width, i, part
  integer(c_int32_t) :: peer_rank, tag_number, numeric_op

  if (.not. is_envelope(caller, usage, peer, tag, peer_rank, tag_number, stat, errmsg)) return
  call find_index_problem(array, indices, problem)
  if (.not. allocated(problem)) call find_accumulation_problem(array%view, op, problem)
  if (allocated(problem)) then
    call refuse(caller, problem, stat, errmsg)
    return
  end if

  ! The library combines single numbers, so each index becomes those of its numbers.
  width = array%view%width * array%view%element%bytes / bytes_of_number(array%view%element%reduced_as)
  allocate (positions(width, size(indices, kind=c_int64_t)))
  do i = 1, size(indices, kind=c_int64_t)
    do part = 1, width
      positions(part, i) = (indices(i) - array%lower) * width + part - 1
    end do
  end do
  numeric_op = op
  if (array%view%element%family == logical_value) numeric_op = as_extremum(op)
  call conclude(caller, c_group_accumulate_indexed(group%handle, array%view%first, array%view%element%reduced_as, &
    numeric_op, array%view%length * width, positions, size(positions, kind=c_size_t), peer_rank, tag_number), &
    stat, errmsg)
end subroutine accumulate_indexed

function bytes_of_number(type)
  integer(c_int32_t), intent(in) :: type
  integer(c_size_t) :: bytes_of_number

  bytes_of_number = merge(4_c_size_t, 8_c_size_t, type == GPUWIRE_INT32 .or. type == GPUWIRE_FLOAT32)
end function bytes_of_number

subroutine find_accumulation_problem(view, op, problem)
  type(gpuwire_view), intent(in) :: view
  integer(c_int32_t), intent(in) :: op
  character(:), allocatable, intent(out) :: problem

  call find_operation_problem(op, problem)
  if (.not. allocated(problem)) call find_reduction_problem(view, view, op, problem)
  if (allocated(problem)) return
  if (view%element%family == logical_value) then
    if (view%element%reduced_as == not_reducible) problem = 'logicals of 8 bits cannot be accumulated'
  else if (op > GPUWIRE_MAX) then
    problem = 'GPUWIRE_' // trim(suffix(op)) // ' accumulates logical values only'
  else if (view%element%reduced_as == not_reducible) then
    problem = 'an address needs a type to accumulate, as in gpuwire_array(data, element_bytes, lower, upper, type)'
  else if (modulo(view%element%bytes, bytes_of_number(view%element%reduced_as)) /= 0) then
    problem = 'element_bytes is not a multiple of the size of the type'
  end if
end subroutine find_accumulation_problem

!> Leaves problem unallocated if the array has the bounds given for it, and they hold every index.
subroutine find_index_problem(array, indices, problem)
  type(gpuwire_array), intent(in) :: array
  integer(c_int64_t), intent(in) :: indices(:)
  character(:), allocatable, intent(out) :: problem
  character(200) :: reason
  character(50) :: bounds
  integer(c_int64_t) :: i

  call find_array_problem(array%view, problem)
  if (array%view%element%bytes == 0 .and. array%view%element%family /= raw_bytes) &
    problem = 'the array was not allocated when gpuwire_array was given it, or it or its view was never set'
  if (allocated(problem)) return

  write (bounds, '(i0, a, i0)') array%lower, ':', array%upper
  if (array%view%length < 0 .or. array%view%length > huge(i) / array%view%element%bytes) then
    problem = 'the size of an array with the bounds ' // trim(bounds) // ' overflows'
  else if (extent_of(array%lower, array%upper) /= array%view%length) then
    write (reason, '(3a, i0)') 'the bounds are ', trim(bounds), ', but the last dimension of the view has extent ', &
      array%view%length
    problem = trim(reason)
  else
    do i = 1, size(indices, kind=c_int64_t)
      if (indices(i) >= array%lower .and. indices(i) <= array%upper) cycle
      write (reason, '(a, i0, a, i0, 3a)') 'indices(', i, ') is ', indices(i), ', which is outside the bounds ', &
        trim(bounds), ' of the last dimension'
      problem = trim(reason)
      return
    end do
  end if
end subroutine find_index_problem

!> Names the first index that repeats an earlier one, if any. A hash table keeps that fast for a long list.
subroutine find_repeat(indices, problem)
  integer(c_int64_t), intent(in) :: indices(:)
  character(:), allocatable, intent(out) :: problem
  integer(c_int64_t), allocatable :: latest(:), earlier(:)
  integer(c_int64_t) :: count, bucket, i, other
  character(200) :: reason

  count = size(indices, kind=c_int64_t)
  allocate (latest(0:2 * count), earlier(count), source=0_c_int64_t)
  do i = 1, count
    bucket = modulo(indices(i), 2 * count + 1)
    other = latest(bucket)
    earlier(i) = other
    latest(bucket) = i
    do while (other /= 0)
      if (indices(other) == indices(i)) then
        write (reason, '(3(a, i0), a)') 'indices(', other, ') and indices(', i, ') are both ', indices(i), &
          ', but an element can receive only one value; gpuwire_group_accumulate_indexed combines several'
        problem = trim(reason)
        return
      end if
      other = earlier(other)
    end do
  end do
end subroutine find_repeat
