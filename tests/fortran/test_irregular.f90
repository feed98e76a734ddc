! Counted messages and messages by index list, round a ring.
module test_irregular
  use testing
  use guarded_memory
  implicit none
  private
  public :: irregular

  type, bind(c) :: particle
    real(dp) :: x
    integer(i8) :: id
  end type particle

  type(gpuwire_comm) :: comm
  type(gpuwire_group) :: group
  character(300) :: errmsg
  integer(i4) :: stat

contains

  subroutine irregular()
    call gpuwire_create(comm, MPI_COMM_WORLD)
    call gpuwire_group_create(comm, group)
    call counted()
    call indexed()
    call accumulated()
    call without_touching()
    call refused_indices()
    call refused_arguments()
    call gpuwire_group_destroy(group)
    call gpuwire_destroy(comm)
  end subroutine irregular

  subroutine counted()
    real(dp), target :: leaving(7, 4), arriving(7, 4), none(7, 0)
    type(particle), target :: sent(4), received(4)
    integer(i8), target :: count, zero, arrived(4)
    integer :: i, step

    leaving = reshape([(100 * rank + i, i = 1, 28)], shape(leaving))
    sent = [(particle(0.5_dp * i, rank), i = 1, 4)]
    zero = 0
    call gpuwire_group_send_counted(group, gpuwire_view(leaving), count, next)
    call gpuwire_group_recv_counted(group, gpuwire_view(arriving), arrived(1), int(previous, i8), 0)
    call gpuwire_group_send_counted(group, c_loc(sent), c_sizeof(sent(1)), size(sent), count, next, tag=1)
    call gpuwire_group_recv_counted(group, c_loc(received), c_sizeof(sent(1)), 4_i8, arrived(2), previous, 1_i8)
    call gpuwire_group_recv_counted(group, gpuwire_view(arriving), arrived(3), MPI_PROC_NULL)
    call gpuwire_group_send_counted(group, gpuwire_view(none), zero, next, 2)
    call gpuwire_group_recv_counted(group, c_null_ptr, 56_c_size_t, 0, arrived(4), previous, 2)
    call gpuwire_group_commit(group)
    do step = 4, 0, -2
      count = step
      arrived = -1
      arriving = -1
      received = particle(-1, -1)
      call gpuwire_exchange(group)
      call expect(all(arrived == [step, step, 0, 0]), 'the counts that arrive')
      call expect(all(arriving(:, :step) == leaving(:, :step) + 100 * (previous - rank)), 'the counted columns')
      call expect(all(arriving(:, step + 1:) == -1), 'the columns past the count')
      call expect(all(received(:step)%id == previous) .and. all(received(step + 1:)%id == -1), 'counted particles')
    end do
    call gpuwire_group_clear(group)
  end subroutine counted

  subroutine indexed()
    real(dp), allocatable, target :: u(:, :), no_tracers(:, :), no_cells(:, :)
    integer(i4), target :: levels(-2:3, 2), pair(2)
    type(particle), target :: particles(0:3)
    integer :: lists(2, 2), i

    allocate (u(0:2, -1:4), no_tracers(0, 0:4), no_cells(3, 0:-1))
    u(:, :) = reshape([(100 * rank + i, i = 1, 18)], shape(u))
    levels = reshape([(int(100 * rank + i, i4), i = 1, 12)], shape(levels))
    particles = [(particle(i, rank), i = 0, 3)]
    lists = reshape([0, 3, -1, 4], shape(lists))
    call gpuwire_group_send_indexed(group, gpuwire_array(u), lists(1, :), next)
    call gpuwire_group_recv_indexed(group, gpuwire_array(u), lists(2, :), previous)
    call gpuwire_group_send_indexed(group, gpuwire_array(gpuwire_view(levels(:, 2)), -2, 3), [3_i8, -2_i8], next, 1)
    call gpuwire_group_recv(group, gpuwire_view(pair), previous, 1)
    call gpuwire_group_send_indexed(group, gpuwire_array(c_loc(particles), 16_c_size_t, 0, 3_i8), [1_i4], next, 2)
    call gpuwire_group_recv_indexed(group, gpuwire_array(c_loc(particles), 16_c_size_t, 1_i8, 4), [4_i8], previous, 2)
    call gpuwire_group_send_indexed(group, gpuwire_array(no_tracers), [0, 4], next, 3)
    call gpuwire_group_recv_indexed(group, gpuwire_array(no_cells), [integer ::], previous, 3)
    call gpuwire_exchange(group)
    call gpuwire_group_clear(group)

    call expect(all(u(:, 3) == 100 * previous + [4, 5, 6]), 'column 0 arrives in column 3')
    call expect(all(u(:, 4) == 100 * previous + [1, 2, 3]), 'column -1 arrives in column 4')
    call expect(all([u(:, :2)] == [(100 * rank + i, i = 1, 12)]), 'the other columns stay')
    call expect(all(pair == 100 * previous + [12, 7]), 'a section with its bounds')
    call expect(all(particles%x == [0, 1, 2, 1]) .and. particles(3)%id == previous, 'a derived type with its bounds')
  end subroutine indexed

  subroutine accumulated()
    real(dp), allocatable, target :: forces(:, :)
    complex(sp), allocatable, target :: phases(:)
    integer(i8), allocatable, target :: owners(:)
    logical, allocatable, target :: marked(:)
    real(dp), target :: pushes(2, 3), raw(2, 2)
    complex(sp), target :: phase
    integer(i8), target :: claims(2)
    logical, target :: marks(2)

    allocate (forces(2, 0:2), source=100.0_dp)
    allocate (phases(5:6), source=(1.0_sp, 1.0_sp))
    allocate (owners(2), source=5_i8)
    allocate (marked(3), source=[.false., .true., .false.])
    pushes = reshape([1, 2, 3, 4, 5, 6] + 10 * rank, shape(pushes))
    raw = 1000
    phase = cmplx(rank, -2, sp)
    claims = [3, 7]
    marks = [.true., .false.]
    call gpuwire_group_send(group, gpuwire_view(pushes), next, 0)
    call gpuwire_group_accumulate_indexed(group, gpuwire_array(forces), [2, 0, 2], GPUWIRE_SUM, previous)
    call gpuwire_group_send(group, gpuwire_view(phase), next, 1)
    call gpuwire_group_accumulate_indexed(group, gpuwire_array(phases), [6_i4], MPI_SUM, previous, 1)
    call gpuwire_group_send(group, gpuwire_view(claims), next, 2)
    call gpuwire_group_accumulate_indexed(group, gpuwire_array(owners), [2_i8, 1_i8], MPI_MAX, previous, 2)
    call gpuwire_group_send(group, gpuwire_view(marks), next, 3)
    call gpuwire_group_accumulate_indexed(group, gpuwire_array(marked), [1, 2], GPUWIRE_LOR, previous, 3)
    call gpuwire_group_send(group, gpuwire_view(pushes(:, 1)), next, 4)
    call gpuwire_group_accumulate_indexed(group, gpuwire_array(c_loc(raw), 16_c_size_t, 1, 2, GPUWIRE_FLOAT64), &
      [2_i8], GPUWIRE_MIN, previous, 4)
    call gpuwire_exchange(group)
    call gpuwire_group_clear(group)

    call expect(all([forces] == [103, 104, 100, 100, 106, 108] + [1, 1, 0, 0, 2, 2] * 10 * previous), 'summed columns')
    call expect(all(phases == [cmplx(1, 1, sp), cmplx(1 + previous, -1, sp)]), 'a complex sum')
    call expect(all(owners == [7, 5]), 'a maximum')
    call expect(all(marked .eqv. [.true., .true., .false.]), 'a logical or')
    call expect(all(raw(:, 1) == 1000) .and. all(raw(:, 2) == [1, 2] + 10 * previous), 'a minimum through an address')
  end subroutine accumulated

  !> The array and the count fault on any access until the messages have been added.
  subroutine without_touching()
    integer(c_size_t), parameter :: bytes = 2**18
    real(dp), allocatable, target :: u(:, :)
    integer(i8), pointer :: counts(:)
    type(c_ptr) :: memory

    allocate (u(2, bytes / 16), source=real(rank, dp))
    memory = map_guarded(bytes)
    call c_f_pointer(memory, counts, [2])
    call guard(c_loc(u), bytes)
    call gpuwire_group_send_counted(group, gpuwire_view(u(:, 8001:8002)), counts(1), next)
    call gpuwire_group_recv_counted(group, gpuwire_view(u(:, 8003:8004)), counts(2), previous)
    call gpuwire_group_send_indexed(group, gpuwire_array(u), [8001], next, 1)
    call gpuwire_group_recv_indexed(group, gpuwire_array(u), [8005], previous, 1)
    call unguard(c_loc(u), bytes)
    call unguard(memory, bytes)
    counts(1) = 1
    call gpuwire_exchange(group)
    call gpuwire_group_clear(group)
    call expect(counts(2) == 1 .and. all(u(2, 8003:8005) == [previous, rank, previous]), 'guarded messages arrive')
  end subroutine without_touching

  subroutine refused_indices()
    real(dp), allocatable, target :: u(:, :), unallocated(:)

    allocate (u(3, 0:9))
    call gpuwire_group_send_indexed(group, gpuwire_array(u), [0, 9, 10], next, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'indices(3) is 10, which is outside the bounds 0:9')
    call gpuwire_group_accumulate_indexed(group, gpuwire_array(u), [-1], GPUWIRE_SUM, next, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'indices(1) is -1, which is outside the bounds 0:9')
    call gpuwire_group_recv_indexed(group, gpuwire_array(u), [4, 0, 9, 0], next, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'indices(2) and indices(4) are both 0')
    call send_first(gpuwire_array(gpuwire_view(u(:, 1:)), lbound(u, 2), ubound(u, 2)))
    call expect_refusal(stat, errmsg, 'the bounds are 0:9, but the last dimension of the view has extent 9')
    call send_first(gpuwire_array(gpuwire_view(u(2, :)), 0, 9))
    call expect_refusal(stat, errmsg, 'contiguous')
    call send_first(gpuwire_array(unallocated))
    call expect_refusal(stat, errmsg, 'not allocated')
    call send_first(gpuwire_array(c_loc(u), 8_c_size_t, -huge(1_i8), huge(1_i8)))
    call expect_refusal(stat, errmsg, 'overflows')
    call send_first(gpuwire_array(c_loc(u), 0_c_size_t, 1, 2))
    call expect_refusal(stat, errmsg, 'element_bytes')
  end subroutine refused_indices

  subroutine send_first(array)
    type(gpuwire_array), intent(in) :: array

    call gpuwire_group_send_indexed(group, array, [1], next, stat=stat, errmsg=errmsg)
  end subroutine send_first

  subroutine refused_arguments()
    real(dp), allocatable, target :: u(:, :)
    complex(dp), allocatable, target :: z(:)
    integer(i8), target :: count
    integer(i8), pointer :: nowhere

    allocate (u(3, 4), z(2))
    call accumulate_first(gpuwire_array(u), int(MPI_SUM%MPI_VAL, i4))
    call expect_refusal(stat, errmsg, 'op is the integer MPI_SUM: pass GPUWIRE_SUM')
    call accumulate_first(gpuwire_array(u), GPUWIRE_LOR)
    call expect_refusal(stat, errmsg, 'logical values only')
    call accumulate_first(gpuwire_array(z), GPUWIRE_MAX)
    call expect_refusal(stat, errmsg, 'complex')
    call accumulate_first(gpuwire_array(c_loc(u), 8_c_size_t, 1, 2), GPUWIRE_SUM)
    call expect_refusal(stat, errmsg, 'needs a type')
    call accumulate_first(gpuwire_array(c_loc(u), 12_c_size_t, 1, 2, GPUWIRE_FLOAT64), GPUWIRE_SUM)
    call expect_refusal(stat, errmsg, 'not a multiple')

    nullify (nowhere)
    call gpuwire_group_send_counted(group, gpuwire_view(u), nowhere, next, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'count')
    call gpuwire_group_send_counted(group, gpuwire_view(u(:2, :)), count, next, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'contiguous')
    call gpuwire_group_send_counted(group, c_loc(u), 8_c_size_t, -1, count, next, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'capacity')
    call gpuwire_group_recv_counted(group, gpuwire_view(u), count, 1.0, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'peer is not an integer')
    call gpuwire_group_recv_counted(group, gpuwire_view(u), count, next, 2_i8**32, stat, errmsg)
    call expect_refusal(stat, errmsg, 'tag is 4294967296')
  end subroutine refused_arguments

  subroutine accumulate_first(array, op)
    type(gpuwire_array), intent(in) :: array
    integer(i4), intent(in) :: op

    call gpuwire_group_accumulate_indexed(group, array, [1], op, next, stat=stat, errmsg=errmsg)
  end subroutine accumulate_first

end module test_irregular
