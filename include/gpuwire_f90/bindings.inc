! The functions of gpuwire.h, as C declares them, and those of libc that the module needs.

interface
  function c_create(rank, size, allreduce, user, config, out) result(status) bind(c, name='gpuwire_create')
    import
    integer(c_int32_t), value :: rank, size
    type(c_funptr), value :: allreduce
    type(c_ptr), value :: user
    type(gpuwire_config), intent(in) :: config
    type(c_ptr), intent(inout) :: out
    integer(c_int32_t) :: status
  end function

  function c_warm_up(comm, peers, count) result(status) bind(c, name='gpuwire_warm_up')
    import
    type(c_ptr), value :: comm
    integer(c_int32_t), intent(in) :: peers(*)
    integer(c_size_t), value :: count
    integer(c_int32_t) :: status
  end function

  function c_warm_up_all(comm) result(status) bind(c, name='gpuwire_warm_up_all')
    import
    type(c_ptr), value :: comm
    integer(c_int32_t) :: status
  end function

  function c_set_timeout(comm, timeout_s) result(status) bind(c, name='gpuwire_set_timeout')
    import
    type(c_ptr), value :: comm
    real(c_double), value :: timeout_s
    integer(c_int32_t) :: status
  end function

  function c_destroy(comm) result(status) bind(c, name='gpuwire_destroy')
    import
    type(c_ptr), intent(inout) :: comm
    integer(c_int32_t) :: status
  end function

  function c_rank(comm) result(rank) bind(c, name='gpuwire_rank')
    import
    type(c_ptr), value :: comm
    integer(c_int32_t) :: rank
  end function

  function c_size(comm) result(size) bind(c, name='gpuwire_size')
    import
    type(c_ptr), value :: comm
    integer(c_int32_t) :: size
  end function

  function c_transport(comm) result(transport) bind(c, name='gpuwire_transport')
    import
    type(c_ptr), value :: comm
    integer(c_int32_t) :: transport
  end function

  function c_route(comm, peer, bytes) result(text) bind(c, name='gpuwire_route')
    import
    type(c_ptr), value :: comm
    integer(c_int32_t), value :: peer
    integer(c_size_t), value :: bytes
    type(c_ptr) :: text
  end function

  function c_device(comm) result(device) bind(c, name='gpuwire_device')
    import
    type(c_ptr), value :: comm
    integer(c_int32_t) :: device
  end function

  function c_describe(comm, text, capacity) result(length) bind(c, name='gpuwire_describe')
    import
    type(c_ptr), value :: comm
    character(kind=c_char), intent(out) :: text(*)
    integer(c_size_t), value :: capacity
    integer(c_size_t) :: length
  end function

  function c_group_create(comm, out) result(status) bind(c, name='gpuwire_group_create')
    import
    type(c_ptr), value :: comm
    type(c_ptr), intent(inout) :: out
    integer(c_int32_t) :: status
  end function

  function c_group_send(group, data, bytes, peer, tag) result(status) bind(c, name='gpuwire_group_send')
    import
    type(c_ptr), value :: group, data
    integer(c_size_t), value :: bytes
    integer(c_int32_t), value :: peer, tag
    integer(c_int32_t) :: status
  end function

  function c_group_recv(group, data, bytes, peer, tag) result(status) bind(c, name='gpuwire_group_recv')
    import
    type(c_ptr), value :: group, data
    integer(c_size_t), value :: bytes
    integer(c_int32_t), value :: peer, tag
    integer(c_int32_t) :: status
  end function

  function c_group_send_strided(group, data, element_bytes, dims, extents, strides, peer, tag) result(status) &
      bind(c, name='gpuwire_group_send_strided')
    import
    type(c_ptr), value :: group, data
    integer(c_size_t), value :: element_bytes
    integer(c_int32_t), value :: dims, peer, tag
    integer(c_int64_t), intent(in) :: extents(*), strides(*)
    integer(c_int32_t) :: status
  end function

  function c_group_recv_strided(group, data, element_bytes, dims, extents, strides, peer, tag) result(status) &
      bind(c, name='gpuwire_group_recv_strided')
    import
    type(c_ptr), value :: group, data
    integer(c_size_t), value :: element_bytes
    integer(c_int32_t), value :: dims, peer, tag
    integer(c_int64_t), intent(in) :: extents(*), strides(*)
    integer(c_int32_t) :: status
  end function

  function c_group_send_counted(group, data, element_bytes, capacity, count, peer, tag) result(status) &
      bind(c, name='gpuwire_group_send_counted')
    import
    type(c_ptr), value :: group, data, count
    integer(c_size_t), value :: element_bytes, capacity
    integer(c_int32_t), value :: peer, tag
    integer(c_int32_t) :: status
  end function

  function c_group_recv_counted(group, data, element_bytes, capacity, count, peer, tag) result(status) &
      bind(c, name='gpuwire_group_recv_counted')
    import
    type(c_ptr), value :: group, data, count
    integer(c_size_t), value :: element_bytes, capacity
    integer(c_int32_t), value :: peer, tag
    integer(c_int32_t) :: status
  end function

  function c_group_send_indexed(group, data, element_bytes, length, indices, count, peer, tag) result(status) &
      bind(c, name='gpuwire_group_send_indexed')
    import
    type(c_ptr), value :: group, data
    integer(c_size_t), value :: element_bytes, length, count
    integer(c_int64_t), intent(in) :: indices(*)
    integer(c_int32_t), value :: peer, tag
    integer(c_int32_t) :: status
  end function

  function c_group_recv_indexed(group, data, element_bytes, length, indices, count, peer, tag) result(status) &
      bind(c, name='gpuwire_group_recv_indexed')
    import
    type(c_ptr), value :: group, data
    integer(c_size_t), value :: element_bytes, length, count
    integer(c_int64_t), intent(in) :: indices(*)
    integer(c_int32_t), value :: peer, tag
    integer(c_int32_t) :: status
  end function

  function c_group_accumulate_indexed(group, data, type, op, length, indices, count, peer, tag) result(status) &
      bind(c, name='gpuwire_group_accumulate_indexed')
    import
    type(c_ptr), value :: group, data
    integer(c_int32_t), value :: type, op, peer, tag
    integer(c_size_t), value :: length, count
    integer(c_int64_t), intent(in) :: indices(*)
    integer(c_int32_t) :: status
  end function

  function c_group_commit(group) result(status) bind(c, name='gpuwire_group_commit')
    import
    type(c_ptr), value :: group
    integer(c_int32_t) :: status
  end function

  function c_group_clear(group) result(status) bind(c, name='gpuwire_group_clear')
    import
    type(c_ptr), value :: group
    integer(c_int32_t) :: status
  end function

  function c_group_destroy(group) result(status) bind(c, name='gpuwire_group_destroy')
    import
    type(c_ptr), intent(inout) :: group
    integer(c_int32_t) :: status
  end function

  function c_start(group, stream) result(status) bind(c, name='gpuwire_start')
    import
    type(c_ptr), value :: group, stream
    integer(c_int32_t) :: status
  end function

  function c_join(group, stream) result(status) bind(c, name='gpuwire_join')
    import
    type(c_ptr), value :: group, stream
    integer(c_int32_t) :: status
  end function

  function c_post(group, stream) result(status) bind(c, name='gpuwire_post')
    import
    type(c_ptr), value :: group, stream
    integer(c_int32_t) :: status
  end function

  function c_wait(group) result(status) bind(c, name='gpuwire_wait')
    import
    type(c_ptr), value :: group
    integer(c_int32_t) :: status
  end function

  function c_test(group, done) result(status) bind(c, name='gpuwire_test')
    import
    type(c_ptr), value :: group
    integer(c_int32_t), intent(inout) :: done
    integer(c_int32_t) :: status
  end function

  function c_wait_stream(comm, stream) result(status) bind(c, name='gpuwire_wait_stream')
    import
    type(c_ptr), value :: comm, stream
    integer(c_int32_t) :: status
  end function

  function c_allreduce(comm, in, out, count, type, op, stream) result(status) bind(c, name='gpuwire_allreduce')
    import
    type(c_ptr), value :: comm, in, out, stream
    integer(c_size_t), value :: count
    integer(c_int32_t), value :: type, op
    integer(c_int32_t) :: status
  end function

  function c_allreduce_host(comm, in, out, count, type, op) result(status) bind(c, name='gpuwire_allreduce_host')
    import
    type(c_ptr), value :: comm, in, out
    integer(c_size_t), value :: count
    integer(c_int32_t), value :: type, op
    integer(c_int32_t) :: status
  end function

  function c_allreduce_location_host(comm, value, location, op) result(status) &
      bind(c, name='gpuwire_allreduce_location_host')
    import
    type(c_ptr), value :: comm
    real(c_double), intent(inout) :: value
    integer(c_int64_t), intent(inout) :: location
    integer(c_int32_t), value :: op
    integer(c_int32_t) :: status
  end function

  function c_sum_exact(comm, in, count, type, sum, stream) result(status) bind(c, name='gpuwire_sum_exact')
    import
    type(c_ptr), value :: comm, in, sum, stream
    integer(c_size_t), value :: count
    integer(c_int32_t), value :: type
    integer(c_int32_t) :: status
  end function

  function c_sum_exact_host(comm, in, count, type, sum) result(status) bind(c, name='gpuwire_sum_exact_host')
    import
    type(c_ptr), value :: comm, in
    integer(c_size_t), value :: count
    integer(c_int32_t), value :: type
    real(c_double), intent(inout) :: sum
    integer(c_int32_t) :: status
  end function

  function c_broadcast(comm, data, bytes, root, stream) result(status) bind(c, name='gpuwire_broadcast')
    import
    type(c_ptr), value :: comm, data, stream
    integer(c_size_t), value :: bytes
    integer(c_int32_t), value :: root
    integer(c_int32_t) :: status
  end function

  function c_broadcast_host(comm, data, bytes, root) result(status) bind(c, name='gpuwire_broadcast_host')
    import
    type(c_ptr), value :: comm, data
    integer(c_size_t), value :: bytes
    integer(c_int32_t), value :: root
    integer(c_int32_t) :: status
  end function

  function c_allgather(comm, in, out, bytes, stream) result(status) bind(c, name='gpuwire_allgather')
    import
    type(c_ptr), value :: comm, in, out, stream
    integer(c_size_t), value :: bytes
    integer(c_int32_t) :: status
  end function

  function c_allgather_host(comm, in, out, bytes) result(status) bind(c, name='gpuwire_allgather_host')
    import
    type(c_ptr), value :: comm, in, out
    integer(c_size_t), value :: bytes
    integer(c_int32_t) :: status
  end function

  function c_alltoall(comm, in, out, bytes, stream) result(status) bind(c, name='gpuwire_alltoall')
    import
    type(c_ptr), value :: comm, in, out, stream
    integer(c_size_t), value :: bytes
    integer(c_int32_t) :: status
  end function

  function c_alltoall_host(comm, in, out, bytes) result(status) bind(c, name='gpuwire_alltoall_host')
    import
    type(c_ptr), value :: comm, in, out
    integer(c_size_t), value :: bytes
    integer(c_int32_t) :: status
  end function

  function c_barrier(comm) result(status) bind(c, name='gpuwire_barrier')
    import
    type(c_ptr), value :: comm
    integer(c_int32_t) :: status
  end function

  function c_set_name(comm, name) result(status) bind(c, name='gpuwire_set_name')
    import
    type(c_ptr), value :: comm
    character(kind=c_char), intent(in) :: name(*)
    integer(c_int32_t) :: status
  end function

  function c_group_set_name(group, name) result(status) bind(c, name='gpuwire_group_set_name')
    import
    type(c_ptr), value :: group
    character(kind=c_char), intent(in) :: name(*)
    integer(c_int32_t) :: status
  end function

  function c_set_step(comm, step) result(status) bind(c, name='gpuwire_set_step')
    import
    type(c_ptr), value :: comm
    integer(c_int64_t), value :: step
    integer(c_int32_t) :: status
  end function

  function c_expect_delay(comm, seconds, reason) result(status) bind(c, name='gpuwire_expect_delay')
    import
    type(c_ptr), value :: comm
    real(c_double), value :: seconds
    character(kind=c_char), intent(in) :: reason(*)
    integer(c_int32_t) :: status
  end function

  function c_abort(comm, reason) result(status) bind(c, name='gpuwire_abort')
    import
    type(c_ptr), value :: comm
    character(kind=c_char), intent(in) :: reason(*)
    integer(c_int32_t) :: status
  end function

  function c_check(comm) result(status) bind(c, name='gpuwire_check')
    import
    type(c_ptr), value :: comm
    integer(c_int32_t) :: status
  end function

  function c_culprit(comm) result(rank) bind(c, name='gpuwire_culprit')
    import
    type(c_ptr), value :: comm
    integer(c_int32_t) :: rank
  end function

  function c_report(comm, text, capacity) result(length) bind(c, name='gpuwire_report')
    import
    type(c_ptr), value :: comm
    character(kind=c_char), intent(out) :: text(*)
    integer(c_size_t), value :: capacity
    integer(c_size_t) :: length
  end function

  function c_drain(comm, timeout_s) result(status) bind(c, name='gpuwire_drain')
    import
    type(c_ptr), value :: comm
    real(c_double), value :: timeout_s
    integer(c_int32_t) :: status
  end function

  function c_last_error() result(text) bind(c, name='gpuwire_last_error')
    import
    type(c_ptr) :: text
  end function

  function c_last_culprit() result(rank) bind(c, name='gpuwire_last_culprit')
    import
    integer(c_int32_t) :: rank
  end function

  function c_refuse(reason) result(status) bind(c, name='gpuwire_refuse')
    import
    character(kind=c_char), intent(in) :: reason(*)
    integer(c_int32_t) :: status
  end function

  function c_await_report() result(status) bind(c, name='gpuwire_await_report')
    import
    integer(c_int32_t) :: status
  end function

  function c_status_name(status) result(text) bind(c, name='gpuwire_status_name')
    import
    integer(c_int32_t), value :: status
    type(c_ptr) :: text
  end function

  function c_transport_name(transport) result(text) bind(c, name='gpuwire_transport_name')
    import
    integer(c_int32_t), value :: transport
    type(c_ptr) :: text
  end function

  function c_version() result(text) bind(c, name='gpuwire_version')
    import
    type(c_ptr) :: text
  end function

  function c_strlen(text) result(length) bind(c, name='strlen')
    import
    type(c_ptr), value :: text
    integer(c_size_t) :: length
  end function

  function c_usleep(microseconds) result(status) bind(c, name='usleep')
    import
    integer(c_int32_t), value :: microseconds
    integer(c_int32_t) :: status
  end function

  subroutine c_exit(status) bind(c, name='exit')
    import
    integer(c_int32_t), value :: status
  end subroutine
end interface
