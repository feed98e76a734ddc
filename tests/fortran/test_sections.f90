! Seeded random sections of every type and rank, taken from guarded memory and checked byte by byte against a model.
module test_sections
  use testing
  use guarded_memory
  implicit none
  private
  public :: random_sections

  type :: section
    integer :: rank
    integer, dimension(7) :: shape = 1, first = 1, last = 1, step = 1
  end type section

  abstract interface
    type(gpuwire_view) function section_taker(memory, cut)
      import
      type(c_ptr), intent(in) :: memory
      type(section), intent(in) :: cut
    end function section_taker
  end interface

  integer, parameter :: whole = 1, reversed = 2, empty = 3, trials = 12
  integer, parameter :: longest_side(7) = [500, 60, 20, 9, 6, 5, 4]
  integer(c_size_t), parameter :: pool_bytes = 16 * 4**7

  type(gpuwire_comm) :: comm
  type(c_ptr) :: source_pool, target_pool
  integer(i8) :: seed = 20240229

contains

  subroutine random_sections()
    call gpuwire_create(comm, MPI_COMM_WORLD)
    source_pool = map_guarded(pool_bytes)
    target_pool = map_guarded(pool_bytes)
    call try_type('int8', 1, take_int8)
    call try_type('int16', 2, take_int16)
    call try_type('int32', 4, take_int32)
    call try_type('int64', 8, take_int64)
    call try_type('real32', 4, take_real32)
    call try_type('real64', 8, take_real64)
    call try_type('complex32', 8, take_complex32)
    call try_type('complex64', 16, take_complex64)
    call try_type('logical(c_bool)', 1, take_bool)
    call try_type('logical', storage_size(.true.) / 8, take_logical)
    call gpuwire_destroy(comm)
  end subroutine random_sections

  subroutine try_type(name, element_bytes, take)
    character(*), intent(in) :: name
    integer, intent(in) :: element_bytes
    procedure(section_taker) :: take
    character(60) :: label
    integer :: dims, trial

    do dims = 0, 7
      do trial = 1, trials
        write (label, '(2a, i0, a, i0)') name, ' of rank ', dims, ', trial ', trial
        call try_section(trim(label), element_bytes, take, random_section(dims, trial))
      end do
    end do
  end subroutine try_type

  !> A section meets plain bytes in each direction, so that an error in its order cannot cancel out.
  subroutine try_section(label, element_bytes, take, cut)
    character(*), intent(in) :: label
    integer, intent(in) :: element_bytes
    procedure(section_taker) :: take
    type(section), intent(in) :: cut
    integer(c_int8_t), pointer :: source(:), target(:)
    integer(c_int8_t), allocatable, target :: packed_in(:), packed_out(:)
    integer(c_int8_t), allocatable :: expected(:)
    integer, allocatable :: places(:)
    type(gpuwire_group) :: group
    integer :: bytes, i

    bytes = element_bytes * product(cut%shape)
    call find_bytes(cut, element_bytes, places)
    packed_out = pattern(rank, places)
    allocate (packed_in(size(places)), source=0_c_int8_t)

    call gpuwire_group_create(comm, group)
    call gpuwire_group_send(group, take(source_pool, cut), next, 1_i4)
    call gpuwire_group_recv(group, gpuwire_view(packed_in), previous, 1_i4)
    call gpuwire_group_send(group, gpuwire_view(packed_out), next, 2_i4)
    call gpuwire_group_recv(group, take(target_pool, cut), previous, 2_i4)

    call unguard(source_pool, pool_bytes)
    call unguard(target_pool, pool_bytes)
    call c_f_pointer(source_pool, source, [bytes])
    call c_f_pointer(target_pool, target, [bytes])
    source = pattern(rank, [(i, i = 1, bytes)])
    target = 0
    call gpuwire_exchange(group)
    call gpuwire_group_destroy(group)

    allocate (expected(bytes), source=0_c_int8_t)
    expected(places) = pattern(previous, places)
    call expect(all(packed_in == expected(places)), 'sending ' // label)
    call expect(all(target == expected), 'receiving ' // label)
    call guard(source_pool, pool_bytes)
    call guard(target_pool, pool_bytes)
  end subroutine try_section

  !> Never zero, and with no short period.
  elemental integer(c_int8_t) function pattern(sender, place)
    integer(i4), intent(in) :: sender
    integer, intent(in) :: place

    pattern = int(1 + modulo(modulo((place + 7919_i8 * sender)**2, 1000003_i8), 127_i8), c_int8_t)
  end function pattern

  !> The model: the place of each byte of the section in its array, in array element order.
  subroutine find_bytes(cut, element_bytes, places)
    type(section), intent(in) :: cut
    integer, intent(in) :: element_bytes
    integer, allocatable, intent(out) :: places(:)
    integer :: d, i, pitch

    places = [(i, i = 1, element_bytes)]
    pitch = element_bytes
    do d = 1, cut%rank
      places = [(places + (i - 1) * pitch, i = cut%first(d), cut%last(d), cut%step(d))]
      pitch = pitch * cut%shape(d)
    end do
  end subroutine find_bytes

  type(section) function random_section(dims, trial) result(cut)
    integer, intent(in) :: dims, trial
    integer :: d

    cut%rank = dims
    do d = 1, dims
      cut%shape(d) = random(2, longest_side(dims))
      select case (trial)
      case (whole)
        cut%last(d) = cut%shape(d)
      case (reversed)
        cut%first(d) = cut%shape(d)
        cut%step(d) = -1
      case default
        cut%first(d) = random(1, cut%shape(d))
        cut%last(d) = random(1, cut%shape(d))
        cut%step(d) = sign(random(1, 3), cut%last(d) - cut%first(d))
      end select
    end do
    if (trial == empty .and. dims > 0) then
      d = random(1, dims)
      cut%last(d) = cut%first(d) - cut%step(d)
    end if
  end function random_section

  !> Park and Miller's generator, which gives every rank and compiler the same numbers.
  integer function random(low, high)
    integer, intent(in) :: low, high

    seed = modulo(48271 * seed, 2147483647_i8)
    random = low + modulo(int(seed), high - low + 1)
  end function random

  type(gpuwire_view) function take_int8(memory, cut) result(view)
    type(c_ptr), intent(in) :: memory
    type(section), intent(in) :: cut
    integer(c_int8_t), pointer :: a0, a1(:), a2(:, :), a3(:, :, :), a4(:, :, :, :), a5(:, :, :, :, :), &
      a6(:, :, :, :, :, :), a7(:, :, :, :, :, :, :)
    include 'take_section.inc'
  end function take_int8

  type(gpuwire_view) function take_int16(memory, cut) result(view)
    type(c_ptr), intent(in) :: memory
    type(section), intent(in) :: cut
    integer(c_int16_t), pointer :: a0, a1(:), a2(:, :), a3(:, :, :), a4(:, :, :, :), a5(:, :, :, :, :), &
      a6(:, :, :, :, :, :), a7(:, :, :, :, :, :, :)
    include 'take_section.inc'
  end function take_int16

  type(gpuwire_view) function take_int32(memory, cut) result(view)
    type(c_ptr), intent(in) :: memory
    type(section), intent(in) :: cut
    integer(i4), pointer :: a0, a1(:), a2(:, :), a3(:, :, :), a4(:, :, :, :), a5(:, :, :, :, :), &
      a6(:, :, :, :, :, :), a7(:, :, :, :, :, :, :)
    include 'take_section.inc'
  end function take_int32

  type(gpuwire_view) function take_int64(memory, cut) result(view)
    type(c_ptr), intent(in) :: memory
    type(section), intent(in) :: cut
    integer(i8), pointer :: a0, a1(:), a2(:, :), a3(:, :, :), a4(:, :, :, :), a5(:, :, :, :, :), &
      a6(:, :, :, :, :, :), a7(:, :, :, :, :, :, :)
    include 'take_section.inc'
  end function take_int64

  type(gpuwire_view) function take_real32(memory, cut) result(view)
    type(c_ptr), intent(in) :: memory
    type(section), intent(in) :: cut
    real(sp), pointer :: a0, a1(:), a2(:, :), a3(:, :, :), a4(:, :, :, :), a5(:, :, :, :, :), &
      a6(:, :, :, :, :, :), a7(:, :, :, :, :, :, :)
    include 'take_section.inc'
  end function take_real32

  type(gpuwire_view) function take_real64(memory, cut) result(view)
    type(c_ptr), intent(in) :: memory
    type(section), intent(in) :: cut
    real(dp), pointer :: a0, a1(:), a2(:, :), a3(:, :, :), a4(:, :, :, :), a5(:, :, :, :, :), &
      a6(:, :, :, :, :, :), a7(:, :, :, :, :, :, :)
    include 'take_section.inc'
  end function take_real64

  type(gpuwire_view) function take_complex32(memory, cut) result(view)
    type(c_ptr), intent(in) :: memory
    type(section), intent(in) :: cut
    complex(sp), pointer :: a0, a1(:), a2(:, :), a3(:, :, :), a4(:, :, :, :), a5(:, :, :, :, :), &
      a6(:, :, :, :, :, :), a7(:, :, :, :, :, :, :)
    include 'take_section.inc'
  end function take_complex32

  type(gpuwire_view) function take_complex64(memory, cut) result(view)
    type(c_ptr), intent(in) :: memory
    type(section), intent(in) :: cut
    complex(dp), pointer :: a0, a1(:), a2(:, :), a3(:, :, :), a4(:, :, :, :), a5(:, :, :, :, :), &
      a6(:, :, :, :, :, :), a7(:, :, :, :, :, :, :)
    include 'take_section.inc'
  end function take_complex64

  type(gpuwire_view) function take_bool(memory, cut) result(view)
    type(c_ptr), intent(in) :: memory
    type(section), intent(in) :: cut
    logical(c_bool), pointer :: a0, a1(:), a2(:, :), a3(:, :, :), a4(:, :, :, :), a5(:, :, :, :, :), &
      a6(:, :, :, :, :, :), a7(:, :, :, :, :, :, :)
    include 'take_section.inc'
  end function take_bool

  type(gpuwire_view) function take_logical(memory, cut) result(view)
    type(c_ptr), intent(in) :: memory
    type(section), intent(in) :: cut
    logical, pointer :: a0, a1(:), a2(:, :), a3(:, :, :), a4(:, :, :, :), a5(:, :, :, :, :), &
      a6(:, :, :, :, :, :), a7(:, :, :, :, :, :, :)
    include 'take_section.inc'
  end function take_logical

end module test_sections
