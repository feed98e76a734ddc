! Sections under OpenACC's host_data and OpenMP's use_device_addr.
!
! There are no kernels, so no offload compiler is needed: the arrays are on a GPU if the runtime finds one, and else
! stay where they are. With the argument "gpu" they must be on a GPU.
program directives
  use testing
  implicit none
  integer, parameter :: n = 24
  real(dp), allocatable, target :: u(:, :, :)
  real(dp), allocatable :: expected(:, :, :)
  type(gpuwire_comm) :: comm
  type(gpuwire_group) :: halo
  type(c_ptr) :: host_address
  character(8) :: model, place

  call get_command_argument(1, model)
  call get_command_argument(2, place)
  call start_mpi()
  allocate (u(0:n, n, n), expected(0:n, n, n))
  call fill(expected, previous)
  call fill(u, rank)
  expected(0, :, :) = expected(n, n:1:-1, :)
  expected(1:, :, :) = u(1:, :, :)
  host_address = c_loc(u)

  select case (model)
  case ('openacc')
    call under_openacc(u)
  case ('openmp')
    call under_openmp()
  case default
    call expect(.false., 'the first argument is openacc or openmp')
  end select

  call expect(all(u == expected), 'the face arrives, and nothing else changes')
  call MPI_Finalize()

contains

  !> gfortran 12 takes no allocatable in use_device, hence the explicit-shape dummy.
  subroutine under_openacc(u)
    real(dp), intent(inout), target :: u(0:n, n, n)

    !$acc data copy(u)
    !$acc host_data use_device(u)
    call create(c_loc(u))
    call gpuwire_group_send(halo, gpuwire_view(u(n, n:1:-1, :)), next)
    call gpuwire_group_recv(halo, gpuwire_view(u(0, :, :)), previous)
    !$acc end host_data
    call exchange_and_destroy()
    !$acc end data
  end subroutine under_openacc

  subroutine under_openmp()
    !$omp target data map(tofrom: u)
    !$omp target data use_device_addr(u)
    call create(c_loc(u))
    call gpuwire_group_send(halo, gpuwire_view(u(n, n:1:-1, :)), next)
    call gpuwire_group_recv(halo, gpuwire_view(u(0, :, :)), previous)
    !$omp end target data
    call exchange_and_destroy()
    !$omp end target data
  end subroutine under_openmp

  subroutine fill(array, owner)
    real(dp), intent(out) :: array(:, :, :)
    integer(i4), intent(in) :: owner
    integer :: i

    array = reshape([(i + 1e6_dp * owner, i = 1, size(array))], shape(array))
  end subroutine fill

  !> Inside a data region the runtime has made its CUDA context current, from which gpuwire takes the GPU.
  subroutine create(address)
    type(c_ptr), value :: address
    character(:), allocatable :: description
    integer(i4) :: transport
    logical :: on_gpu

    on_gpu = .not. c_associated(address, host_address)
    if (place == 'gpu') call skip_without_gpu(on_gpu)
    call gpuwire_create(comm, MPI_COMM_WORLD, gpuwire_config(timeout_s=30))
    call gpuwire_describe(comm, description)
    print '(a)', description
    call gpuwire_transport(comm, transport)
    call expect(on_gpu .neqv. transport == GPUWIRE_TRANSPORT_HOST, 'the transport suits the memory')
    call gpuwire_group_create(comm, halo)
  end subroutine create

  subroutine exchange_and_destroy()
    call gpuwire_group_commit(halo)
    call gpuwire_exchange(halo)
    call gpuwire_group_destroy(halo)
    call gpuwire_destroy(comm)
  end subroutine exchange_and_destroy

end program directives
