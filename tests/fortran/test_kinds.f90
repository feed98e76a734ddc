! Ranks, tags and times in the kinds that a caller has at hand, with or without -fdefault-integer-8.
module test_kinds
  use testing
  implicit none
  private
  public :: kinds

  type(gpuwire_comm) :: comm
  type(gpuwire_group) :: group

contains

  subroutine kinds()
    call gpuwire_create(comm, MPI_COMM_WORLD)
    call gpuwire_group_create(comm, group)
    call queries()
    call messages()
    call too_wide()
    call times()
    call gpuwire_group_destroy(group)
    call gpuwire_destroy(comm)
  end subroutine kinds

  subroutine queries()
    integer :: me, count
    integer(i8) :: wide(4)

    call gpuwire_rank(comm, me)
    call gpuwire_size(comm, count)
    call gpuwire_warm_up(comm, [modulo(me + 1, count), modulo(me - 1, count)])
    call gpuwire_rank(comm, wide(1))
    call gpuwire_size(comm, wide(2))
    call gpuwire_culprit(comm, wide(3))
    call gpuwire_last_culprit(wide(4))
    call expect(me == rank .and. count == ranks .and. all(wide == [rank, ranks, -1_i4, -1_i4]), 'the queries')
    call ask(gpuwire_size)
  end subroutine queries

  subroutine ask(query)
    interface
      subroutine query(comm, answer)
        import :: gpuwire_comm, i4
        type(gpuwire_comm), intent(in) :: comm
        integer(i4), intent(out) :: answer
      end subroutine query
    end interface
    integer(i4) :: answer

    call query(comm, answer)
    call expect(answer == ranks, 'a generic name can still be an actual argument')
  end subroutine ask

  !> The receives are added in reverse, so only their tags can pair them.
  subroutine messages()
    integer(c_size_t), parameter :: bytes = 8
    integer(i8), parameter :: one(1) = 1, stride(1) = 8
    integer(i8), target :: outgoing(10), incoming(10)
    integer(i8) :: to, from
    integer :: i

    to = next
    from = previous
    outgoing = [(100 * rank + i, i = 1, 10)]
    call gpuwire_group_send(group, gpuwire_view(outgoing(1)), to, 1_i4)
    call gpuwire_group_send(group, gpuwire_view(outgoing(2)), next, 2_i8)
    call gpuwire_group_send(group, gpuwire_view(outgoing(3)), to, 3_i8)
    call gpuwire_group_send(group, c_loc(outgoing(4)), bytes, to, 4_i4)
    call gpuwire_group_send(group, c_loc(outgoing(5)), bytes, next, 5_i8)
    call gpuwire_group_send(group, c_loc(outgoing(6)), bytes, to, 6_i8)
    call gpuwire_group_send_strided(group, c_loc(outgoing(7)), bytes, one, stride, to, 7_i4)
    call gpuwire_group_send_strided(group, c_loc(outgoing(8)), bytes, one, stride, next, 8_i8)
    call gpuwire_group_send_strided(group, c_loc(outgoing(9)), bytes, one, stride, to, 9_i8)
    call gpuwire_group_send(group, gpuwire_view(outgoing(10)), to)
    call gpuwire_group_recv(group, gpuwire_view(incoming(10)), peer=int(from), tag=0)
    call gpuwire_group_recv_strided(group, c_loc(incoming(9)), bytes, one, stride, from, 9_i4)
    call gpuwire_group_recv_strided(group, c_loc(incoming(8)), bytes, one, stride, from, 8_i8)
    call gpuwire_group_recv_strided(group, c_loc(incoming(7)), bytes, one, stride, previous, 7_i8)
    call gpuwire_group_recv(group, c_loc(incoming(6)), bytes, from, 6_i4)
    call gpuwire_group_recv(group, c_loc(incoming(5)), bytes, from, 5_i8)
    call gpuwire_group_recv(group, c_loc(incoming(4)), bytes, previous, 4_i8)
    call gpuwire_group_recv(group, gpuwire_view(incoming(3)), from, 3_i4)
    call gpuwire_group_recv(group, gpuwire_view(incoming(2)), from, 2_i8)
    call gpuwire_group_recv(group, gpuwire_view(incoming(1)), previous, 1_i8)
    call gpuwire_exchange(group)
    call expect(all(incoming == outgoing + 100 * (previous - rank)), 'peers and tags of every mix of kinds')
    call gpuwire_group_clear(group)
  end subroutine messages

  !> Cut to 32 bits, each of these would be a valid rank or tag.
  subroutine too_wide()
    real(dp), target :: x
    character(200) :: errmsg
    integer(i4) :: stat

    call gpuwire_group_send(group, gpuwire_view(x), 2_i8**32, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'peer is 4294967296')
    call gpuwire_group_recv(group, gpuwire_view(x), next, -2_i8**32, stat, errmsg)
    call expect_refusal(stat, errmsg, 'tag is -4294967296')
    call gpuwire_warm_up(comm, [0_i8, 2_i8**32], stat, errmsg)
    call expect_refusal(stat, errmsg, 'peer is 4294967296')
  end subroutine too_wide

  subroutine times()
    character(200) :: errmsg
    integer(i4) :: stat

    call gpuwire_set_timeout(comm, 60)
    call gpuwire_drain(comm, 60)
    call gpuwire_drain(comm, 60_i8)
    call gpuwire_drain(comm, 60.0_sp)
    call gpuwire_set_timeout(comm, -41_i4, stat, errmsg)
    call expect_refusal(stat, errmsg, '-41')
    call gpuwire_set_timeout(comm, -42_i8, stat, errmsg)
    call expect_refusal(stat, errmsg, '-42')
    call gpuwire_set_timeout(comm, -42.5_sp, stat, errmsg)
    call expect_refusal(stat, errmsg, '-42.5')
  end subroutine times

end module test_kinds
