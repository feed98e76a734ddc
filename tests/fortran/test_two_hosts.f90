! The module's own MPI callbacks carry the data. For two ranks that are a host each. It ends with MPI finalized.
module test_two_hosts
  use testing
  implicit none
  private
  public :: two_hosts

  integer, parameter :: large = 2**20
  real(dp), target, asynchronous :: outgoing(large), incoming(large), grid(7, 100)

contains

  subroutine two_hosts()
    call exchanges()
    call mismatch()
    call abandoned_exchange()
    call destroy_after_finalize()
  end subroutine two_hosts

  subroutine connect(comm, group)
    type(gpuwire_comm), intent(out) :: comm
    type(gpuwire_group), intent(out) :: group
    integer(i4) :: transport
    integer :: at

    call gpuwire_create(comm, MPI_COMM_WORLD, gpuwire_config(timeout_s=30.0_dp))
    call gpuwire_transport(comm, transport)
    call expect(transport == GPUWIRE_TRANSPORT_MPI, 'two hosts get the mpi transport')
    call gpuwire_group_create(comm, group)
    do at = 1, large
      outgoing(at) = value_of(rank, at)
    end do
    incoming = -1
    grid = -1
  end subroutine connect

  subroutine disconnect(comm, group)
    type(gpuwire_comm), intent(inout) :: comm
    type(gpuwire_group), intent(inout) :: group

    call gpuwire_group_destroy(group)
    call gpuwire_destroy(comm)
  end subroutine disconnect

  !> MPI gives a send's buffer back only while the peer discards what comes, so no rank may leave early.
  subroutine drain_together(comm)
    type(gpuwire_comm), intent(in) :: comm
    integer(i4) :: stat, worst
    integer :: attempt

    do attempt = 1, 2000
      call gpuwire_drain(comm, 0.01_dp, stat=stat)
      call MPI_Allreduce(stat, worst, 1_i4, MPI_INTEGER4, MPI_MAX, MPI_COMM_WORLD)
      if (worst == GPUWIRE_OK) exit
    end do
    call expect_status(worst, GPUWIRE_OK, 'drain')
  end subroutine drain_together

  real(dp) function value_of(sender, at)
    integer(i4), intent(in) :: sender
    integer, intent(in) :: at

    value_of = 1e7_dp * sender + at
  end function value_of

  subroutine add_messages(group)
    type(gpuwire_group), intent(in) :: group

    call gpuwire_group_send(group, gpuwire_view(outgoing), next, 1_i4)
    call gpuwire_group_recv(group, gpuwire_view(incoming), previous, 1_i4)
    call gpuwire_group_send(group, gpuwire_view(outgoing(3:300:3)), next, 2_i4)
    call gpuwire_group_recv(group, gpuwire_view(grid(1, :)), previous, 2_i4)
  end subroutine add_messages

  subroutine expect_messages()
    integer :: at

    do at = 1, large
      if (incoming(at) /= value_of(previous, at)) call expect(.false., 'the large message arrives')
    end do
    call expect(all(grid(1, :) == incoming(3:300:3)), 'the section arrives')
    call expect(all(grid(2:, :) == -1), 'what lies between its elements is untouched')
  end subroutine expect_messages

  subroutine exchanges()
    type(gpuwire_comm) :: comm
    type(gpuwire_group) :: group
    integer(i4) :: round, total

    call connect(comm, group)
    call add_messages(group)
    call gpuwire_exchange(group)
    call expect_messages()
    call gpuwire_allreduce_host(comm, outgoing, GPUWIRE_MAX)
    call expect(outgoing(1) == value_of(1_i4, 1) .and. outgoing(large) == value_of(1_i4, large), 'a large reduction')
    ! Enough of them for some sends to be synchronous.
    do round = 1, 200
      total = round + rank
      call gpuwire_allreduce_host(comm, total, GPUWIRE_SUM)
      call expect(total == 2 * round + 1, 'a small reduction')
    end do
    call disconnect(comm, group)
  end subroutine exchanges

  subroutine mismatch()
    type(gpuwire_comm) :: comm
    type(gpuwire_group) :: group
    integer(i4) :: stat

    call connect(comm, group)
    call gpuwire_group_send(group, gpuwire_view(outgoing), next)
    call gpuwire_group_recv(group, gpuwire_view(incoming(:large - rank)), previous)
    call gpuwire_exchange(group, stat=stat)
    if (stat == GPUWIRE_OK) call gpuwire_barrier(comm, stat)
    call expect_status(stat, GPUWIRE_ERR_MISMATCH, 'a receive that is too short')
    call drain_together(comm)
    call disconnect(comm, group)
  end subroutine mismatch

  !> Drain succeeds only if rank 0's receives are cancelled, and rank 1 discards its sends.
  subroutine abandoned_exchange()
    type(gpuwire_comm) :: comm
    type(gpuwire_group) :: group
    integer(i4) :: stat

    call connect(comm, group)
    call add_messages(group)
    if (rank == 0) call gpuwire_start(group)
    call MPI_Barrier(MPI_COMM_WORLD)
    if (rank == 0) then
      call gpuwire_wait(group, stat)
      call expect_status(stat, GPUWIRE_ERR_PEER, 'a wait for a rank that aborts')
    else
      call gpuwire_abort(comm, 'negative pressure')
    end if
    call drain_together(comm)
    call disconnect(comm, group)
  end subroutine abandoned_exchange

  subroutine destroy_after_finalize()
    type(gpuwire_comm) :: comm
    type(gpuwire_group) :: group
    character(300) :: errmsg
    integer(i4) :: stat

    call connect(comm, group)
    call add_messages(group)
    call gpuwire_start(group)
    call MPI_Finalize()
    call gpuwire_wait(group)
    call expect_messages()
    call gpuwire_exchange(group, stat=stat, errmsg=errmsg)
    call expect_status(stat, GPUWIRE_ERR_UNSUPPORTED, 'an exchange after MPI_Finalize')
    call expect_text(errmsg, 'MPI_Finalize')
    call disconnect(comm, group)
  end subroutine destroy_after_finalize

end module test_two_hosts
