! Moves sections of arrays in real device memory through the module, on any number of ranks. A Fortran pointer to
! device memory is what host_data and use_device_addr give a program: the host faults if it touches an element.
program gpu
  use testing
  use cuda_driver
  implicit none
  type(gpuwire_comm) :: comm
  type(c_ptr) :: stream
  character(:), allocatable :: description
  integer(i4) :: ordinal, device, transport

  call start_mpi()
  ordinal = select_gpu()
  call skip_without_gpu(ordinal >= 0)
  stream = create_stream()
  call gpuwire_create(comm, MPI_COMM_WORLD, gpuwire_config(timeout_s=30))
  call gpuwire_device(comm, device)
  call gpuwire_transport(comm, transport)
  call expect(device == ordinal .and. transport /= GPUWIRE_TRANSPORT_HOST, 'the communicator uses the current GPU')

  call exchange_faces()
  call sendrecv_rows()
  call reduce()
  call reduce_logicals()
  call migrate_and_sum()

  call gpuwire_describe(comm, description)
  call sendrecv_behind_slow_work()
  call gpuwire_destroy(comm)
  print '(2a)', 'passed: ', description
  call MPI_Finalize()

contains

  subroutine exchange_faces()
    integer, parameter :: nx = 18, ny = 21, nz = 33
    real(dp), pointer, asynchronous :: u(:, :, :)
    real(dp), allocatable, target :: mirror(:, :, :)
    real(dp), allocatable :: theirs(:, :, :), expected(:, :, :)
    integer(c_size_t), parameter :: bytes = 8 * nx * ny * nz
    type(c_ptr) :: memory
    type(gpuwire_group) :: halo
    integer :: round, i

    allocate (mirror(nx, ny, nz), theirs(nx, ny, nz), expected(nx, ny, nz))
    memory = device_allocate(bytes)
    call c_f_pointer(memory, u, [nx, ny, nz])
    call gpuwire_group_create(comm, halo)
    call gpuwire_group_send(halo, gpuwire_view(u(nx - 1, 2:, 2:)), next, 1)
    call gpuwire_group_recv(halo, gpuwire_view(u(1, 2:, 2:)), previous, 1)
    call gpuwire_group_send(halo, gpuwire_view(u(nx:2:-1, ny - 1, nz:2:-1)), next, 2)
    call gpuwire_group_recv(halo, gpuwire_view(u(2:, 1, 2:)), previous, 2)
    call gpuwire_group_send(halo, gpuwire_view(u(2:, 2:, nz - 1)), next, 3)
    call gpuwire_group_recv(halo, gpuwire_view(u(2:, ny:2:-1, 1)), previous, 3)
    call gpuwire_group_send(halo, gpuwire_view(u(5, 6, 7)), next, 4)
    call gpuwire_group_recv(halo, gpuwire_view(u(1, 1, 1)), previous, 4)
    call gpuwire_group_send(halo, gpuwire_view(u(1:0, :, :)), next, 5)
    call gpuwire_group_recv(halo, gpuwire_view(u(:, 1:0, :)), previous, 5)

    do round = 1, 6
      mirror(:, :, :) = reshape([(i + 1e5_dp * round + 1e6_dp * rank, i = 1, size(mirror))], shape(mirror))
      theirs(:, :, :) = mirror + 1e6_dp * (previous - rank)
      expected(:, :, :) = mirror
      expected(1, 2:, 2:) = theirs(nx - 1, 2:, 2:)
      expected(2:, 1, 2:) = theirs(nx:2:-1, ny - 1, nz:2:-1)
      expected(2:, ny:2:-1, 1) = theirs(2:, 2:, nz - 1)
      expected(1, 1, 1) = theirs(5, 6, 7)

      call copy(memory, c_loc(mirror), bytes)
      if (round == 4) call gpuwire_group_commit(halo)
      select case (modulo(round, 3))
      case (1)
        call gpuwire_exchange(halo)
      case (2)
        call gpuwire_post(halo, stream)
        call gpuwire_wait(halo)
      case (0)
        call gpuwire_start(halo, transfer(stream, 0_c_intptr_t))
        call gpuwire_join(halo, transfer(stream, 0_c_intptr_t))
        call gpuwire_wait_stream(comm, transfer(stream, 0_c_intptr_t))
      end select
      call copy(c_loc(mirror), memory, bytes)
      call expect(all(mirror == expected), 'the faces of round ' // achar(iachar('0') + round))
    end do
    call gpuwire_group_destroy(halo)
    call device_free(memory)
  end subroutine exchange_faces

  subroutine sendrecv_rows()
    integer(c_size_t), parameter :: bytes = 8 * 3 * 50
    real(dp), pointer :: u(:, :)
    real(dp), target :: mirror(3, 50)
    type(c_ptr) :: memory

    memory = device_allocate(bytes)
    call c_f_pointer(memory, u, shape(mirror))
    mirror = rank
    call copy(memory, c_loc(mirror), bytes)
    call gpuwire_sendrecv(comm, u(2, :), next, u(1, :), previous)
    call copy(c_loc(mirror), memory, bytes)
    call expect(all(mirror(1, :) == previous) .and. all(mirror(2:, :) == rank), 'gpuwire_sendrecv on the device')
    call device_free(memory)
  end subroutine sendrecv_rows

  !> The counts and the sum are in device memory too.
  subroutine migrate_and_sum()
    integer(c_size_t), parameter :: bytes = 8 * 2 * 8
    real(dp), pointer, asynchronous :: u(:, :)
    integer(i8), pointer :: counts(:)
    real(dp), target :: mirror(2, 0:7)
    integer(i8), target :: count_mirror(2)
    type(gpuwire_group) :: group
    type(gpuwire_array) :: array

    call c_f_pointer(device_allocate(bytes), u, shape(mirror))
    call c_f_pointer(device_allocate(16_c_size_t), counts, [2])
    u(1:, 0:) => u
    mirror = rank + 1
    count_mirror = [1, -1]
    call copy(c_loc(u), c_loc(mirror), bytes)
    call copy(c_loc(counts), c_loc(count_mirror), 16_c_size_t)
    array = gpuwire_array(gpuwire_view(u), lbound(u, 2), ubound(u, 2))
    call gpuwire_group_create(comm, group)
    call gpuwire_group_send_counted(group, gpuwire_view(u(:, 0:1)), counts(1), next)
    call gpuwire_group_recv_counted(group, gpuwire_view(u(:, 2:3)), counts(2), previous)
    call gpuwire_group_send_indexed(group, array, [0], next, 1)
    call gpuwire_group_recv_indexed(group, array, [4], previous, 1)
    call gpuwire_group_send_indexed(group, array, [0, 1], next, 2)
    call gpuwire_group_accumulate_indexed(group, array, [5, 5], GPUWIRE_SUM, previous, 2)
    call gpuwire_post(group, stream)
    call gpuwire_broadcast(comm, gpuwire_view(u(:, 6)), 0, stream)
    call gpuwire_sum_exact(comm, gpuwire_view(u(:, 0)), u(2, 7), stream)
    call gpuwire_wait_stream(comm, stream)

    call copy(c_loc(mirror), c_loc(u), bytes)
    call copy(c_loc(count_mirror), c_loc(counts), 16_c_size_t)
    call expect(count_mirror(2) == 1 .and. all(mirror(2, 2:3) == [previous, rank] + 1), 'a counted message')
    call expect(all(mirror(2, 4:5) == [previous + 1, rank + 2 * previous + 3]), 'indexed messages')
    call expect(all(mirror(:, 6) == 1) .and. mirror(2, 7) == ranks * (ranks + 1), 'a broadcast and an exact sum')
    call gpuwire_group_destroy(group)
    call device_free(c_loc(u))
    call device_free(c_loc(counts))
  end subroutine migrate_and_sum

  !> The exchange is still queued when time runs out, and nobody could wait for it again. This kills the communicator.
  subroutine sendrecv_behind_slow_work()
    real(dp), pointer :: u(:)
    character(1000) :: errmsg
    type(c_ptr) :: memory
    integer(i4) :: stat

    memory = device_allocate(16_c_size_t)
    call c_f_pointer(memory, u, [2])
    call gpuwire_sendrecv(comm, u(1), rank, u(2), rank)
    call MPI_Barrier(MPI_COMM_WORLD)
    if (rank == 0) then
      call gpuwire_set_timeout(comm, 0.2)
      call hold_null_stream()
      call gpuwire_sendrecv(comm, u(1), rank, u(2), rank, stat=stat, errmsg=errmsg)
      call release_null_stream()
      call expect_status(stat, GPUWIRE_ERR_ABORTED, 'gpuwire_sendrecv behind slow work')
      call expect_text(errmsg, 'earlier GPU work')
      call gpuwire_drain(comm, 30)
    end if
    call MPI_Barrier(MPI_COMM_WORLD)
    call device_free(memory)
  end subroutine sendrecv_behind_slow_work

  subroutine reduce_logicals()
    integer(c_size_t), parameter :: bytes = 4 * storage_size(.true.) / 8
    logical, pointer :: flags(:)
    logical, target :: mirror(4)
    type(c_ptr) :: memory

    memory = device_allocate(bytes)
    call c_f_pointer(memory, flags, shape(mirror))
    mirror = [rank == 0, .true., rank == 0, .false.]
    call copy(memory, c_loc(mirror), bytes)
    call gpuwire_allreduce(comm, gpuwire_view(flags(:2)), GPUWIRE_LAND)
    call gpuwire_allreduce(comm, gpuwire_view(flags(3:)), GPUWIRE_LOR)
    call copy(c_loc(mirror), memory, bytes)
    call expect(all(mirror .eqv. [ranks == 1, .true., .true., .false.]), 'and and or on the device')
    call device_free(memory)
  end subroutine reduce_logicals

  subroutine reduce()
    integer, parameter :: n = 100
    complex(dp), pointer, asynchronous :: z(:, :)
    complex(dp), target :: mirror(n, 3)
    complex(dp) :: unit(n)
    type(c_ptr) :: memory
    real(dp) :: dt
    integer :: i

    unit = [(cmplx(i, -2 * i, dp), i = 1, n)]
    mirror = spread((rank + 1) * unit, 2, 3)
    memory = device_allocate(c_sizeof(mirror))
    call c_f_pointer(memory, z, shape(mirror))
    call copy(memory, c_loc(mirror), c_sizeof(mirror))
    call gpuwire_allreduce(comm, gpuwire_view(z(:, 1)), gpuwire_view(z(:, 2)), GPUWIRE_SUM, stream)
    call gpuwire_wait_stream(comm, stream)
    call gpuwire_allreduce(comm, gpuwire_view(z(:, 3)), GPUWIRE_SUM)
    call copy(c_loc(mirror), memory, c_sizeof(mirror))
    call expect(all(mirror(:, 1) == (rank + 1) * unit), 'the input of a device reduction stays')
    call expect(all(mirror(:, 2:) == spread(ranks * (ranks + 1) / 2 * unit, 2, 2)), 'the sums on the device')
    call device_free(memory)

    dt = 1.0_dp / (rank + 1)
    call gpuwire_allreduce_host(comm, dt, GPUWIRE_MIN)
    call expect(dt == 1.0_dp / ranks, 'a host reduction on a device transport')
  end subroutine reduce

end program gpu
