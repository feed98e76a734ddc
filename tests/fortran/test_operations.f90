! What may stand for the operation of a reduction: the module's names, mpi_f08's, C's numbers and MPI's leftovers.
module test_operations
  use testing
  implicit none
  private
  public :: operations, leftover_operations, unread_refusal

  type(gpuwire_comm) :: comm
  integer(i4) :: mine, total

contains

  subroutine start()
    mine = rank + 1_i4
    total = ranks * (ranks + 1_i4) / 2_i4
    call gpuwire_create(comm, MPI_COMM_WORLD)
  end subroutine start

  subroutine operations()
    call start()
    call from_mpi_f08()
    call passed_on_to_c()
    call logicals()
    call refusals()
    call gpuwire_destroy(comm)
  end subroutine operations

  subroutine from_mpi_f08()
    real(dp), target, asynchronous :: local, x(12)
    integer(i4) :: count

    local = mine
    x = mine
    call gpuwire_allreduce_host(comm, x(1), MPI_MAX)
    call gpuwire_allreduce_host(comm, x(2), MPI_MIN)
    call gpuwire_allreduce_host(comm, local, x(3), MPI_SUM)
    call gpuwire_allreduce_host(comm, gpuwire_view(x(4)), MPI_SUM)
    call gpuwire_allreduce_host(comm, gpuwire_view(local), gpuwire_view(x(5)), MPI_SUM)
    call gpuwire_allreduce_host(comm, c_loc(local), c_loc(x(6)), 1_c_size_t, GPUWIRE_FLOAT64, MPI_SUM)
    call gpuwire_allreduce(comm, gpuwire_view(x(7)), MPI_SUM)
    call gpuwire_allreduce(comm, gpuwire_view(local), gpuwire_view(x(8)), MPI_SUM)
    call gpuwire_allreduce(comm, c_loc(local), c_loc(x(9)), 1_c_size_t, GPUWIRE_FLOAT64, MPI_SUM)
    call gpuwire_allreduce(comm, gpuwire_view(x(10)), MPI_SUM, 0_c_intptr_t)
    call gpuwire_allreduce(comm, gpuwire_view(local), gpuwire_view(x(11)), MPI_SUM, 0_c_intptr_t)
    call gpuwire_allreduce(comm, c_loc(local), c_loc(x(12)), 1_c_size_t, GPUWIRE_FLOAT64, MPI_SUM, 0_c_intptr_t)
    call gpuwire_wait_stream(comm)
    call expect(x(1) == ranks .and. x(2) == 1 .and. all(x(3:) == total), 'every form takes the operations of mpi_f08')
    call gpuwire_allreduce_host(comm, mine, count, MPI_SUM)
    call expect(count == total, 'the sum of one int32 into another')
  end subroutine from_mpi_f08

  subroutine passed_on_to_c()
    interface
      function in_c(handle, in, out, count, type, op) bind(c, name='gpuwire_allreduce_host')
        import :: c_ptr, c_size_t, i4
        type(c_ptr), value :: handle, in, out
        integer(c_size_t), value :: count
        integer(i4), value :: type, op
        integer(i4) :: in_c
      end function in_c
    end interface
    integer(i4), parameter :: names(3) = [GPUWIRE_SUM, GPUWIRE_MIN, GPUWIRE_MAX]
    integer(i4), target, volatile :: x(3)
    integer(i4) :: i

    x = mine
    do i = 1, 3
      call expect(in_c(comm%handle, c_loc(x(i)), c_loc(x(i)), 1_c_size_t, GPUWIRE_INT32, names(i)) == GPUWIRE_OK, &
        'C takes the names of the module')
    end do
    call expect(all(x == [total, 1_i4, ranks]), 'and they mean the same there')
  end subroutine passed_on_to_c

  subroutine logicals()
    logical, parameter :: everywhere(3) = [.false., .false., .true.], anywhere(3) = [.false., .true., .true.]
    logical, target :: flags(3), table(3, 6)
    logical(c_bool), target :: small(3), small_result(3)
    logical :: converged, none(0)
    character(200) :: errmsg
    integer(i4) :: stat

    flags = [.false., rank == 1, .true.]
    table = spread(flags, 2, 6)
    call gpuwire_allreduce_host(comm, table(:, 1), GPUWIRE_LAND)
    call gpuwire_allreduce_host(comm, gpuwire_view(table(:, 2)), MPI_LAND)
    call gpuwire_allreduce(comm, gpuwire_view(table(:, 3)), GPUWIRE_LAND)
    call gpuwire_allreduce_host(comm, table(:, 4), MPI_LOR)
    call gpuwire_allreduce_host(comm, flags(3:1:-1), table(3:1:-1, 5), GPUWIRE_LOR)
    call gpuwire_allreduce(comm, gpuwire_view(flags), gpuwire_view(table(:, 6)), GPUWIRE_LOR)
    call expect(all(table(:, :3) .eqv. spread(everywhere, 2, 3)), 'the and of logicals')
    call expect(all(table(:, 4:) .eqv. spread(anywhere, 2, 3)), 'the or of logicals')

    small = logical(flags, c_bool)
    call gpuwire_allreduce_host(comm, small, small_result, GPUWIRE_LOR)
    call expect(all(logical(small_result) .eqv. anywhere), 'the or of logical(c_bool)')
    call gpuwire_allreduce(comm, gpuwire_view(small), GPUWIRE_LOR, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'logicals of 8 bits')
    converged = rank /= 0
    call gpuwire_allreduce_host(comm, converged, GPUWIRE_LAND)
    call expect(.not. converged, 'the and of a scalar')
    call gpuwire_allreduce_host(comm, none, GPUWIRE_LAND)
  end subroutine logicals

  subroutine refusals()
    integer(i4), target :: numbers(2)
    logical, target :: flags(2)
    character(200) :: errmsg
    integer(i4) :: stat

    numbers = 0
    flags = .false.
    call gpuwire_allreduce_host(comm, numbers, MPI_PROD, stat, errmsg)
    call expect_refusal(stat, errmsg, 'other than MPI_SUM')
    call gpuwire_allreduce_host(comm, numbers, MPI_LOR%MPI_VAL, stat, errmsg)
    call expect_refusal(stat, errmsg, 'the integer MPI_LOR')
    call gpuwire_allreduce(comm, gpuwire_view(numbers), GPUWIRE_LAND, stat=stat, errmsg=errmsg)
    call expect_refusal(stat, errmsg, 'GPUWIRE_LAND reduces logical values only')
    call gpuwire_allreduce_host(comm, flags, GPUWIRE_MAX, stat, errmsg)
    call expect_refusal(stat, errmsg, 'GPUWIRE_LAND or GPUWIRE_LOR')
    call gpuwire_allreduce_host(comm, gpuwire_view(flags), gpuwire_view(numbers), GPUWIRE_LOR, stat, errmsg)
    call expect_refusal(stat, errmsg, 'differ in type')
  end subroutine refusals

  !> The job must say "pass GPUWIRE_SUM" once, and "pass GPUWIRE_MAX" once: as a warning, or else as a refusal.
  subroutine leftover_operations()
    integer(i4) :: op, repeat
    real(dp) :: x(3)

    call start()
    do repeat = 1, 2
      x = mine
      do op = 1, 3
        call gpuwire_allreduce_host(comm, x(op), op)
      end do
      call expect(all(x == [total, 1_i4, ranks]), 'the numbers 1, 2 and 3 are a sum, a minimum and a maximum')
    end do
    call leftover(MPI_SUM%MPI_VAL, 'SUM')
    call leftover(MPI_MAX%MPI_VAL, 'MAX')
    call gpuwire_destroy(comm)
  end subroutine leftover_operations

  !> The job must warn once, although the refusals go to stat.
  subroutine unread_refusal()
    logical :: converged
    integer(i4) :: ierr, repeat

    call start()
    converged = .true.
    do repeat = 1, 2
      call gpuwire_allreduce_host(comm, converged, MPI_LAND%MPI_VAL, ierr)
    end do
    call gpuwire_destroy(comm)
  end subroutine unread_refusal

  subroutine leftover(op, name)
    integer(i4), intent(in) :: op
    character(*), intent(in) :: name
    character(200) :: errmsg
    integer(i4) :: stat
    real(dp) :: x

    call expect(all(op /= [GPUWIRE_SUM, GPUWIRE_MIN, GPUWIRE_MAX]), 'no name of the module has the value of MPI''s')
    x = mine
    call gpuwire_allreduce_host(comm, x, op, stat, errmsg)
    if (op >= 1 .and. op <= 3) return
    call expect_refusal(stat, errmsg, 'pass GPUWIRE_' // name)
    ! The module itself prints only the first.
    if (rank == 0 .and. name /= 'SUM') print '(a)', trim(errmsg)
  end subroutine leftover

end module test_operations
