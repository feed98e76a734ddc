! gpuwire_sendrecv, on what a legacy code would hand to MPI_Sendrecv. Only the arrays that are viewed are targets.
module test_sendrecv
  use testing
  implicit none
  private
  public :: sendrecv

  type(gpuwire_comm) :: comm

contains

  subroutine sendrecv()
    call gpuwire_create(comm, MPI_COMM_WORLD)
    call sections_and_walls()
    call temporaries()
    call every_type()
    call ranks_that_differ()
    call with_a_group()
    call with_a_group(tag=5)
    call refusals()
    call sizes_that_differ()
    call gpuwire_destroy(comm)
    call late_peer()
  end subroutine sendrecv

  !> Numbers that name their owner and their place.
  function field(owner)
    integer(i4), intent(in) :: owner
    real(dp) :: field(4, 5, 6)
    integer :: i

    field = reshape([(1000 * owner + i, i = 1, size(field))], shape(field))
  end function field

  subroutine sections_and_walls()
    real(dp), dimension(4, 5, 6) :: u, expected, from_previous, from_next
    integer(i4) :: above, below

    above = merge(next, MPI_PROC_NULL, next > rank)
    below = merge(previous, GPUWIRE_NO_PEER, previous < rank)
    u = field(rank)
    from_previous = field(previous)
    from_next = field(next)
    expected = u
    if (previous < rank) expected(1, :, :) = from_previous(3, 5:1:-1, :)
    expected(4, :, :) = from_next(2, :, :)

    call gpuwire_sendrecv(comm, u(3, 5:1:-1, :), above, u(1, :, :), below)
    associate (inner => u(2, :, :), ghost => u(4, :, :))
      call gpuwire_sendrecv(comm, send=inner, to=previous, recv=ghost, from=next)
    end associate
    call gpuwire_sendrecv(comm, u(2, 1:0, :), next, u(1:0, 1, :), previous)
    call expect(all(u == expected), 'two faces arrive, none from a wall, and nothing else changes')
  end subroutine sections_and_walls

  subroutine temporaries()
    type :: cell
      real(dp) :: density, pressure
      complex(dp) :: phase
      integer(i8) :: material
    end type cell
    type(cell) :: cells(6)
    real(dp) :: row(3)
    integer :: i

    cells = [(cell(7, 10 * rank + i, cmplx(rank, i, dp), -1), i = 1, 6)]
    call gpuwire_sendrecv(comm, cells(4:5)%pressure, next, cells(1:2)%pressure, previous)
    call gpuwire_sendrecv(comm, cells(4:5)%phase, next, cells(1:2)%phase, previous)
    call gpuwire_sendrecv(comm, cells(4:5)%pressure, GPUWIRE_NO_PEER, cells(5:6)%density, GPUWIRE_NO_PEER)
    call expect(all(cells%pressure == [10 * previous + [4, 5], 10 * rank + [3, 4, 5, 6]]), 'a component arrives')
    call expect(all(cells(1:2)%phase == cmplx(previous, [4, 5], dp)), 'a complex component arrives')
    call expect(all(cells%density == 7) .and. all(cells%material == -1), 'the other components stay')

    row = 10 * rank + [1, 2, 3]
    call gpuwire_sendrecv(comm, 2 * row, next, row, previous)
    call expect(all(row == 20 * previous + [2, 4, 6]), 'an expression of the receiving array arrives')
    call gpuwire_sendrecv(comm, row([3, 1]), rank, row(1:2), rank)
    call expect(all(row == 20 * previous + [6, 2, 6]), 'a vector subscript arrives, from this rank itself')
  end subroutine temporaries

  subroutine every_type()
    integer(c_int8_t) :: bytes(2)
    integer(c_int16_t) :: shorts(1, 2)
    integer(i4) :: count
    integer(i8) :: deep(2, 1, 1, 1, 1, 1, 2)
    real(sp) :: singles(1, 1, 2)
    complex(sp) :: pairs(1, 1, 1, 2)
    logical :: wet(2, 3)

    bytes = int(rank, c_int8_t)
    shorts = int(rank, c_int16_t)
    deep = rank
    singles = real(rank, sp)
    pairs = cmplx(rank, -rank, sp)
    wet = rank == 0
    call gpuwire_sendrecv(comm, bytes(1:1), next, bytes(2:2), previous)
    call gpuwire_sendrecv(comm, shorts(:, 1:1), next, shorts(:, 2:2), previous)
    call gpuwire_sendrecv(comm, rank, next, count, previous)
    call gpuwire_sendrecv(comm, deep(1:1, :, :, :, :, :, :), next, deep(2:2, :, :, :, :, :, :), previous)
    call gpuwire_sendrecv(comm, singles(:, :, 1:1), next, singles(:, :, 2:2), previous)
    call gpuwire_sendrecv(comm, pairs(:, :, :, 1:1), next, pairs(:, :, :, 2:2), previous)
    call gpuwire_sendrecv(comm, wet(1, :), next, wet(2, :), previous)
    call expect(all(bytes == [rank, previous]) .and. all([shorts] == [rank, previous]), 'small integers arrive')
    call expect(count == previous .and. all([deep] == [rank, previous, rank, previous]), 'ranks 0 and 7 arrive')
    call expect(all([singles] == [rank, previous]) .and. all(aimag([pairs]) == -[rank, previous]), 'singles arrive')
    call expect(all(wet(1, :) .eqv. rank == 0) .and. all(wet(2, :) .eqv. previous == 0), 'logicals arrive')
  end subroutine every_type

  subroutine ranks_that_differ()
    real(dp), target :: u(4, 5, 6), packed(30)
    real(dp) :: theirs(4, 5, 6)

    u = field(rank)
    theirs = field(previous)
    call gpuwire_sendrecv(comm, gpuwire_view(u(2, :, :)), next, gpuwire_view(packed), previous)
    call expect(all(packed == [theirs(2, :, :)]), 'a face arrives in a flat buffer, through views')
  end subroutine ranks_that_differ

  !> Rank 0 has not been ported to gpuwire_sendrecv. The tag also comes through a wrapper's optional dummy.
  subroutine with_a_group(tag)
    integer, intent(in), optional :: tag
    type(gpuwire_group) :: group
    integer(i4), target :: mine, theirs
    integer :: its_tag

    mine = rank
    if (rank == 0) then
      its_tag = 0
      if (present(tag)) its_tag = tag
      call gpuwire_group_create(comm, group)
      call gpuwire_group_send(group, gpuwire_view(mine), next, its_tag)
      call gpuwire_group_recv(group, gpuwire_view(theirs), previous, its_tag)
      call gpuwire_exchange(group)
      call gpuwire_group_destroy(group)
    else
      call gpuwire_sendrecv(comm, mine, int(next, i8), theirs, previous, tag)
    end if
    call expect(theirs == previous, 'gpuwire_sendrecv matches a group')
  end subroutine with_a_group

  subroutine refusals()
    type(gpuwire_comm) :: no_comm
    type(gpuwire_view) :: unset
    real(dp) :: row(4), x, y
    character(300) :: errmsg
    integer(i4) :: stat

    row = 0
    x = 0
    call gpuwire_sendrecv(comm, row(1:2), 4242, row(3:4), previous, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, '4242')
    call gpuwire_sendrecv(comm, row(1:2), next, row(3:4), 2_i8**32 + previous, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'from is 429496729')
    call gpuwire_sendrecv(comm, x, 1.0, y, previous, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'to is not an integer')
    call gpuwire_sendrecv(comm, x, next, y, previous, 'halo', stat, errmsg)
    call expect_refusal(stat, errmsg, 'tag is not an integer')
    call gpuwire_sendrecv(comm, row(1:3), next, row(2:4), previous, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'overlap')
    call gpuwire_sendrecv(comm, unset, next, unset, previous, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'never set')
    call gpuwire_sendrecv(no_comm, x, next, y, previous, stat=stat)
    call expect_status(stat, GPUWIRE_ERR_ARGUMENT, 'a null communicator')
    call gpuwire_barrier(comm)
    call MPI_Barrier(MPI_COMM_WORLD)
  end subroutine refusals

  subroutine sizes_that_differ()
    real(dp) :: outgoing(4), incoming(3)
    integer(i4) :: stat

    outgoing = 0
    call gpuwire_sendrecv(comm, outgoing, next, incoming, previous, stat=stat)
    call expect_status(stat, GPUWIRE_ERR_MISMATCH, 'a send that is longer than its receive')
    call MPI_Barrier(MPI_COMM_WORLD)
  end subroutine sizes_that_differ

  !> What arrives after the call has failed must not reach the array, which may have been a temporary.
  subroutine late_peer()
    real(dp) :: outgoing(100)
    real(dp), volatile :: incoming(100)
    character(1000) :: errmsg
    integer(i4) :: stat

    outgoing = 1
    call gpuwire_create(comm, MPI_COMM_WORLD)
    call MPI_Barrier(MPI_COMM_WORLD)
    if (rank == 0) then
      call gpuwire_set_timeout(comm, 0.2)
      call gpuwire_sendrecv(comm, outgoing, GPUWIRE_NO_PEER, incoming, 1, stat=stat, errmsg=errmsg)
      call expect_status(stat, GPUWIRE_ERR_TIMEOUT, 'a receive from a rank that is late')
      call expect_text(errmsg, 'rank 1')
    end if
    incoming = -1
    call MPI_Barrier(MPI_COMM_WORLD)
    if (rank == 1) call gpuwire_sendrecv(comm, outgoing, 0, incoming, GPUWIRE_NO_PEER, stat=stat)
    call MPI_Barrier(MPI_COMM_WORLD)
    call gpuwire_destroy(comm)
    call expect(all(incoming == -1), 'a failed gpuwire_sendrecv keeps no address')
  end subroutine late_peer

end module test_sendrecv
