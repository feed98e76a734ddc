! Sections of arrays as applications hold them: allocatable, in derived types, behind dummies, and very large.
module test_arrays
  use testing
  use guarded_memory
  implicit none
  private
  public :: application_arrays, copy_guarded_section

  type :: mesh
    real(dp), allocatable :: u(:, :, :)
  end type mesh

  type, bind(c) :: cell
    real(dp) :: density, pressure
    integer(i8) :: material
  end type cell

  type(gpuwire_comm) :: comm
  type(gpuwire_group) :: group

contains

  subroutine application_arrays()
    call gpuwire_create(comm, MPI_COMM_WORLD)
    call gpuwire_group_create(comm, group)
    call faces_of_one_array()
    call components_in_raw_form()
    call components_as_views()
    call associate_names()
    call strides_past_32_bits()
    call gpuwire_group_destroy(group)
    call gpuwire_destroy(comm)
  end subroutine application_arrays

  subroutine faces_of_one_array()
    type(mesh), target :: meshes(2)
    real(dp), allocatable :: expected(:, :, :), theirs(:, :, :)
    integer(c_size_t) :: bytes

    allocate (meshes(2)%u(-2:13, 0:63, 5:68), expected(-2:13, 0:63, 5:68), theirs(-2:13, 0:63, 5:68))
    call number(meshes(2)%u, rank)
    call number(theirs, previous)
    expected = meshes(2)%u
    expected(-2, :, :) = theirs(10, :, :)
    expected(-1, :, :) = theirs(9, 63:0:-1, :)
    expected(0, :, :) = theirs(8, :, :)
    bytes = 8 * size(expected, kind=c_size_t)

    call guard(c_loc(meshes(2)%u), bytes)
    call gpuwire_group_send(group, gpuwire_view(meshes(2)%u(10, :, :)), next, 1_i4)
    call gpuwire_group_recv(group, gpuwire_view(meshes(2)%u(-2, :, :)), previous, 1_i4)
    call add_through_assumed_shape(meshes(2)%u(9, 63:0:-1, :), meshes(2)%u(-1, :, :))
    call add_through_explicit_shape(meshes(2)%u)
    call unguard(c_loc(meshes(2)%u), bytes)
    call exchange_and_clear()
    call expect(all(meshes(2)%u == expected), 'three faces arrive, and nothing else changes')
  end subroutine faces_of_one_array

  subroutine number(u, owner)
    real(dp), intent(out) :: u(:, :, :)
    integer(i4), intent(in) :: owner
    integer :: i

    u = reshape([(i + 1e6_dp * owner, i = 1, size(u))], shape(u))
  end subroutine number

  subroutine add_through_assumed_shape(outgoing, incoming)
    real(dp), intent(in), target :: outgoing(:, :)
    real(dp), intent(inout), target :: incoming(:, :)

    call gpuwire_group_send(group, gpuwire_view(outgoing), next, 2_i4)
    call gpuwire_group_recv(group, gpuwire_view(incoming), previous, 2_i4)
  end subroutine add_through_assumed_shape

  subroutine add_through_explicit_shape(u)
    real(dp), intent(inout), target :: u(-2:13, 64, 64)

    call gpuwire_group_send(group, gpuwire_view(u(8, :, :)), next, 3_i4)
    call gpuwire_group_recv(group, gpuwire_view(u(0, :, :)), previous, 3_i4)
  end subroutine add_through_explicit_shape

  subroutine components_in_raw_form()
    integer(i8), parameter :: n = 100
    type(cell), target :: cells(n), copies(n)
    integer(i8) :: i, pitch

    cells = [(cell(-1, 1000 * rank + i, i), i = 1, n)]
    pitch = c_sizeof(cells(1))
    call gpuwire_group_send_strided(group, c_loc(cells(n)%pressure), 8_c_size_t, [n], [-pitch], next)
    call gpuwire_group_recv_strided(group, c_loc(cells(1)%density), 8_c_size_t, [n], [pitch], previous)
    call exchange_and_clear()
    call expect(all(cells%density == [(1000 * previous + i, i = n, 1, -1)]), 'one component arrives in another')
    call expect(all(cells%material == [(i, i = 1, n)]), 'the other components stay')

    call gpuwire_group_send(group, c_loc(cells), c_sizeof(cells), next)
    call gpuwire_group_recv(group, c_loc(copies), c_sizeof(copies), previous)
    call exchange_and_clear()
    call expect(all(copies%pressure == [(1000 * previous + i, i = 1, n)]), 'whole cells arrive')
  end subroutine components_in_raw_form

  !> gfortran views a temporary here, which the manual warns of.
  subroutine components_as_views()
    use, intrinsic :: iso_fortran_env, only: compiler_version
    type(cell), target :: cells(4)

    if (index(compiler_version(), 'GCC') > 0) return
    cells = cell(7, rank, 0)
    call gpuwire_group_send(group, gpuwire_view(cells(3:4)%pressure), next)
    call gpuwire_group_recv(group, gpuwire_view(cells(1:2)%pressure), previous)
    call exchange_and_clear()
    call expect(all(cells%pressure == [previous, previous, rank, rank]), 'a view of a component arrives')
    call expect(all(cells%density == 7), 'the components beside a view stay')
  end subroutine components_as_views

  !> Every array argument of a group, as a name for a row. The second row of each table would be refused.
  subroutine associate_names()
    real(dp), target :: u(4, 4)
    integer(i8) :: layout(3, 2)
    integer(i4) :: peers(2, 2)

    u = rank
    layout = reshape([2, -1, 32, 2, -1, 64], shape(layout))
    peers = reshape([next, 4242_i4, previous, 4242_i4], shape(peers))
    associate (ghost => u(1, :), inner => u(2, :), extents => layout(1, :), strides => layout(3, :), two => peers(1, :))
      call gpuwire_warm_up(comm, two)
      call gpuwire_group_send(group, gpuwire_view(inner), next)
      call gpuwire_group_recv(group, gpuwire_view(ghost), previous)
      call gpuwire_group_send_strided(group, c_loc(u(3, 1)), 8_c_size_t, extents, strides, next)
      call gpuwire_group_recv_strided(group, c_loc(u(4, 1)), 8_c_size_t, extents, strides, previous)
    end associate
    call exchange_and_clear()
    call expect(all(u([1, 4], :) == previous) .and. all(u(2:3, :) == rank), 'rows arrive through associate names')
  end subroutine associate_names

  !> Only the first pages of each column ever exist.
  subroutine strides_past_32_bits()
    integer(i8), parameter :: rows = 2_i8**32 + 65536
    integer(c_int8_t), pointer :: tall(:, :)
    integer(i8) :: column

    call c_f_pointer(map_guarded(2 * rows), tall, [rows, 2_i8])
    do column = 1, 2
      call unguard(c_loc(tall(1, column)), 65536_c_size_t)
      tall(1, column) = int(10 * rank + column, c_int8_t)
    end do
    call gpuwire_group_send(group, gpuwire_view(tall(1, 2:1:-1)), next)
    call gpuwire_group_recv(group, gpuwire_view(tall(2, :)), previous)
    call exchange_and_clear()
    call expect(all(tall(2, :) == 10 * previous + [2, 1]), 'elements 4 GiB apart arrive')
  end subroutine strides_past_32_bits

  subroutine exchange_and_clear()
    call gpuwire_exchange(group)
    call gpuwire_group_clear(group)
  end subroutine exchange_and_clear

  !> The control for the guard: a dummy that does need a temporary must end the program with SIGSEGV.
  subroutine copy_guarded_section()
    real(dp), pointer :: u(:, :)

    call c_f_pointer(map_guarded(8_c_size_t * 64 * 64), u, [64, 64])
    write (error_unit, '(a)') 'copying a guarded section'
    flush (error_unit)
    call take_assumed_size(u(1, :))
  end subroutine copy_guarded_section

  subroutine take_assumed_size(row)
    real(dp), intent(in), target :: row(*)

    print '(a, z0)', 'the copy is at ', transfer(c_loc(row(1)), 0_c_intptr_t)
    call gpuwire_group_send(group, c_loc(row(1)), 8_c_size_t, next)
  end subroutine take_assumed_size

end module test_arrays
