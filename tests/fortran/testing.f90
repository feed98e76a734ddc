! What the Fortran tests share. Every integer that reaches gpuwire or MPI has a kind, for -fdefault-integer-8.
module testing
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: error_unit
  use mpi_f08
  use gpuwire
  implicit none

  integer, parameter :: i4 = c_int32_t, i8 = c_int64_t, sp = c_float, dp = c_double

  integer(i4), protected :: rank = 0, ranks = 1, next = 0, previous = 0

contains

  subroutine start_mpi()
    call MPI_Init()
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks)
    next = modulo(rank + 1_i4, ranks)
    previous = modulo(rank - 1_i4, ranks)
  end subroutine start_mpi

  subroutine expect(condition, what)
    logical, intent(in) :: condition
    character(*), intent(in) :: what

    if (condition) return
    write (error_unit, '(a, i0, 2a)') 'FAILED on rank ', rank, ': ', what
    error stop 1
  end subroutine expect

  subroutine expect_text(text, part)
    character(*), intent(in) :: text, part

    call expect(index(text, part) > 0, 'expected "' // part // '" in: ' // trim(text))
  end subroutine expect_text

  subroutine expect_status(stat, expected, what)
    integer(i4), intent(in) :: stat, expected
    character(*), intent(in) :: what
    character(:), allocatable :: name, expected_name, error

    call gpuwire_status_name(stat, name)
    call gpuwire_status_name(expected, expected_name)
    call gpuwire_last_error(error)
    call expect(stat == expected, what // ' gave ' // name // ', not ' // expected_name // '; last error: ' // error)
  end subroutine expect_status

  subroutine expect_refusal(stat, errmsg, part)
    integer(i4), intent(in) :: stat
    character(*), intent(in) :: errmsg, part

    call expect_status(stat, GPUWIRE_ERR_ARGUMENT, 'the call to be refused with "' // part // '"')
    call expect_text(errmsg, part)
  end subroutine expect_refusal

  !> Under ifx's -i8, c_associated does not give a default logical.
  logical function is_null(handle)
    type(c_ptr), intent(in) :: handle

    is_null = .not. c_associated(handle)
  end function is_null

  !> Ends a GPU test that has found no GPU, on every rank.
  subroutine skip_without_gpu(have_gpu)
    logical, intent(in) :: have_gpu
    character(8) :: required
    integer(i4) :: mine, missing

    mine = merge(0_i4, 1_i4, have_gpu)
    call MPI_Allreduce(mine, missing, 1_i4, MPI_INTEGER4, MPI_MAX, MPI_COMM_WORLD)
    if (missing == 0) return
    call get_environment_variable('GPUWIRE_TEST_REQUIRE_GPU', required)
    call expect(required /= '1', 'no GPU, but GPUWIRE_TEST_REQUIRE_GPU is set')
    if (rank == 0) print '(a)', 'skipped: no GPU'
    call MPI_Finalize()
    stop 77
  end subroutine skip_without_gpu

end module testing
