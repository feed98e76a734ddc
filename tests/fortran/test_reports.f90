! What a failure leaves behind: a report in the program's own terms, printed once, and NaN in a reduction's result.
module test_reports
  use, intrinsic :: ieee_arithmetic, only: ieee_is_nan
  use posix
  use testing
  implicit none
  private
  public :: reports, stop_on_abort, stop_on_bad_config

contains

  !> For two ranks.
  subroutine reports()
    call names_from_mpi()
    call names_and_steps()
    call announced_delay()
    call failed_reductions()
  end subroutine reports

  !> The ranks are reversed, so that world rank 1 is rank 0.
  subroutine names_from_mpi()
    type(gpuwire_comm) :: comm
    type(MPI_Comm) :: reversed
    character(:), allocatable :: report

    call MPI_Comm_split(MPI_COMM_WORLD, 0_i4, -rank, reversed)
    call MPI_Comm_set_name(reversed, 'comm_phi')
    call gpuwire_create(comm, reversed)
    call fail_by_rank_1(comm, report)
    call expect_text(report, 'comm_phi')
    call expect_text(report, 'world rank 1')

    call gpuwire_create(comm, reversed, gpuwire_config(world_rank_plus_one=701_i8 + rank))
    call fail_by_rank_1(comm, report)
    call expect_text(report, 'world rank 701')
    call MPI_Comm_free(reversed)

    call gpuwire_create(comm, MPI_COMM_WORLD)
    call fail_by_rank_1(comm, report)
    call expect(index(report, 'MPI_COMM_WORLD') == 0, 'the default name is left out of: ' // report)
  end subroutine names_from_mpi

  subroutine fail_by_rank_1(comm, report)
    type(gpuwire_comm), intent(inout) :: comm
    character(:), allocatable, intent(out) :: report
    integer(i4) :: stat

    call MPI_Barrier(MPI_COMM_WORLD)
    if (rank == 1) call gpuwire_abort(comm, 'on purpose')
    call gpuwire_barrier(comm, stat)
    call gpuwire_report(comm, report)
    call MPI_Barrier(MPI_COMM_WORLD)
    call gpuwire_destroy(comm)
  end subroutine fail_by_rank_1

  subroutine names_and_steps()
    character(20), parameter :: padded = 'density'
    type(gpuwire_comm) :: comm
    type(gpuwire_group) :: group
    real(dp), target :: ghost
    character(2000) :: errmsg
    integer(i4) :: stat
    logical :: reported

    call gpuwire_create(comm, MPI_COMM_WORLD)
    call gpuwire_set_name(comm, 'ocean')
    call gpuwire_set_step(comm, 1_i8)
    call gpuwire_set_step(comm, 4711_i4)
    if (rank == 1) call gpuwire_expect_delay(comm, 0.1, 'writing a checkpoint')
    call MPI_Barrier(MPI_COMM_WORLD)
    if (rank == 0) then
      call gpuwire_group_create(comm, group)
      call gpuwire_group_set_name(group, padded)
      call gpuwire_group_recv(group, gpuwire_view(ghost), 1)
      call gpuwire_set_timeout(comm, 0.3)
      call gpuwire_exchange(group, stat=stat, errmsg=errmsg)
      call expect_status(stat, GPUWIRE_ERR_TIMEOUT, 'an exchange with a rank that overruns its delay')
      call expect_text(errmsg, 'ocean')
      call expect_text(errmsg, 'density')
      call expect_text(errmsg, 'step 4711')
      call expect_text(errmsg, 'writing a checkpoint')
      call expect(index(errmsg, 'density  ') == 0, 'a name loses its trailing blanks')
      call gpuwire_await_report(reported)
      call expect(reported, 'the library reports a timeout')
      call gpuwire_group_destroy(group)
    end if
    call gpuwire_refuse('local', stat)
    call gpuwire_await_report(reported)
    call expect(.not. reported, 'the library does not report a refusal')
    call MPI_Barrier(MPI_COMM_WORLD)
    call gpuwire_destroy(comm)
  end subroutine names_and_steps

  subroutine announced_delay()
    type(gpuwire_comm) :: comm
    character(200) :: errmsg
    integer(i4) :: stat

    call gpuwire_create(comm, MPI_COMM_WORLD)
    call gpuwire_expect_delay(comm, -7_i8, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, '-7')
    if (rank == 1) call gpuwire_expect_delay(comm, 60)
    call MPI_Barrier(MPI_COMM_WORLD)
    if (rank == 0) call gpuwire_set_timeout(comm, 0.2)
    if (rank == 1) call sleep_ms(700)
    call gpuwire_barrier(comm, stat)
    call expect_status(stat, GPUWIRE_OK, 'a barrier with a rank that has said that it is slow')
    call MPI_Barrier(MPI_COMM_WORLD)
    call gpuwire_expect_delay(comm, 0.0_dp)
    call gpuwire_destroy(comm)
  end subroutine announced_delay

  !> The first meets a mismatch, and the others a dead communicator.
  subroutine failed_reductions()
    type(gpuwire_comm) :: comm
    real(dp), target :: table(4, 3)
    real(sp) :: dt
    complex(dp) :: amplitude
    integer(i4) :: stat(5)

    call gpuwire_create(comm, MPI_COMM_WORLD)
    call MPI_Barrier(MPI_COMM_WORLD)
    table = 1
    dt = 1
    amplitude = 1
    call gpuwire_allreduce(comm, gpuwire_view(table(4, 1)), merge(GPUWIRE_MIN, GPUWIRE_MAX, rank == 0), stat=stat(1))
    call gpuwire_allreduce_host(comm, dt, GPUWIRE_MIN, stat(2))
    call gpuwire_allreduce_host(comm, amplitude, GPUWIRE_SUM, stat(3))
    call gpuwire_allreduce_host(comm, table(1, :), GPUWIRE_SUM, stat(4))
    call gpuwire_allreduce_host(comm, table(2, :), table(3, :), GPUWIRE_SUM, stat(5))
    call expect(all(stat == GPUWIRE_ERR_MISMATCH), 'every reduction fails')
    call expect(logical(ieee_is_nan(table(4, 1))), 'a failed gpuwire_allreduce that blocks leaves NaN')
    call expect(logical(ieee_is_nan(dt) .and. ieee_is_nan(aimag(amplitude))), 'failed scalars are left NaN')
    call expect(logical(all(ieee_is_nan(table(1:3:2, :)))), 'NaN is copied back from a temporary')
    call expect(all(table(2, :) == 1) .and. all(table(4, 2:) == 1), 'a failed reduction changes only its result')
    call MPI_Barrier(MPI_COMM_WORLD)
    call gpuwire_destroy(comm)
  end subroutine failed_reductions

  !> Every rank fails without stat. What one has written before must still get out, though it may be in a buffer.
  subroutine stop_on_abort()
    type(gpuwire_comm) :: comm

    call gpuwire_create(comm, MPI_COMM_WORLD)
    call MPI_Finalize()
    if (rank == 2) then
      print '(a)', 'last words'
      call gpuwire_abort(comm, 'negative pressure')
    end if
    call gpuwire_barrier(comm)
  end subroutine stop_on_abort

  subroutine stop_on_bad_config()
    type(gpuwire_comm) :: comm

    call gpuwire_create(comm, MPI_COMM_WORLD, gpuwire_config(transport=merge(4242_i4, 0_i4, rank == 2)))
  end subroutine stop_on_bad_config

end module test_reports
