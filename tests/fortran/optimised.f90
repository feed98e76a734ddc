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

end program optimised
