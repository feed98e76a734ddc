! Must not compile, and the error must speak of the type.
subroutine unsupported_type(name, view)
  use gpuwire
  implicit none
  character(8), target :: name
  type(gpuwire_view), intent(out) :: view

  view = gpuwire_view(name)
end subroutine unsupported_type
