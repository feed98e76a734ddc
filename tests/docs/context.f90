! What a Fortran fragment in the docs may use without declaring it.
module context
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env
  use gpuwire
  use mpi_f08
  implicit none
  type(gpuwire_comm) :: comm
  type(gpuwire_group) :: group, halo
  integer :: rank, left, right, step, steps, n, stat
end module
