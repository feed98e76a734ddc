! On 2 ranks: a timeout is reported in a program with 4 MB of threadprivate data. glibc takes that data out of the
! stack of every thread, gpuwire's included.
program large_threadprivate
  use testing
  implicit none
  real(dp), save, volatile :: scratch(100, 100, 50)
  !$omp threadprivate(scratch)
  type(gpuwire_comm) :: comm
  character(2000) :: errmsg
  integer(i4) :: stat, culprit

  call start_mpi()
  scratch = rank
  call gpuwire_create(comm, MPI_COMM_WORLD)

  if (rank == 0) then
    call gpuwire_set_timeout(comm, 0.3_dp)
    call gpuwire_barrier(comm, stat, errmsg)
    call expect_status(stat, GPUWIRE_ERR_TIMEOUT, 'a barrier without rank 1')
    call expect_text(errmsg, 'rank 1')
  end if
  call MPI_Barrier(MPI_COMM_WORLD)
  call gpuwire_barrier(comm, stat)
  call expect_status(stat, GPUWIRE_ERR_TIMEOUT, 'a barrier after the failure')
  call gpuwire_culprit(comm, culprit)
  call expect(culprit == 1, 'rank 1 is the culprit')

  call gpuwire_destroy(comm)
  call MPI_Finalize()
end program large_threadprivate
