! The life of a communicator, and what it can tell about itself.

subroutine create_callback(comm, rank, size, allreduce, user, config, stat, errmsg)
  type(gpuwire_comm), intent(out) :: comm
  integer(c_int32_t), intent(in) :: rank, size
  procedure(gpuwire_allreduce_fn) :: allreduce
  type(c_ptr), intent(in), optional :: user
  type(gpuwire_config), intent(in), optional :: config
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg
  type(gpuwire_config) :: settings
  integer(c_int32_t) :: status

  if (present(config)) settings = config
  settings%struct_size = c_sizeof(settings)
  status = c_create(rank, size, c_funloc(allreduce), or_null(user), settings, comm%handle)
  call conclude('gpuwire_create', status, stat, errmsg)
end subroutine create_callback

function or_null(address)
  type(c_ptr), intent(in), optional :: address
  type(c_ptr) :: or_null

  or_null = c_null_ptr
  if (present(address)) or_null = address
end function or_null

!> Connects to peers, each of which names this rank in turn.
subroutine gpuwire_warm_up(comm, peers, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  integer(c_int32_t), intent(in) :: peers(:)
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_warm_up', c_warm_up(comm%handle, peers, size(peers, kind=c_size_t)), stat, errmsg)
end subroutine gpuwire_warm_up

!> Connects every pair of ranks, and the collectives. Collective.
subroutine gpuwire_warm_up_all(comm, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_warm_up_all', c_warm_up_all(comm%handle), stat, errmsg)
end subroutine gpuwire_warm_up_all

!> Zero means the default.
subroutine gpuwire_set_timeout(comm, timeout_s, stat, errmsg)
  type(gpuwire_comm), intent(in) :: comm
  real(c_double), intent(in) :: timeout_s
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_set_timeout', c_set_timeout(comm%handle, timeout_s), stat, errmsg)
end subroutine gpuwire_set_timeout

!> Always frees the communicator and nulls its handle, which may be null already.
subroutine gpuwire_destroy(comm, stat, errmsg)
  type(gpuwire_comm), intent(inout) :: comm
  integer(c_int32_t), intent(out), optional :: stat
  character(*), intent(inout), optional :: errmsg

  call conclude('gpuwire_destroy', c_destroy(comm%handle), stat, errmsg)
end subroutine gpuwire_destroy

!> This rank's number, from 0.
subroutine gpuwire_rank(comm, rank)
  type(gpuwire_comm), intent(in) :: comm
  integer(c_int32_t), intent(out) :: rank

  rank = c_rank(comm%handle)
end subroutine gpuwire_rank

!> The number of ranks.
subroutine gpuwire_size(comm, size)
  type(gpuwire_comm), intent(in) :: comm
  integer(c_int32_t), intent(out) :: size

  size = c_size(comm%handle)
end subroutine gpuwire_size

!> The transport in use, which is never GPUWIRE_TRANSPORT_AUTO.
subroutine gpuwire_transport(comm, transport)
  type(gpuwire_comm), intent(in) :: comm
  integer(c_int32_t), intent(out) :: transport

  transport = c_transport(comm%handle)
end subroutine gpuwire_transport

!> How a group's only message of that size would travel to peer, such as "direct" or "nccl". Empty if peer is no rank.
subroutine gpuwire_route(comm, peer, bytes, text)
  type(gpuwire_comm), intent(in) :: comm
  integer(c_int32_t), intent(in) :: peer
  integer(c_size_t), intent(in) :: bytes
  character(:), allocatable, intent(out) :: text

  call copy_c_string(c_route(comm%handle, peer, bytes), text)
end subroutine gpuwire_route

!> The CUDA ordinal of this rank's GPU, or -1.
subroutine gpuwire_device(comm, device)
  type(gpuwire_comm), intent(in) :: comm
  integer(c_int32_t), intent(out) :: device

  device = c_device(comm%handle)
end subroutine gpuwire_device

!> One line on this rank: host, pid, GPU, driver, NCCL and transport.
subroutine gpuwire_describe(comm, text)
  type(gpuwire_comm), intent(in) :: comm
  character(:), allocatable, intent(out) :: text

  call fetch_text(c_describe, comm, text)
end subroutine gpuwire_describe

!> "nccl", "ipc", "host", "mpi" or "auto".
subroutine gpuwire_transport_name(transport, text)
  integer(c_int32_t), intent(in) :: transport
  character(:), allocatable, intent(out) :: text

  call copy_c_string(c_transport_name(transport), text)
end subroutine gpuwire_transport_name

!> The version of the library that is loaded, such as "1.1.0".
subroutine gpuwire_version(text)
  character(:), allocatable, intent(out) :: text

  call copy_c_string(c_version(), text)
end subroutine gpuwire_version
