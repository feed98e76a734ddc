! Every way to post a group and wait for it, and what a communicator tells about itself.
module test_posting
  use testing
  implicit none
  private
  public :: posting

  type(gpuwire_comm) :: comm
  type(gpuwire_group) :: group
  integer(i8), target, asynchronous :: outgoing(2), incoming(2)

contains

  subroutine posting()
    call gpuwire_create(comm, MPI_COMM_WORLD)
    call queries()
    call gpuwire_warm_up(comm, [next, previous, GPUWIRE_NO_PEER, MPI_PROC_NULL])
    call gpuwire_warm_up(comm, [integer(i4) ::])
    call gpuwire_warm_up_all(comm)

    call gpuwire_group_create(comm, group)
    call gpuwire_group_send(group, gpuwire_view(outgoing(1)), next, tag=7_i4)
    call gpuwire_group_send(group, gpuwire_view(outgoing(2)), next)
    call gpuwire_group_recv(group, gpuwire_view(incoming(2)), previous, tag=0_i4)
    call gpuwire_group_recv(group, gpuwire_view(incoming(1)), previous, tag=7_i4)
    call gpuwire_group_send(group, gpuwire_view(outgoing), GPUWIRE_NO_PEER)
    call gpuwire_group_send(group, gpuwire_view(outgoing), MPI_PROC_NULL)
    call every_form()
    call gpuwire_group_commit(group)
    call every_form()
    call unfinished_post()
    call streams_reach_the_library()

    call gpuwire_group_destroy(group)
    call expect(is_null(group%handle), 'destroy nulls the group')
    call gpuwire_destroy(comm)
  end subroutine posting

  subroutine queries()
    character(:), allocatable :: text
    character(20) :: version
    integer(i4) :: number

    call gpuwire_transport(comm, number)
    call expect(number == GPUWIRE_TRANSPORT_HOST, 'the transport is HOST')
    call gpuwire_transport_name(number, text)
    call expect(text == 'host' .and. len(text) == 4, 'the name of the transport: ' // text)
    call gpuwire_route(comm, next, 8_c_size_t, text)
    call expect(text == 'shm' .and. len(text) == 3, 'the route to a neighbour: ' // text)
    call gpuwire_route(comm, rank, 8_c_size_t, text)
    call expect(text == 'copy', 'the route to this rank: ' // text)
    call gpuwire_route(comm, ranks, 8_c_size_t, text)
    call expect(len(text) == 0, 'the route to no rank: ' // text)
    call gpuwire_device(comm, number)
    call expect(number == -1, 'HOST has no device')
    call gpuwire_culprit(comm, number)
    call expect(number == -1, 'a live communicator has no culprit')
    call gpuwire_describe(comm, text)
    call expect_text(text, 'pid')
    call gpuwire_status_name(GPUWIRE_ERR_PEER, text)
    call expect(text == 'GPUWIRE_ERR_PEER', 'the name of a status: ' // text)
    call gpuwire_version(text)
    write (version, '(i0, 2(".", i0))') GPUWIRE_VERSION_MAJOR, GPUWIRE_VERSION_MINOR, GPUWIRE_VERSION_PATCH
    call expect(text == version, 'the library has the version of the module, not ' // text)
  end subroutine queries

  subroutine every_form()
    integer(c_intptr_t), parameter :: null_stream = 0
    integer :: form

    do form = 1, 9
      outgoing = 100 * rank + 10 * form + [1, 2]
      incoming = 0
      select case (form)
      case (1)
        call gpuwire_exchange(group)
      case (2)
        call gpuwire_exchange(group, c_null_ptr)
      case (3)
        call gpuwire_exchange(group, null_stream)
      case (4)
        call gpuwire_post(group)
        call gpuwire_wait(group)
      case (5)
        call gpuwire_post(group, c_null_ptr)
        call gpuwire_wait_stream(comm, c_null_ptr)
      case (6)
        call gpuwire_post(group, null_stream)
        call gpuwire_wait_stream(comm, null_stream)
      case (7)
        call gpuwire_start(group)
        call gpuwire_join(group)
        call gpuwire_wait_stream(comm)
      case (8)
        call gpuwire_start(group, c_null_ptr)
        call gpuwire_join(group, c_null_ptr)
        call test_until_done()
      case (9)
        call gpuwire_start(group, null_stream)
        call gpuwire_join(group, null_stream)
        call gpuwire_wait(group)
      end select
      call expect(all(incoming == 100 * previous + 10 * form + [1, 2]), 'form ' // achar(iachar('0') + form))
    end do
  end subroutine every_form

  subroutine test_until_done()
    logical :: done

    do
      call gpuwire_test(group, done)
      if (done) exit
    end do
  end subroutine test_until_done

  subroutine unfinished_post()
    logical :: done
    integer(i4) :: stat

    if (rank == 0) then
      call gpuwire_start(group)
      call gpuwire_test(group, done)
      call expect(.not. done, 'a post is not done before its peer has posted')
      call gpuwire_drain(comm, 0.0_dp, stat)
      call expect_status(stat, GPUWIRE_ERR_BUSY, 'draining an unfinished post')
    end if
    call MPI_Barrier(MPI_COMM_WORLD)
    if (rank /= 0) call gpuwire_start(group)
    call gpuwire_join(group)
    call test_until_done()
    call gpuwire_drain(comm, 60.0_dp)
  end subroutine unfinished_post

  !> HOST refuses every stream but the null one, which shows that each form passes its stream on.
  subroutine streams_reach_the_library()
    integer(c_intptr_t), parameter :: as_integer = 4096
    type(c_ptr) :: as_pointer
    character(300) :: errmsg(16)
    integer(i4) :: stat(16)
    integer :: i

    as_pointer = transfer(as_integer, as_pointer)
    call gpuwire_start(group)
    call gpuwire_join(group, as_pointer, stat(1), errmsg(1))
    call gpuwire_join(group, as_integer, stat(2), errmsg(2))
    call gpuwire_join(group)
    call gpuwire_wait(group)
    call gpuwire_start(group, as_pointer, stat(3), errmsg(3))
    call gpuwire_start(group, as_integer, stat(4), errmsg(4))
    call gpuwire_post(group, as_pointer, stat(5), errmsg(5))
    call gpuwire_post(group, as_integer, stat(6), errmsg(6))
    call gpuwire_exchange(group, as_pointer, stat(7), errmsg(7))
    call gpuwire_exchange(group, as_integer, stat(8), errmsg(8))
    call gpuwire_wait_stream(comm, as_pointer, stat(9), errmsg(9))
    call gpuwire_wait_stream(comm, as_integer, stat(10), errmsg(10))
    call gpuwire_allreduce(comm, gpuwire_view(incoming), GPUWIRE_SUM, as_pointer, stat(11), errmsg(11))
    call gpuwire_allreduce(comm, gpuwire_view(incoming), GPUWIRE_SUM, as_integer, stat(12), errmsg(12))
    call gpuwire_allreduce(comm, gpuwire_view(outgoing), gpuwire_view(incoming), GPUWIRE_SUM, as_pointer, &
      stat(13), errmsg(13))
    call gpuwire_allreduce(comm, gpuwire_view(outgoing), gpuwire_view(incoming), GPUWIRE_SUM, as_integer, &
      stat(14), errmsg(14))
    call gpuwire_allreduce(comm, c_loc(outgoing), c_loc(incoming), 2_c_size_t, GPUWIRE_INT64, GPUWIRE_SUM, &
      as_pointer, stat(15), errmsg(15))
    call gpuwire_allreduce(comm, c_loc(outgoing), c_loc(incoming), 2_c_size_t, GPUWIRE_INT64, GPUWIRE_SUM, &
      as_integer, stat(16), errmsg(16))
    do i = 1, size(stat)
      call expect_refusal(stat(i), errmsg(i), 'stream')
    end do
  end subroutine streams_reach_the_library

end module test_posting
