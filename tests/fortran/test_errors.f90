! How failures reach a Fortran caller: through stat and errmsg, or as the end of the program. For two ranks.
module test_errors
  use testing
  implicit none
  private
  public :: errors, stop_on_mismatch, stop_on_refusal

  real(dp), target, asynchronous :: outgoing(64), incoming(64)

contains

  subroutine errors()
    call bad_arguments()
    call abort_reaches_the_peer()
    call peer_never_posts()
  end subroutine errors

  subroutine bad_arguments()
    type(gpuwire_comm) :: comm, no_comm
    type(gpuwire_group) :: group, no_group
    type(gpuwire_view) :: unset
    character(:), allocatable :: whole
    character(300) :: errmsg
    character(10) :: short
    integer(i4) :: stat

    stat = -1
    errmsg = 'untouched'
    call gpuwire_create(comm, MPI_COMM_WORLD, stat=stat, errmsg=errmsg)
    call expect(stat == GPUWIRE_OK .and. errmsg == 'untouched', 'success sets stat and leaves errmsg')
    call gpuwire_group_create(comm, group)

    errmsg = repeat('#', len(errmsg))
    call gpuwire_group_send(group, gpuwire_view(outgoing), 4242_i4, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, '4242')
    call gpuwire_last_error(whole)
    call expect(errmsg == whole, 'errmsg is the last error, padded with blanks')
    call gpuwire_group_send(group, gpuwire_view(outgoing), 4242_i4, stat=stat, errmsg=short)
    call expect(short == whole(:len(short)), 'a short errmsg gets the start of the text')

    call gpuwire_group_recv(group, unset, next, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'never set')
    call gpuwire_last_error(whole)
    call expect(errmsg == whole, 'a refusal by the module becomes the last error too')
    call gpuwire_refuse('no such field  ', stat, errmsg)
    call expect_refusal(stat, errmsg, 'no such field')
    call gpuwire_group_send_strided(group, c_loc(outgoing), 8_c_size_t, [2_i8, 2_i8], [8_i8], next, 0_i4, stat, errmsg)
    call expect_refusal(stat, errmsg, 'extents has size 2, but strides has size 1')
    call gpuwire_group_recv_strided(group, c_loc(incoming), 8_c_size_t, spread(1_i8, 1, 8), spread(8_i8, 1, 8), next, &
      stat=stat)
    call expect_status(stat, GPUWIRE_ERR_ARGUMENT, 'eight dimensions')
    call gpuwire_group_send(group, c_loc(outgoing), -8_c_size_t, next, stat=stat)
    call expect_status(stat, GPUWIRE_ERR_ARGUMENT, 'a negative size')
    call gpuwire_set_timeout(comm, -1.0_dp, stat, errmsg)
    call expect_refusal(stat, errmsg, 'timeout')
    call gpuwire_barrier(no_comm, stat)
    call expect_status(stat, GPUWIRE_ERR_ARGUMENT, 'a null communicator')
    call gpuwire_exchange(no_group, stat=stat)
    call expect_status(stat, GPUWIRE_ERR_ARGUMENT, 'a null group')

    call gpuwire_check(comm)
    call gpuwire_barrier(comm)
    call gpuwire_destroy(comm)
    call gpuwire_exchange(group, stat=stat)
    call expect_status(stat, GPUWIRE_ERR_ARGUMENT, 'a group that has outlived its communicator')
    call gpuwire_group_destroy(group)
  end subroutine bad_arguments

  subroutine abort_reaches_the_peer()
    character(*), parameter :: reason = 'the pressure in cell (3, 4) is 100% negative'
    character(200) :: padded
    type(gpuwire_comm) :: comm
    type(gpuwire_group) :: group
    character(:), allocatable :: report, last_error
    character(2000) :: errmsg
    integer(i4) :: stat, culprit
    logical :: done

    call create_ring(comm, group, 64)
    if (rank == 1) then
      padded = reason
      call gpuwire_abort(comm, padded)
      call gpuwire_check(comm, stat, errmsg)
      call expect_status(stat, GPUWIRE_ERR_ABORTED, 'check after abort')
    else
      call gpuwire_exchange(group, stat=stat, errmsg=errmsg)
      call expect_status(stat, GPUWIRE_ERR_PEER, 'an exchange with a rank that aborts')
    end if
    call expect_text(errmsg, reason)
    call gpuwire_culprit(comm, culprit)
    call expect(culprit == 1, 'the culprit is the rank that aborted')
    call gpuwire_report(comm, report)
    call expect_text(report, reason)
    call expect(index(report, reason // '  ') == 0, 'the reason loses its trailing blanks')
    call gpuwire_last_error(last_error)
    call expect(index(report // last_error, c_null_char) == 0, 'texts hold no terminator')
    call gpuwire_test(group, done, stat)
    call expect(stat /= GPUWIRE_OK .and. .not. done, 'nothing is done on a dead communicator')
    call gpuwire_drain(comm, 60.0_dp)
    call destroy_ring(comm, group)
  end subroutine abort_reaches_the_peer

  subroutine peer_never_posts()
    type(gpuwire_comm) :: comm
    type(gpuwire_group) :: group
    character(:), allocatable :: report, last_error
    integer(i4) :: stat, culprit

    call create_ring(comm, group, 64)
    if (rank == 0) then
      call gpuwire_set_timeout(comm, 0.5_dp)
      call gpuwire_exchange(group, stat=stat)
      call expect_status(stat, GPUWIRE_ERR_TIMEOUT, 'an exchange with a rank that never posts')
      call gpuwire_last_culprit(culprit)
      call expect(culprit == 1, 'the culprit is the rank that never posted')
      call gpuwire_report(comm, report)
      call gpuwire_last_error(last_error)
      call expect(len(report) > 128, 'the report is long enough to need a second buffer: ' // report)
      call expect_text(report, last_error(len(last_error) - 20:))
    end if
    call destroy_ring(comm, group)
  end subroutine peer_never_posts

  !> The stop_on cases finalize MPI early, so that mpiexec lets each rank end in its own way.
  subroutine stop_on_mismatch()
    type(gpuwire_comm) :: comm
    type(gpuwire_group) :: group

    call create_ring(comm, group, merge(64, 33, rank == 0))
    call MPI_Finalize()
    call gpuwire_exchange(group)
    ! A sender may learn of a mismatch only at its next call.
    call gpuwire_barrier(comm)
  end subroutine stop_on_mismatch

  subroutine stop_on_refusal()
    type(gpuwire_comm) :: comm
    character(100) :: errmsg

    call MPI_Finalize()
    call gpuwire_create(comm, MPI_COMM_WORLD, errmsg=errmsg)
  end subroutine stop_on_refusal

  subroutine create_ring(comm, group, received)
    type(gpuwire_comm), intent(out) :: comm
    type(gpuwire_group), intent(out) :: group
    integer, intent(in) :: received

    call gpuwire_create(comm, MPI_COMM_WORLD)
    call gpuwire_group_create(comm, group)
    call gpuwire_group_send(group, gpuwire_view(outgoing), next)
    call gpuwire_group_recv(group, gpuwire_view(incoming(:received)), previous)
    call MPI_Barrier(MPI_COMM_WORLD)
  end subroutine create_ring

  subroutine destroy_ring(comm, group)
    type(gpuwire_comm), intent(inout) :: comm
    type(gpuwire_group), intent(inout) :: group

    call MPI_Barrier(MPI_COMM_WORLD)
    call gpuwire_group_destroy(group)
    call gpuwire_destroy(comm)
  end subroutine destroy_ring

end module test_errors
