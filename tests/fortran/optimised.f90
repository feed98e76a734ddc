! Built together with the module under link-time optimisation, where the compiler sees every Fortran line between a
! variable and the library. It must not conclude that the variable is unread, or unchanged.
program optimised
  use testing
  implicit none
  type(gpuwire_comm) :: comm

  call start_mpi()
  call gpuwire_create(comm, MPI_COMM_WORLD)
  call exchange_scalars()
  call sendrecv_scalars()
  call reduce_scalars()
  call exchange_irregular()
  call distribute_scalars()
  call gpuwire_destroy(comm)
  call MPI_Finalize()

contains

  subroutine exchange_scalars()
    type(gpuwire_group) :: group
    real(dp), target :: sent, received, sent_raw, received_raw
    integer :: step

    call gpuwire_group_create(comm, group)
    call gpuwire_group_send(group, gpuwire_view(sent), next)
    call receive_through_wrapper(group, gpuwire_view(received))
    call gpuwire_group_send(group, c_loc(sent_raw), 8_c_size_t, next)
    call gpuwire_group_recv(group, c_loc(received_raw), 8_c_size_t, previous)
    do step = 1, 3
      sent = step
      sent_raw = -step
      received = 0
      received_raw = 0
      call gpuwire_exchange(group)
      call expect(received == step .and. received_raw == -step, 'an exchange reads and writes its variables')
    end do
    call gpuwire_group_destroy(group)
  end subroutine exchange_scalars

  subroutine receive_through_wrapper(group, view)
    type(gpuwire_group), intent(in) :: group
    type(gpuwire_view), intent(in) :: view

    call gpuwire_group_recv(group, view, previous)
  end subroutine receive_through_wrapper

  subroutine sendrecv_scalars()
    real(dp) :: sent, received
    integer :: step

    do step = 1, 3
      sent = step
      received = 0
      call gpuwire_sendrecv(comm, sent, next, received, previous)
      call expect(received == step, 'gpuwire_sendrecv reads and writes variables that are not targets')
    end do
  end subroutine sendrecv_scalars

  subroutine reduce_scalars()
    real(dp) :: plain, one, sum
    logical :: flag
    real(dp), target :: viewed, viewed_on_host, raw

    plain = 1
    call gpuwire_allreduce_host(comm, plain, GPUWIRE_SUM)
    one = 1
    sum = 0
    call gpuwire_allreduce_host(comm, one, sum, GPUWIRE_SUM)
    flag = rank == 0
    call gpuwire_allreduce_host(comm, flag, GPUWIRE_LOR)
    call expect(flag, 'a reduction reads and writes its logical')
    viewed = 1
    call gpuwire_allreduce(comm, gpuwire_view(viewed), GPUWIRE_SUM)
    viewed_on_host = 1
    call gpuwire_allreduce_host(comm, gpuwire_view(viewed_on_host), GPUWIRE_SUM)
    raw = 1
    call gpuwire_allreduce_host(comm, c_loc(raw), c_loc(raw), 1_c_size_t, GPUWIRE_FLOAT64, GPUWIRE_SUM)
    call expect(all([plain, sum, viewed, viewed_on_host, raw] == ranks), 'a reduction reads and writes its variable')
  end subroutine reduce_scalars

  subroutine exchange_irregular()
    type(gpuwire_group) :: group
    real(dp), target :: sent, received, bounded(2)
    real(dp), allocatable, target :: whole(:)
    integer(i8), target :: count, arrived
    integer :: step

    allocate (whole(2))
    call gpuwire_group_create(comm, group)
    call gpuwire_group_send_counted(group, gpuwire_view(sent), count, next)
    call gpuwire_group_recv_counted(group, gpuwire_view(received), arrived, previous)
    call gpuwire_group_send_indexed(group, gpuwire_array(whole), [1], next, 1)
    call gpuwire_group_recv_indexed(group, gpuwire_array(gpuwire_view(bounded), 1, 2), [2], previous, 1)
    call gpuwire_group_send_indexed(group, gpuwire_array(gpuwire_view(bounded), 1, 2), [1], next, 2)
    call gpuwire_group_accumulate_indexed(group, gpuwire_array(whole), [2], GPUWIRE_SUM, previous, 2)
    do step = 0, 1
      count = step
      arrived = -1
      sent = 5
      received = 0
      whole(:) = [step + 1, 10]
      bounded = [step + 2, 0]
      call gpuwire_exchange(group)
      call expect(arrived == step .and. received == 5 * step, 'an exchange reads and writes its counts')
      call expect(bounded(2) == step + 1 .and. whole(2) == step + 12, 'an exchange reads and writes indexed arrays')
    end do
    call gpuwire_group_destroy(group)
  end subroutine exchange_irregular

  subroutine distribute_scalars()
    real(dp) :: plain, gathered(2), plain_sum
    character(2) :: text
    real(dp), target :: term, sum

    plain = rank
    text = merge('ab', 'cd', rank == 1)
    gathered = -1
    term = 1
    sum = 0
    plain_sum = 0
    call gpuwire_allgather_host(comm, plain, gathered)
    call gpuwire_broadcast_host(comm, plain, 1)
    call gpuwire_broadcast_host(comm, text, 1)
    call gpuwire_sum_exact(comm, gpuwire_view(term), sum)
    call gpuwire_sum_exact_host(comm, plain, plain_sum)
    call expect(plain == 1 .and. text == 'ab' .and. all(gathered == [0, 1]), 'a collective writes its variable')
    call expect(sum == 2 .and. plain_sum == 2, 'an exact sum writes its variable')
  end subroutine distribute_scalars

end program optimised
