! Runs the test case that the command line names.
program fortran_tests
  use testing
  use test_arrays
  use test_collectives
  use test_create
  use test_errors
  use test_irregular
  use test_kinds
  use test_operations
  use test_posting
  use test_reductions
  use test_reports
  use test_sections
  use test_sendrecv
  use test_two_hosts
  implicit none
  character(32) :: name

  call get_command_argument(1, name)
  call create_outside_mpi('before MPI_Init')
  call start_mpi()
  select case (name)
  case ('sections')
    call random_sections()
    call application_arrays()
  case ('create')
    call create_from_mpi()
    call create_from_callback()
  case ('callback_timeout')
    call callback_times_out()
  case ('suspended')
    call create_while_suspended()
  case ('posting')
    call posting()
    call kinds()
    call sendrecv()
  case ('reductions')
    call reductions()
    call operations()
  case ('irregular')
    call irregular()
  case ('collectives')
    call collectives()
  case ('leftover_operations')
    call leftover_operations()
  case ('unread_refusal')
    call unread_refusal()
  case ('errors')
    call errors()
  case ('reports')
    call reports()
  case ('two_hosts')
    call two_hosts()
    stop
  case ('stop_on_abort')
    call stop_on_abort()
    stop
  case ('stop_on_bad_config')
    call stop_on_bad_config()
  case ('stop_on_mismatch')
    call stop_on_mismatch()
    stop
  case ('stop_on_refusal')
    call stop_on_refusal()
    stop
  case ('stop_on_operation_as_stat')
    call stop_on_operation_as_stat()
    stop
  case ('copy_faults')
    call MPI_Finalize()
    call copy_guarded_section()
    stop
  case default
    call expect(.false., 'there is no test case "' // trim(name) // '"')
  end select
  call MPI_Finalize()
  call create_outside_mpi('after MPI_Finalize')
end program fortran_tests
