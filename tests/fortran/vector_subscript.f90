! Must not compile: a vector subscript would send a temporary that is gone before the exchange.
subroutine vector_subscript(u, view)
  use, intrinsic :: iso_c_binding, only: c_double
  use gpuwire
  implicit none
  real(c_double), target :: u(10)
  type(gpuwire_view), intent(out) :: view

  view = gpuwire_view(u(1:5:2))
  view = gpuwire_view(u([1, 5, 2]))
end subroutine vector_subscript
