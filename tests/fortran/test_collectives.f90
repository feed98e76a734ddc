! Broadcast, allgather, all-to-all, locations and exact sums, on three ranks.
module test_collectives
  use testing
  implicit none
  private
  public :: collectives

  integer(c_intptr_t), parameter :: stream = 0

  type(gpuwire_comm) :: comm
  character(300) :: errmsg
  integer(i4) :: stat

contains

  subroutine collectives()
    call gpuwire_create(comm, MPI_COMM_WORLD)
    call plain_broadcasts()
    call plain_parts()
    call views_and_addresses()
    call locations()
    call exact_sums()
    call refusals()
    call sum_after_failure()
    call gpuwire_destroy(comm)
  end subroutine collectives

  subroutine plain_broadcasts()
    type :: cell
      real(dp) :: density, pressure
    end type cell
    type(cell) :: cells(3)
    integer :: steps, table(2, 3)
    logical :: restart
    character(5) :: title, names(3)
    character(:), allocatable :: path

    steps = 10 * rank
    restart = rank == 1
    title = repeat(digit(rank), 5)
    path = 'mesh' // digit(rank)
    names = title
    table = rank
    cells = cell(rank, rank)
    call gpuwire_broadcast_host(comm, steps, 2)
    call gpuwire_broadcast_host(comm, restart, 1_i8, stat=stat)
    call gpuwire_broadcast_host(comm, title(2:4), root=1_i4)
    call gpuwire_broadcast_host(comm, path, 2)
    call gpuwire_broadcast_host(comm, names(1:3:2), 1)
    call gpuwire_broadcast_host(comm, table(2, :), 1)
    call gpuwire_broadcast_host(comm, cells%pressure, 2)
    call expect(steps == 20 .and. restart .and. stat == GPUWIRE_OK, 'a broadcast of scalars')
    call expect(title == digit(rank) // '111' // digit(rank) .and. path == 'mesh2', 'a broadcast of strings')
    call expect(all(names(1:3:2) == '11111') .and. names(2) == repeat(digit(rank), 5), 'a section of strings')
    call expect(all(table(1, :) == rank) .and. all(table(2, :) == 1), 'a broadcast of a row')
    call expect(all(cells%density == rank) .and. all(cells%pressure == 2), 'a broadcast of a component')

    names = repeat(digit(rank), 5)
    call gpuwire_broadcast_host(comm, names(:)(2:3), 2, stat=stat)
    call expect(all(names == digit(rank) // merge('22', repeat(digit(rank), 2), stat == GPUWIRE_OK) // &
      repeat(digit(rank), 2)), 'substrings of an array are broadcast or refused')
  end subroutine plain_broadcasts

  character function digit(number)
    integer(i4), intent(in) :: number

    digit = achar(iachar('0') + number)
  end function digit

  subroutine plain_parts()
    integer(i4) :: counts(3), swapped(2, 3)
    complex(dp) :: corner(2), corners(2, 3)
    logical :: flags(3)
    character(5) :: hosts(3)

    call gpuwire_allgather_host(comm, 2_i4 * rank, counts)
    corner(1) = cmplx(1, rank, dp)
    corner(2) = cmplx(2, rank, dp)
    call gpuwire_allgather_host(comm, corner, corners)
    call gpuwire_allgather_host(comm, rank == 1, flags)
    call gpuwire_allgather_host(comm, 'node' // digit(rank), hosts)
    call expect(all(counts == [0, 2, 4]) .and. all(flags .eqv. [.false., .true., .false.]), 'gathered scalars')
    call expect(all(corners(2, :) == cmplx(2, [0, 1, 2], dp)) .and. all(real(corners(1, :)) == 1), 'gathered columns')
    call expect(all(hosts == ['node0', 'node1', 'node2']), 'gathered strings')

    swapped = -1
    call gpuwire_alltoall_host(comm, 10_i4 * counts + rank, swapped(2, :))
    call expect(all(swapped(2, :) == 20 * rank + [0, 1, 2]) .and. all(swapped(1, :) == -1), 'an all-to-all into a row')
  end subroutine plain_parts

  subroutine views_and_addresses()
    real(dp), target, asynchronous :: copies(2, 6), pair(2), gathered(2, 3, 6), parts(2, 3), swapped(2, 3, 6)
    integer :: i

    copies = rank
    call gpuwire_broadcast(comm, gpuwire_view(copies(:, 1)), 1)
    call expect(all(copies(:, 1) == 1) .and. all(copies(:, 2) == rank), 'a broadcast without a stream blocks')
    call gpuwire_broadcast(comm, gpuwire_view(copies(:, 2)), 1, stream)
    call gpuwire_broadcast(comm, c_loc(copies(1, 3)), 16_c_size_t, 1, c_null_ptr)
    call gpuwire_broadcast(comm, c_loc(copies(1, 4)), 16_c_size_t, 1, stream)
    call gpuwire_broadcast_host(comm, gpuwire_view(copies(:, 5)), 1)
    call gpuwire_broadcast_host(comm, c_loc(copies(1, 6)), 16_c_size_t, 1)
    call expect(all(copies == 1), 'every form of broadcast')

    pair = [rank, -rank]
    gathered = 9
    gathered(:, rank + 1, 1) = pair
    call gpuwire_allgather(comm, gpuwire_view(gathered(:, rank + 1, 1)), gpuwire_view(gathered(:, :, 1)))
    call gpuwire_allgather(comm, gpuwire_view(pair), gpuwire_view(gathered(:, :, 2)), stream)
    call gpuwire_allgather(comm, c_loc(pair), c_loc(gathered(1, 1, 3)), 16_c_size_t)
    call gpuwire_allgather(comm, c_loc(pair), c_loc(gathered(1, 1, 4)), 16_c_size_t, stream)
    call gpuwire_allgather_host(comm, gpuwire_view(pair), gpuwire_view(gathered(:, :, 5)))
    call gpuwire_allgather_host(comm, c_loc(pair), c_loc(gathered(1, 1, 6)), 16_c_size_t)
    do i = 1, 3
      call expect(all(gathered(1, i, :) == i - 1) .and. all(gathered(2, i, :) == 1 - i), 'every form of allgather')
    end do

    parts(1, :) = rank
    parts(2, :) = [0, 10, 20]
    swapped = -1
    call gpuwire_alltoall(comm, gpuwire_view(parts), gpuwire_view(swapped(:, :, 1)))
    call gpuwire_alltoall(comm, gpuwire_view(parts), gpuwire_view(swapped(:, :, 2)), stream)
    call gpuwire_alltoall(comm, c_loc(parts), c_loc(swapped(1, 1, 3)), 16_c_size_t)
    call gpuwire_alltoall(comm, c_loc(parts), c_loc(swapped(1, 1, 4)), 16_c_size_t, stream)
    call gpuwire_alltoall_host(comm, gpuwire_view(parts), gpuwire_view(swapped(:, :, 5)))
    call gpuwire_alltoall_host(comm, c_loc(parts), c_loc(swapped(1, 1, 6)), 16_c_size_t)
    do i = 1, 3
      call expect(all(swapped(1, i, :) == i - 1) .and. all(swapped(2, i, :) == 10 * rank), 'every form of all-to-all')
    end do
  end subroutine views_and_addresses

  subroutine locations()
    real(dp) :: dt
    real(sp) :: speed
    integer(i8) :: cell
    integer(i4) :: owner

    dt = merge(2.5_dp, 1.5_dp, rank == 0)
    cell = 2_i8**40 - rank
    call gpuwire_allreduce_location_host(comm, dt, cell, GPUWIRE_MIN)
    call expect(dt == 1.5_dp .and. cell == 2_i8**40 - 2, 'a tie goes to the lowest location')
    speed = merge(0.1_sp, -0.1_sp, rank == 1)
    owner = rank
    call gpuwire_allreduce_location_host(comm, speed, owner, MPI_MAXLOC)
    call expect(speed == 0.1_sp .and. owner == 1, 'MPI_MAXLOC')

    dt = rank
    owner = rank
    if (rank == 0) then
      call gpuwire_allreduce_location_host(comm, dt, cell, MPI_MINLOC)
    else
      call gpuwire_allreduce_location_host(comm, dt, owner, MPI_MIN, stat, errmsg)
      call expect_refusal(stat, errmsg, 'does not fit in 32 bits')
      call expect(dt == rank .and. owner == rank, 'a location is never cut short')
    end if
    call gpuwire_allreduce_location_host(comm, dt, owner, int(MPI_MAXLOC%MPI_VAL, i4), stat, errmsg)
    call expect_refusal(stat, errmsg, 'pass GPUWIRE_MAX')
    call gpuwire_allreduce_location_host(comm, dt, owner, GPUWIRE_SUM, stat, errmsg)
    call expect_refusal(stat, errmsg, 'GPUWIRE_MIN or GPUWIRE_MAX')
  end subroutine locations

  !> Added in rank order as doubles, the terms would lose their ones.
  subroutine exact_sums()
    real(dp), target, asynchronous :: terms(2), sums(9)
    real(sp) :: padded(0:2, 0:3)

    terms = [1e30_dp * (1 - rank), 1.0_dp]
    padded = 7
    padded(1, 1:2) = real(terms, sp)
    sums = 0
    call gpuwire_sum_exact(comm, gpuwire_view(terms), sums(1))
    call expect(sums(1) == 3, 'an exact sum without a stream blocks')
    call gpuwire_sum_exact(comm, gpuwire_view(terms), sums(2), stream)
    call gpuwire_sum_exact(comm, c_loc(terms), 2_c_size_t, GPUWIRE_FLOAT64, sums(3), c_null_ptr)
    call gpuwire_sum_exact(comm, c_loc(terms), 2_c_size_t, GPUWIRE_FLOAT64, sums(4), stream)
    call gpuwire_sum_exact_host(comm, gpuwire_view(terms), sums(5))
    call gpuwire_sum_exact_host(comm, c_loc(terms), 2_c_size_t, GPUWIRE_FLOAT64, sums(6))
    call gpuwire_sum_exact_host(comm, padded(1:1, 1:2), sums(7))
    call gpuwire_sum_exact_host(comm, spread(1.0_dp, 1, rank), sums(8))  ! empty on rank 0
    associate (row => padded(1, 1:2))
      call gpuwire_sum_exact_host(comm, row, sums(9))
    end associate
    call expect(all(sums == 3), 'every form of exact sum')
  end subroutine exact_sums

  subroutine refusals()
    real(dp), target :: doubles(4, 3), sum
    complex(sp), target :: pairs(3)
    character(2) :: short(3)
    character(3) :: long(2), longs(3)
    type(gpuwire_comm) :: null_comm

    doubles = rank
    call gpuwire_broadcast(comm, gpuwire_view(doubles(1, :)), 0, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'contiguous')
    call gpuwire_broadcast_host(comm, doubles, 3, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'root 3')
    call gpuwire_broadcast_host(comm, doubles, 2_i8**32, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'root is 4294967296')
    call broadcast_assumed_size(doubles)
    call expect_refusal(stat, errmsg, 'assumed-size')
    call gpuwire_allgather_host(comm, doubles(:2, 1), doubles(:, 2:), stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'in has size 2 and there are 3 ranks, so out needs size 6, but it has size 8')
    call gpuwire_allgather(comm, gpuwire_view(sum), gpuwire_view(pairs), stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'differ in type')
    call gpuwire_allgather_host(comm, 'ab', longs, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'have length 2, but those of out 3')
    call gpuwire_alltoall_host(comm, doubles(:, 1), doubles(:, 2), stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'a multiple of the number of ranks, 3')
    call gpuwire_alltoall_host(comm, ['abc', 'def'], long, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'in has size 2 and out has size 2')
    call gpuwire_allgather_host(null_comm, 'ab', short, stat=stat)
    call expect_status(stat, GPUWIRE_ERR_ARGUMENT, 'an allgather on a null communicator')
    call gpuwire_sum_exact(comm, gpuwire_view(pairs), sum, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'real values only')
    call expect(all(doubles == rank), 'a refused collective changes nothing')
  end subroutine refusals

  subroutine broadcast_assumed_size(values)
    real(dp), intent(inout) :: values(*)

    call gpuwire_broadcast_host(comm, values, 0, stat=stat, errmsg=errmsg)
  end subroutine broadcast_assumed_size

  !> Strings of unequal length are the common way for ranks to disagree. This kills the communicator.
  subroutine sum_after_failure()
    real(dp), target :: term, sum
    character(3) :: path

    path = 'abc'
    call gpuwire_broadcast_host(comm, path(:merge(3, 2, rank == 0)), 0, stat=stat)
    call expect_status(stat, GPUWIRE_ERR_MISMATCH, 'a broadcast of strings of unequal length')
    term = 1
    sum = 0
    call gpuwire_sum_exact(comm, gpuwire_view(term), sum, stat=stat)
    call expect(stat /= GPUWIRE_OK .and. sum /= sum, 'a failed sum leaves NaN')
  end subroutine sum_after_failure

end module test_collectives
