! The callbacks of gpuwire_mpi_table, which gpuwire.h describes. Their MPI calls match those of gpuwire_mpi.h.

!> user points to the MPI handle.
subroutine fill_mpi_table(table, user)
  use mpi
  type(gpuwire_mpi_table), intent(out) :: table
  type(c_ptr), intent(in) :: user
  integer(mpi_integer_kind) :: level, error
  logical(kind(mpi_logical)) :: is_main

  call MPI_Query_thread(level, error)
  call MPI_Is_thread_main(is_main, error)
  ! A program that calls MPI here, whatever its level, may do so on its main thread later.
  if (.not. is_main .and. level < MPI_THREAD_SERIALIZED) level = MPI_THREAD_SERIALIZED
  table%struct_size = c_sizeof(table)
  table%user = user
  table%thread_level = GPUWIRE_THREAD_FUNNELED
  if (level == MPI_THREAD_SERIALIZED) table%thread_level = GPUWIRE_THREAD_SERIALIZED
  if (level == MPI_THREAD_MULTIPLE) table%thread_level = GPUWIRE_THREAD_MULTIPLE
  table%attach = c_funloc(table_attach)
  table%progress = c_funloc(table_progress)
  table%duplicate = c_funloc(table_duplicate)
  table%release = c_funloc(table_release)
  table%send = c_funloc(table_send)
  table%recv = c_funloc(table_recv)
  table%test = c_funloc(table_test)
  table%cancel = c_funloc(table_cancel)
  table%describe = c_funloc(table_describe)
end subroutine fill_mpi_table

!> MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF. The attachment is this process's world rank.
function table_attach(context, finalizing, token, attachment) result(status) bind(c, name='')
  use mpi
  type(c_ptr), value :: context, token
  type(c_funptr), value :: finalizing
  integer(c_int64_t), intent(out) :: attachment
  integer(c_int32_t) :: status
  integer(MPI_ADDRESS_KIND), parameter :: no_state = 0
  ! MPICH 4.0 garbles a key's extra state in Fortran, so the attribute points to both.
  integer(c_intptr_t), pointer :: hook(:)
  integer(mpi_integer_kind) :: rank, key, error

  ! Here and below, only so that no compiler warns of unused arguments.
  if (.false.) context = token
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  allocate (hook(2))
  hook = [transfer(finalizing, 0_c_intptr_t), transfer(token, 0_c_intptr_t)]
  if (error == MPI_SUCCESS) call MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, key, no_state, error)
  if (error == MPI_SUCCESS) call MPI_Comm_set_attr(MPI_COMM_SELF, key, transfer(c_loc(hook(1)), no_state), error)
  attachment = rank
  status = int(error, c_int32_t)
end function table_attach

subroutine on_delete(self, key, attribute, state, error)
  use mpi
  integer(mpi_integer_kind) :: self, key, error
  integer(MPI_ADDRESS_KIND) :: attribute, state
  integer(c_intptr_t), pointer :: hook(:)
  procedure(finalizing_fn), pointer :: finalizing

  if (.false.) state = self + key
  call c_f_pointer(transfer(attribute, c_null_ptr), hook, [2])
  call c_f_procpointer(transfer(hook(1), c_null_funptr), finalizing)
  call finalizing(transfer(hook(2), c_null_ptr))
  error = MPI_SUCCESS
end subroutine on_delete

recursive function table_progress(attachment) result(status) bind(c, name='')
  use mpi
  integer(c_int64_t), value :: attachment
  integer(c_int32_t) :: status
  integer(mpi_integer_kind), parameter :: unusual_tag = 32749
  logical(kind(mpi_logical)) :: found
  integer(mpi_integer_kind) :: outcome(MPI_STATUS_SIZE), error

  call MPI_Iprobe(int(attachment, mpi_integer_kind), unusual_tag, MPI_COMM_WORLD, found, outcome, error)
  status = int(error, c_int32_t)
end function table_progress

recursive function table_duplicate(user, timeout_s, duplicate) result(status) bind(c, name='')
  use mpi
  type(c_ptr), value :: user
  real(c_double), value :: timeout_s
  integer(c_int64_t), intent(out) :: duplicate
  integer(c_int32_t) :: status
  integer(mpi_integer_kind), pointer :: handle, made
  integer(mpi_integer_kind) :: request, error

  call c_f_pointer(user, handle)
  duplicate = 0
  status = int(MPI_ERR_PENDING, c_int32_t)
  ! After a timeout MPI may still write it, so it is then leaked.
  allocate (made)
  call MPI_Comm_idup(handle, made, request, error)
  if (error == MPI_SUCCESS) then
    if (.not. completes(request, timeout_s)) return
    duplicate = made
    call MPI_Comm_set_errhandler(made, MPI_ERRORS_RETURN, error)
  end if
  deallocate (made)
  status = int(error, c_int32_t)
end function table_duplicate

recursive function table_release(duplicate) result(status) bind(c, name='')
  use mpi
  integer(c_int64_t), value :: duplicate
  integer(c_int32_t) :: status
  integer(mpi_integer_kind) :: handle, error

  handle = int(duplicate, mpi_integer_kind)
  call MPI_Comm_free(handle, error)
  status = int(error, c_int32_t)
end function table_release

recursive function table_send(duplicate, data, bytes, peer, tag, synchronous, request) result(status) bind(c, name='')
  use mpi
  integer(c_int64_t), value :: duplicate
  type(c_ptr), value :: data
  integer(c_int32_t), value :: bytes, peer, tag, synchronous
  integer(c_int64_t), intent(out) :: request
  integer(c_int32_t) :: status
  ! It is contiguous, so MPI gets the memory itself, and no copy that would be gone after the call.
  integer(c_int8_t), pointer, contiguous :: buffer(:)
  integer(mpi_integer_kind) :: count, rank, label, handle, pending, error

  call c_f_pointer(data, buffer, [bytes])
  count = bytes
  rank = peer
  label = tag
  handle = int(duplicate, mpi_integer_kind)
  if (synchronous /= 0) then
    call MPI_Issend(buffer, count, MPI_BYTE, rank, label, handle, pending, error)
  else
    call MPI_Isend(buffer, count, MPI_BYTE, rank, label, handle, pending, error)
  end if
  request = pending
  status = int(error, c_int32_t)
end function table_send

recursive function table_recv(duplicate, data, bytes, peer, tag, request) result(status) bind(c, name='')
  use mpi
  integer(c_int64_t), value :: duplicate
  type(c_ptr), value :: data
  integer(c_int32_t), value :: bytes, peer, tag
  integer(c_int64_t), intent(out) :: request
  integer(c_int32_t) :: status
  integer(c_int8_t), pointer, contiguous :: buffer(:)
  integer(mpi_integer_kind) :: count, rank, label, pending, error

  call c_f_pointer(data, buffer, [bytes])
  count = bytes
  rank = merge(MPI_ANY_SOURCE, int(peer, mpi_integer_kind), peer < 0)
  label = merge(MPI_ANY_TAG, int(tag, mpi_integer_kind), tag < 0)
  call MPI_Irecv(buffer, count, MPI_BYTE, rank, label, int(duplicate, mpi_integer_kind), pending, error)
  request = pending
  status = int(error, c_int32_t)
end function table_recv

recursive function table_test(duplicate, request, done) result(status) bind(c, name='')
  use mpi
  integer(c_int64_t), value :: duplicate
  integer(c_int64_t), intent(inout) :: request
  integer(c_int32_t), intent(out) :: done
  integer(c_int32_t) :: status
  logical(kind(mpi_logical)) :: is_done
  integer(mpi_integer_kind) :: pending, outcome(MPI_STATUS_SIZE), error

  if (.false.) duplicate = 0
  pending = int(request, mpi_integer_kind)
  is_done = .false.
  call MPI_Test(pending, is_done, outcome, error)
  done = merge(1_c_int32_t, 0_c_int32_t, is_done)
  status = int(error, c_int32_t)
end function table_test

recursive function table_cancel(duplicate, request) result(status) bind(c, name='')
  use mpi
  integer(c_int64_t), value :: duplicate
  integer(c_int64_t), intent(inout) :: request
  integer(c_int32_t) :: status
  integer(mpi_integer_kind) :: pending, error

  if (.false.) duplicate = 0
  pending = int(request, mpi_integer_kind)
  call MPI_Cancel(pending, error)
  status = int(error, c_int32_t)
end function table_cancel

recursive function table_describe(context, error, text, capacity) result(status) bind(c, name='')
  use mpi
  type(c_ptr), value :: context
  integer(c_int32_t), value :: error
  integer(c_size_t), value :: capacity
  character(kind=c_char), intent(inout) :: text(capacity)
  integer(c_int32_t) :: status
  character(MPI_MAX_ERROR_STRING) :: whole
  integer(mpi_integer_kind) :: length, failure
  integer(c_size_t) :: at

  if (.false.) context = c_null_ptr
  length = 0
  call MPI_Error_string(int(error, mpi_integer_kind), whole, length, failure)
  do at = 1, min(int(length, c_size_t), capacity)
    text(at) = whole(at:at)
  end do
  status = int(failure, c_int32_t)
end function table_describe
