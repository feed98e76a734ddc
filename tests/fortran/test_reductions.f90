! Reductions of each type and in each form, and the views that they refuse.
module test_reductions
  use testing
  implicit none
  private
  public :: reductions, stop_on_operation_as_stat

  type(gpuwire_comm) :: comm
  integer(i4) :: mine, total

contains

  subroutine reductions()
    mine = rank + 1_i4
    total = ranks * (ranks + 1_i4) / 2_i4
    call gpuwire_create(comm, MPI_COMM_WORLD)
    call plain_values()
    call plain_in_and_out()
    call associate_names()
    call views_and_addresses()
    call refusals()
    call gpuwire_barrier(comm)
    call gpuwire_destroy(comm)
  end subroutine reductions

  subroutine plain_values()
    integer(i4) :: counts(2), nothing(0)
    integer(i8) :: large
    real(sp) :: cube(2, 3, 4)
    real(dp) :: dt, table(3, 4)
    complex(sp) :: phases(3)
    complex(dp) :: amplitude

    counts = [mine, -mine]
    call gpuwire_allreduce_host(comm, counts, GPUWIRE_MAX)
    call expect(all(counts == [ranks, -1_i4]), 'the maximum of int32')
    large = -2_i8**40 * mine
    call gpuwire_allreduce_host(comm, large, GPUWIRE_MIN)
    call expect(large == -2_i8**40 * ranks, 'the minimum of int64')
    cube = 0.5_sp * mine
    call gpuwire_allreduce_host(comm, cube, GPUWIRE_SUM)
    call expect(all(cube == 0.5_sp * total), 'the sum of real32')
    dt = 1.0_dp / mine
    call gpuwire_allreduce_host(comm, dt, GPUWIRE_MIN)
    call expect(dt == 1.0_dp / ranks, 'the minimum of real64')
    phases = cmplx(mine, -2 * mine, sp)
    call gpuwire_allreduce_host(comm, phases, GPUWIRE_SUM)
    call expect(all(phases == cmplx(total, -2 * total, sp)), 'the sum of complex32')
    amplitude = cmplx(mine, 3 * mine, dp)
    call gpuwire_allreduce_host(comm, amplitude, GPUWIRE_SUM)
    call expect(amplitude == cmplx(total, 3 * total, dp), 'the sum of complex64')
    call gpuwire_allreduce_host(comm, nothing, GPUWIRE_SUM)

    table = mine
    call gpuwire_allreduce_host(comm, table(2, :), GPUWIRE_SUM)
    call expect(all(table(2, :) == total) .and. all(table(1:3:2, :) == mine), 'the sum of a strided section')
    call sum_through_assumed_shape(table(1, 4:1:-1))
    call expect(all(table(1:2, :) == total) .and. all(table(3, :) == mine), 'the sum of a strided dummy')
  end subroutine plain_values

  subroutine sum_through_assumed_shape(row)
    real(dp), intent(inout) :: row(:)

    call gpuwire_allreduce_host(comm, row, GPUWIRE_SUM)
  end subroutine sum_through_assumed_shape

  subroutine plain_in_and_out()
    type :: cell
      real(dp) :: density, pressure
    end type cell
    type(cell) :: cells(3)
    integer(i4) :: counts(2, 3), deep(1, 1, 1, 1, 1, 1, 2), count, stat
    integer(i8) :: large
    real(sp) :: singles(2)
    real(dp) :: table(2, 3)
    complex(sp) :: phase
    complex(dp) :: amplitudes(2)

    counts = mine
    call gpuwire_allreduce_host(comm, counts(1, :), counts(2, :), GPUWIRE_SUM)
    call expect(all(counts(1, :) == mine) .and. all(counts(2, :) == total), 'one row of int32 into another')
    call gpuwire_allreduce_host(comm, [mine, -mine], deep, GPUWIRE_MAX)
    call expect(all([deep] == [ranks, -1_i4]), 'int32 into an array of another rank')
    call gpuwire_allreduce_host(comm, mine, count, GPUWIRE_SUM, stat=stat)
    call expect(stat == GPUWIRE_OK .and. count == total, 'one int32 into another, with stat')
    count = mine
    call gpuwire_allreduce_host(comm, count, GPUWIRE_SUM, stat)
    call expect(stat == GPUWIRE_OK .and. count == total, 'one int32 in place, with stat by position')

    call gpuwire_allreduce_host(comm, 2_i8**40 * mine, large, GPUWIRE_SUM)
    call gpuwire_allreduce_host(comm, [0.5_sp, -0.5_sp] * mine, singles, GPUWIRE_MIN)
    call gpuwire_allreduce_host(comm, cmplx(mine, 1, sp), phase, GPUWIRE_SUM)
    call gpuwire_allreduce_host(comm, in=cmplx([1, 2], mine, dp), out=amplitudes, op=GPUWIRE_SUM)
    call expect(large == 2_i8**40 * total .and. all(singles == [0.5_sp, -0.5_sp * ranks]), 'expressions as in')
    call expect(phase == cmplx(total, ranks, sp) .and. all(aimag(amplitudes) == total), 'complex in and out')

    table = mine
    cells = cell(7, 0)
    call gpuwire_allreduce_host(comm, table(2, :), cells%pressure, GPUWIRE_SUM)
    call expect(all(cells%pressure == total) .and. all(cells%density == 7), 'a row into a component')
    call expect(all(table == mine), 'a plain in is left as it was')
    call gpuwire_allreduce_host(comm, table, table, GPUWIRE_SUM)
    call expect(all(table == total), 'one array as in and out')
  end subroutine plain_in_and_out

  !> gfortran takes these names for contiguous. A row is reduced or refused, but never taken for a column.
  subroutine associate_names()
    real(dp) :: u(3, 3), sums(3), expected(3, 3)
    integer(i4) :: counts(2, 2), stat
    character(300) :: errmsg

    u = mine
    expected = u
    associate (row => u(1, :), other_row => u(2, :), column => u(:, 3))
      call gpuwire_allreduce_host(comm, row, GPUWIRE_SUM, stat, errmsg)
      if (is_done(stat, errmsg)) expected(1, :) = total
      sums = mine
      call gpuwire_allreduce_host(comm, sums, other_row, MPI_MAX, stat, errmsg)
      if (is_done(stat, errmsg)) expected(2, :) = ranks
      call expect(all(u == expected), 'a reduction into an associate name changes that row or nothing')
      row = mine * [1, 2, 3]
      call gpuwire_allreduce_host(comm, row, sums, GPUWIRE_SUM, stat, errmsg)
      if (is_done(stat, errmsg)) call expect(all(sums == total * [1, 2, 3]), 'a reduction from an associate name')
      column = mine
      call gpuwire_allreduce_host(comm, column, GPUWIRE_SUM)
      call expect(all(u(:, 3) == total), 'an associate name without gaps')
    end associate

    counts = 0
    associate (row => counts(1, :))
      call gpuwire_allreduce_host(comm, [mine, mine], row, GPUWIRE_SUM, stat, errmsg)
    end associate
    if (is_done(stat, errmsg)) call expect(all(counts(1, :) == total), 'an associate name of int32 as out')
    call expect(all(counts(2, :) == 0), 'the other row of int32 stays')
  end subroutine associate_names

  logical function is_done(stat, errmsg)
    integer(i4), intent(in) :: stat
    character(*), intent(in) :: errmsg

    is_done = stat == GPUWIRE_OK
    if (.not. is_done) call expect_refusal(stat, errmsg, 'ASSOCIATE')
  end function is_done

  subroutine views_and_addresses()
    real(dp), parameter :: weights(3) = [1, 2, 3]
    real(dp), target, asynchronous :: local(3), sums(3, 10)
    integer(i8), target :: bits

    local = mine * weights
    sums = spread(local, 2, 10)
    call gpuwire_allreduce(comm, gpuwire_view(sums(:, 1)), GPUWIRE_SUM)
    call expect(all(sums(:, 1) == total * weights), 'a reduction without a stream blocks')
    call expect(all(sums(:, 2) == local), 'a reduction stays within its section')
    call gpuwire_allreduce(comm, gpuwire_view(sums(:, 2)), GPUWIRE_SUM, c_null_ptr)
    call gpuwire_allreduce(comm, gpuwire_view(sums(:, 3)), GPUWIRE_SUM, 0_c_intptr_t)
    call gpuwire_allreduce(comm, gpuwire_view(local), gpuwire_view(sums(:, 4)), GPUWIRE_SUM, c_null_ptr)
    call gpuwire_allreduce(comm, gpuwire_view(local), gpuwire_view(sums(:, 5:5)), GPUWIRE_SUM, 0_c_intptr_t)
    call gpuwire_allreduce(comm, c_loc(local), c_loc(sums(1, 6)), 3_c_size_t, GPUWIRE_FLOAT64, GPUWIRE_SUM, &
      0_c_intptr_t)
    call gpuwire_wait_stream(comm)
    call gpuwire_allreduce(comm, c_loc(local), c_loc(sums(1, 7)), 3_c_size_t, GPUWIRE_FLOAT64, GPUWIRE_SUM)
    call gpuwire_allreduce_host(comm, gpuwire_view(sums(:, 8)), GPUWIRE_SUM)
    call gpuwire_allreduce_host(comm, gpuwire_view(local), gpuwire_view(sums(:, 9)), GPUWIRE_SUM)
    call gpuwire_allreduce_host(comm, c_loc(local), c_loc(sums(1, 10)), 3_c_size_t, GPUWIRE_FLOAT64, GPUWIRE_SUM)
    call expect(all(sums == spread(total * weights, 2, 10)), 'every form gives the sum')
    call expect(all(local == mine * weights), 'in is left as it was')

    bits = merge(-1, 1, rank == 0)
    call gpuwire_allreduce_host(comm, c_loc(bits), c_loc(bits), 1_c_size_t, GPUWIRE_UINT64, GPUWIRE_MAX)
    call expect(bits == -1, 'the maximum of uint64')
  end subroutine views_and_addresses

  subroutine refusals()
    real(dp), target :: doubles(4, 4)
    real(sp), target :: singles(4)
    complex(sp), target :: pairs(4)
    integer(c_int16_t), target :: shorts(4)
    type(gpuwire_view) :: unset
    character(200) :: errmsg
    integer(i4) :: stat

    call gpuwire_allreduce(comm, gpuwire_view(doubles(1, :)), GPUWIRE_SUM, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'contiguous')
    call gpuwire_allreduce_host(comm, gpuwire_view(doubles(:, 1)), gpuwire_view(doubles(4:1:-1, 2)), GPUWIRE_SUM, &
      stat, errmsg)
    call expect_refusal(stat, errmsg, 'contiguous')
    call gpuwire_allreduce_host(comm, gpuwire_view(doubles(:, 1)), gpuwire_view(doubles(:3, 2)), GPUWIRE_SUM, &
      stat, errmsg)
    call expect_refusal(stat, errmsg, 'in has size 4, but out has size 3')
    call gpuwire_allreduce_host(comm, gpuwire_view(doubles(:, 1)), gpuwire_view(pairs), GPUWIRE_SUM, stat, errmsg)
    call expect_refusal(stat, errmsg, 'differ in type')
    call gpuwire_allreduce_host(comm, gpuwire_view(pairs), gpuwire_view(singles), GPUWIRE_SUM, stat, errmsg)
    call expect_refusal(stat, errmsg, 'differ in type')
    call gpuwire_allreduce_host(comm, gpuwire_view(shorts), GPUWIRE_SUM, stat, errmsg)
    call expect_refusal(stat, errmsg, '16 bits')
    call gpuwire_allreduce_host(comm, pairs, GPUWIRE_MAX, stat, errmsg)
    call expect_refusal(stat, errmsg, 'complex')
    call gpuwire_allreduce_host(comm, unset, GPUWIRE_SUM, stat, errmsg)
    call expect_refusal(stat, errmsg, 'never set')
    call gpuwire_allreduce_host(comm, singles, 99_i4, stat, errmsg)
    call expect_refusal(stat, errmsg, '99')
    call gpuwire_allreduce_host(comm, doubles(:, 1), doubles(:2, 2), GPUWIRE_SUM, stat, errmsg)
    call expect_refusal(stat, errmsg, 'in has size 4, but out has size 2')
    call refuse_assumed_size(doubles)
  end subroutine refusals

  subroutine refuse_assumed_size(values)
    real(dp), intent(inout) :: values(4, *)
    character(200) :: errmsg
    integer(i4) :: stat

    call gpuwire_allreduce_host(comm, values, GPUWIRE_SUM, stat, errmsg)
    call expect_refusal(stat, errmsg, 'assumed-size')
  end subroutine refuse_assumed_size

  !> Meant as (comm, in, out, op). What out holds would pass for an operation.
  subroutine stop_on_operation_as_stat()
    integer(i4) :: count, sum, op

    call gpuwire_create(comm, MPI_COMM_WORLD)
    call MPI_Finalize()
    count = 1
    sum = 2
    op = GPUWIRE_SUM
    call gpuwire_allreduce_host(comm, count, sum, op)
  end subroutine stop_on_operation_as_stat

end module test_reductions
