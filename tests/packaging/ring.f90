! A ring in the style of a code that knows nothing of mpi_f08.
program ring
  use mpi
  use gpuwire
  implicit none
  type(gpuwire_comm) :: comm
  integer :: rank, ranks, left, received, error

  call MPI_Init(error)
  call gpuwire_create(comm, MPI_COMM_WORLD)
  call gpuwire_rank(comm, rank)
  call gpuwire_size(comm, ranks)
  left = modulo(rank - 1, ranks)
  call gpuwire_sendrecv(comm, rank, modulo(rank + 1, ranks), received, left)
  if (received /= left) error stop 'the wrong number arrived'
  call gpuwire_destroy(comm)
  call MPI_Finalize(error)
end program ring
