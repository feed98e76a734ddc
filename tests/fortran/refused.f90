! Misuse that must not compile. check_refused.sh expects errors on the marked lines, and on no other.
subroutine refused(comm, group, u, whole, count, narrow, fleeting, n, root)
  use, intrinsic :: iso_c_binding, only: c_double, c_int32_t, c_int64_t
  use gpuwire
  implicit none
  type(gpuwire_comm) :: comm
  type(gpuwire_group) :: group
  real(c_double), target :: u(0:9)
  real(c_double), allocatable, target :: whole(:)
  integer(c_int64_t), target :: count
  integer(c_int32_t), target :: narrow
  integer(c_int64_t) :: fleeting
  integer(c_int32_t) :: n, root
  type(gpuwire_array) :: array

  call gpuwire_group_send_counted(group, gpuwire_view(u), count, 0)
  call gpuwire_group_send_counted(group, gpuwire_view(u), count + 1, 0)  ! refused
  call gpuwire_group_send_counted(group, gpuwire_view(u), (count), 0)  ! refused
  call gpuwire_group_send_counted(group, gpuwire_view(u), 3_c_int64_t, 0)  ! refused
  call gpuwire_group_send_counted(group, gpuwire_view(u), int(narrow, c_int64_t), 0)  ! refused
  call gpuwire_group_recv_counted(group, gpuwire_view(u), narrow, 0)  ! refused
  call gpuwire_group_recv_counted(group, gpuwire_view(u), fleeting, 0)  ! refused

  array = gpuwire_array(whole)
  array = gpuwire_array(whole(:))  ! refused
  array = gpuwire_array(u)  ! refused
  array = gpuwire_array(gpuwire_view(u))  ! refused
  call gpuwire_group_send_indexed(group, array, [1], 0)
  call gpuwire_group_send_indexed(group, gpuwire_view(u), [1], 0)  ! refused
  call gpuwire_group_send_indexed(group, array, u, 0)  ! refused

  call gpuwire_broadcast_host(comm, u, root)
  call gpuwire_broadcast_host(comm, u, n, root)  ! refused
  call gpuwire_allgather_host(comm, u, whole, n)  ! refused
  call gpuwire_allgather_host(comm, n, whole)  ! refused
  call gpuwire_sum_exact_host(comm, [n], u(0))  ! refused
end subroutine refused
