! The arrays of calls that need them contiguous: their views, and the checks of those.

!> A view without strides. The dummy is not CONTIGUOUS, so that IS_CONTIGUOUS has to look.
function whole(array, element) result(view)
  type(*), target :: array(..)
  type(element_type), intent(in) :: element
  type(gpuwire_view) :: view

  view%element = element
  view%is_plain = .true.
  view%count = size(array, kind=c_int64_t)
  if (view%count > 1) view%is_contiguous = is_contiguous(array)
  if (view%count > 0 .and. view%is_contiguous) view%first = c_loc(array)
end function whole

!> The same for strings, whose elements are their letters.
function whole_text(array, length) result(view)
  type(*), target :: array(..)
  integer(c_int64_t), intent(in) :: length
  type(gpuwire_view) :: view

  view = whole(array, character_element)
  view%width = length
  if (view%count > 0) view%count = view%count * length
end function whole_text

!> For the view of a CONTIGUOUS dummy. gfortran hands that an ASSOCIATE name as it lies, gaps and all, and without
!> SELECT RANK its strides cannot be learnt.
subroutine find_plain_problem(view, problem)
  type(gpuwire_view), intent(in) :: view
  character(:), allocatable, intent(out) :: problem

  if (view%count < 0) then
    problem = 'an assumed-size array has no size: pass a section, as in a(1:n). gfortran passes some empty ' // &
      'arrays as if they were assumed-size: skip the call for those'
  else if (.not. view%is_contiguous) then
    problem = 'the compiler passed a section with gaps as if it were contiguous, as gfortran does with an ' // &
      'ASSOCIATE name: pass the section itself, as in u(1, :)'
  end if
end subroutine find_plain_problem

!> Leaves problem unallocated if the view can be handed to the library as an address and a size.
subroutine find_view_problem(view, problem)
  type(gpuwire_view), intent(in) :: view
  character(:), allocatable, intent(out) :: problem

  if (view%element%bytes == 0) then
    problem = unset_view
  else if (view%is_plain) then
    call find_plain_problem(view, problem)
  else if (.not. view%is_contiguous) then
    problem = 'the view must be contiguous, but it is of a section with gaps or a negative stride'
  end if
end subroutine find_view_problem

!> Whether a collective can take the view. If not, the call has been refused.
function is_operand(caller, comm, view, stat, errmsg)
  character(*), intent(in) :: caller
  type(gpuwire_comm), intent(in) :: comm
  type(gpuwire_view), intent(in) :: view
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  logical :: is_operand
  character(:), allocatable :: problem

  call find_view_problem(view, problem)
  is_operand = .not. allocated(problem)
  if (.not. is_operand) call refuse_collective(caller, comm, problem, stat, errmsg)
end function is_operand

!> The view of an array of any type. It has no count, which could overflow: the library checks the length.
function raw_view(data, element_bytes, length) result(view)
  type(c_ptr), intent(in) :: data
  integer(c_size_t), intent(in) :: element_bytes
  integer(c_int64_t), intent(in) :: length
  type(gpuwire_view) :: view

  view%first = data
  view%element = element_type(element_bytes, not_reducible, raw_bytes)
  view%length = length
end function raw_view

!> As find_view_problem, for a view that may be raw.
subroutine find_array_problem(view, problem)
  type(gpuwire_view), intent(in) :: view
  character(:), allocatable, intent(out) :: problem

  if (view%element%family /= raw_bytes) then
    call find_view_problem(view, problem)
  else if (view%element%bytes <= 0) then
    problem = 'element_bytes must be positive'
  end if
end subroutine find_array_problem

function have_one_type(a, b)
  type(gpuwire_view), intent(in) :: a, b
  logical :: have_one_type

  have_one_type = a%element%family == b%element%family .and. a%element%reduced_as == b%element%reduced_as .and. &
    a%element%bytes == b%element%bytes
end function have_one_type

!> For the count or the sum that the library uses after the call. Null if the pointer is.
function address_or_null(variable)
  type(*), target, optional :: variable
  type(c_ptr) :: address_or_null

  address_or_null = c_null_ptr
  if (present(variable)) address_or_null = c_loc(variable)
end function address_or_null
