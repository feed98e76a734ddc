! On 4 ranks, each under clean-up-after.sh: rank 3 ends in ERROR STOP, and ranks 0 and 1 are killed soon after, as by
! a launcher. Every rank that lives to hear of a failure blames rank 3. Rank 2 is spared, so that one surely does.
! usage: first_death MILLISECONDS_BEFORE_THE_STOP
program first_death
  use, intrinsic :: iso_fortran_env, only: output_unit
  use posix
  use testing
  implicit none
  integer(i4), parameter :: spared = 2, first = 3
  type(gpuwire_comm) :: comm
  integer(i4) :: pid, pids(0:3), stat
  character(16) :: argument
  integer :: delay_ms

  call get_command_argument(1, argument)
  read (argument, *) delay_ms
  call start_mpi()
  call gpuwire_create(comm, MPI_COMM_WORLD)
  pid = process_id()
  call MPI_Allgather(pid, 1_i4, MPI_INTEGER4, pids, 1_i4, MPI_INTEGER4, MPI_COMM_WORLD)
  ! Every rank leaves MPI before any dies, or the real launcher would clean up too, at a moment of its own.
  call MPI_Finalize()
  call gpuwire_barrier(comm, stat)

  if (rank == first) then
    call sleep_ms(delay_ms)
    print '(i0, 1x, i0)', pids(0:1)
    flush (output_unit)
    error stop 3
  end if

  call compute_until_failure()
  call expect_first_blamed()
  if (rank /= spared) then
    call sleep_ms(30000)
    call expect(.false., 'the clean-up kills this rank')
  end if
  call gpuwire_destroy(comm)

contains

  subroutine compute_until_failure()
    integer :: step

    do step = 1, 3000
      call gpuwire_check(comm, stat)
      if (stat /= GPUWIRE_OK) exit
      call sleep_ms(10)
    end do
    call expect_status(stat, GPUWIRE_ERR_PEER, 'the death of a rank')
  end subroutine compute_until_failure

  subroutine expect_first_blamed()
    character(:), allocatable :: report
    integer(i4) :: culprit

    call gpuwire_culprit(comm, culprit)
    call gpuwire_report(comm, report)
    call expect(culprit == first, 'rank 3 is the culprit, but: ' // report)
    call expect_text(report, 'rank 3')
  end subroutine expect_first_blamed

end program first_death
