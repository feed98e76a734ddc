! Each way to create a communicator, and each way in which that fails.
module test_create
  use posix
  use testing
  implicit none
  private
  public :: create_from_mpi, create_from_callback, callback_times_out, create_while_suspended, create_outside_mpi

  type, bind(c) :: callback_record
    integer(i4) :: calls = 0, result = 0
    real(dp) :: timeout_s = 0
  end type callback_record

contains

  subroutine create_from_mpi()
    type(gpuwire_comm) :: comm
    type(MPI_Comm) :: half, between
    character(500) :: errmsg
    integer(i4) :: stat, half_rank, half_ranks

    call expect(is_null(comm%handle), 'a handle starts null')
    call gpuwire_create(comm, MPI_COMM_WORLD)
    call expect_working(comm, rank, ranks)
    call create_with_use_mpi(comm)
    call expect_working(comm, rank, ranks)

    call MPI_Comm_split(MPI_COMM_WORLD, modulo(rank, 2_i4), -rank, half)
    call MPI_Comm_rank(half, half_rank)
    call MPI_Comm_size(half, half_ranks)
    call gpuwire_create(comm, half%MPI_VAL, gpuwire_config(transport=GPUWIRE_TRANSPORT_HOST))
    call expect_working(comm, half_rank, half_ranks)

    call MPI_Intercomm_create(half, 0_i4, MPI_COMM_WORLD, ranks - 1_i4 - modulo(ranks - rank, 2_i4), 0_i4, between)
    call gpuwire_create(comm, between, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'intercommunicator')
    call gpuwire_create(comm, MPI_COMM_NULL, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'MPI_COMM_NULL')
    call MPI_Comm_free(between)
    call MPI_Comm_free(half)

    call one_bad_config()
  end subroutine create_from_mpi

  subroutine one_bad_config()
    type(gpuwire_comm) :: comm
    character(500) :: errmsg
    integer(i4) :: stat, culprit

    call gpuwire_create(comm, MPI_COMM_WORLD, gpuwire_config(timeout_s=merge(-1, 60, rank == 1)), stat, errmsg)
    call expect_refusal(stat, errmsg, 'timeout')
    call gpuwire_last_culprit(culprit)
    call expect(culprit == 1, 'every rank names the one with the bad config')
    call expect(is_null(comm%handle), 'a failed create leaves a null handle')
  end subroutine one_bad_config

  subroutine create_with_use_mpi(comm)
    use mpi, only: world => MPI_COMM_WORLD
    type(gpuwire_comm), intent(out) :: comm

    call gpuwire_create(comm, world)
  end subroutine create_with_use_mpi

  !> Checks a new communicator, and destroys it.
  subroutine expect_working(comm, expected_rank, expected_ranks)
    type(gpuwire_comm), intent(inout) :: comm
    integer(i4), intent(in) :: expected_rank, expected_ranks
    integer(i4) :: its_rank, its_ranks, members

    call gpuwire_rank(comm, its_rank)
    call gpuwire_size(comm, its_ranks)
    members = 1
    call gpuwire_allreduce_host(comm, members, GPUWIRE_SUM)
    call expect(its_rank == expected_rank .and. its_ranks == expected_ranks, 'rank and size')
    call expect(members == expected_ranks, 'a sum reaches every rank')
    call gpuwire_destroy(comm)
    call expect(is_null(comm%handle), 'destroy nulls the handle')
    call gpuwire_destroy(comm)
  end subroutine expect_working

  subroutine create_from_callback()
    type(gpuwire_comm) :: comm
    type(callback_record), target :: record
    integer(i4) :: stat

    call gpuwire_create(comm, ranks - 1_i4 - rank, ranks, own_sum)
    call expect_working(comm, ranks - 1_i4 - rank, ranks)

    call gpuwire_create(comm, rank, ranks, own_sum, c_loc(record), gpuwire_config(timeout_s=77))
    call expect_working(comm, rank, ranks)
    call expect(record%calls > 0, 'the callback gets the user pointer')
    call expect(record%timeout_s > 38 .and. record%timeout_s <= 77, 'the callback gets the timeout')

    record = callback_record(result=5)
    call gpuwire_create(comm, rank, ranks, own_sum, user=c_loc(record), stat=stat)
    call expect_status(stat, GPUWIRE_ERR_CALLBACK, 'a failing callback')
    call expect(record%calls == 1, 'a failed callback is not called again')
  end subroutine create_from_callback

  function own_sum(words, count, timeout_s, user) result(status) bind(c, name='')
    integer(c_size_t), value :: count
    integer(c_int64_t), intent(inout) :: words(count)
    real(c_double), value :: timeout_s
    type(c_ptr), value :: user
    integer(c_int32_t) :: status
    type(callback_record), pointer :: record

    call MPI_Allreduce(MPI_IN_PLACE, words, int(count, i4), MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD)
    status = 0
    if (.not. c_associated(user)) return
    call c_f_pointer(user, record)
    record%calls = record%calls + 1_i4
    record%timeout_s = timeout_s
    status = record%result
  end function own_sum

  !> Rank 1 arrives only after rank 0 has given up. That completes the reduction which rank 0 left with MPI.
  subroutine callback_times_out()
    real(dp), parameter :: timeout_s = 0.5_dp
    type(gpuwire_comm) :: comm
    type(MPI_Comm) :: abandoned
    real(dp) :: began, took
    integer(i4) :: stat, turn

    call MPI_Comm_dup(MPI_COMM_WORLD, abandoned)
    do turn = 0, 1
      if (rank == turn) then
        began = MPI_Wtime()
        call gpuwire_create(comm, abandoned, gpuwire_config(timeout_s=timeout_s), stat)
        took = MPI_Wtime() - began
        call expect_status(stat, GPUWIRE_ERR_CALLBACK, 'create without the other rank')
        call expect(took > 0.8_dp * timeout_s .and. took < 10, 'the callback waits for the timeout, and no longer')
      end if
      call MPI_Barrier(MPI_COMM_WORLD)
    end do
    call gpuwire_create(comm, MPI_COMM_WORLD)
    call expect_working(comm, rank, ranks)
  end subroutine callback_times_out

  !> Rank 1 plays the scheduler: it stops rank 0 inside create for longer than the timeout, and arrives after that.
  subroutine create_while_suspended()
    integer(i4), parameter :: sigcont = 18, sigstop = 19
    type(gpuwire_comm) :: comm
    integer(i4) :: first_pid, stat

    first_pid = process_id()
    call MPI_Bcast(first_pid, 1_i4, MPI_INTEGER4, 0_i4, MPI_COMM_WORLD)
    call MPI_Barrier(MPI_COMM_WORLD)
    if (rank == 1) then
      call sleep_ms(200)
      call expect(send_signal(first_pid, sigstop) == 0, 'rank 0 can be stopped')
      call sleep_ms(2200)
      call expect(send_signal(first_pid, sigcont) == 0, 'rank 0 can be resumed')
      call sleep_ms(200)
    end if
    call gpuwire_create(comm, MPI_COMM_WORLD, gpuwire_config(timeout_s=2), stat)
    call expect_status(stat, GPUWIRE_OK, 'create across a suspension')
    call expect_working(comm, rank, ranks)
  end subroutine create_while_suspended

  subroutine create_outside_mpi(when)
    character(*), intent(in) :: when
    type(gpuwire_comm) :: comm
    character(100) :: errmsg
    integer(i4) :: stat

    call gpuwire_create(comm, MPI_COMM_WORLD, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, when)
  end subroutine create_outside_mpi

end module test_create
