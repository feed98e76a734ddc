! Each rank sends a row of its array to the next, round a ring:  mpirun -n 4 ring_fortran
program ring
  use, intrinsic :: iso_fortran_env, only: real64
  use mpi_f08
  use gpuwire
  implicit none
  type(gpuwire_comm) :: comm
  type(gpuwire_group) :: halo
  real(real64), target :: u(0:8, 1000)
  integer :: rank, ranks, left, right

  call MPI_Init()
  call gpuwire_create(comm, MPI_COMM_WORLD)
  call gpuwire_rank(comm, rank)
  call gpuwire_size(comm, ranks)
  left = modulo(rank - 1, ranks)
  right = modulo(rank + 1, ranks)
  u = rank
  u(0, :) = -1

  call gpuwire_group_create(comm, halo)
  call gpuwire_group_send(halo, gpuwire_view(u(8, :)), right)
  call gpuwire_group_recv(halo, gpuwire_view(u(0, :)), left)
  call gpuwire_exchange(halo)  ! with no stat=, a failure stops the program and says whose fault it is

  if (any(nint(u(0, :)) /= left)) error stop 'the halo is wrong'
  print '(a, i0, a, i0)', 'rank ', rank, ' received its halo from rank ', left
  call gpuwire_group_destroy(halo)
  call gpuwire_destroy(comm)
  call MPI_Finalize()
end program ring
