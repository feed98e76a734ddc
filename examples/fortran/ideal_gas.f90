! The physics of the Euler example: fluxes of an ideal gas, and the exact solution of Sod's shock tube.
! A conserved state is (density, x momentum, y momentum, energy); a primitive one (density, u, v, pressure).
module ideal_gas
  use, intrinsic :: iso_fortran_env, only: dp => real64
  implicit none
  private
  public :: dp, conserved, primitive, sound_speed, face_flux, sod_state

  real(dp), parameter :: heat_ratio = 1.4_dp

contains

  pure function conserved(w) result(q)
    real(dp), intent(in) :: w(4)
    real(dp) :: q(4)

    q = [w(1), w(1) * w(2), w(1) * w(3), w(4) / (heat_ratio - 1) + w(1) * (w(2)**2 + w(3)**2) / 2]
  end function conserved

  pure function primitive(q) result(w)
    real(dp), intent(in) :: q(4)
    real(dp) :: w(4)

    w = [q(1), q(2) / q(1), q(3) / q(1), (heat_ratio - 1) * (q(4) - (q(2)**2 + q(3)**2) / (2 * q(1)))]
  end function primitive

  pure real(dp) function sound_speed(w)
    real(dp), intent(in) :: w(4)

    sound_speed = sqrt(heat_ratio * w(4) / w(1))
  end function sound_speed

  !> The HLL flux through the face between the middle two of four primitive states in a line along an axis.
  pure function face_flux(w1, w2, w3, w4, axis) result(flux)
    real(dp), intent(in) :: w1(4), w2(4), w3(4), w4(4)
    integer, intent(in) :: axis
    real(dp) :: flux(4), left(4), right(4), slowest, fastest

    left = w2 + limited_slope(w2 - w1, w3 - w2) / 2
    right = w3 - limited_slope(w3 - w2, w4 - w3) / 2
    slowest = min(0.0_dp, left(1 + axis) - sound_speed(left), right(1 + axis) - sound_speed(right))
    fastest = max(0.0_dp, left(1 + axis) + sound_speed(left), right(1 + axis) + sound_speed(right))
    flux = (fastest * physical_flux(left, axis) - slowest * physical_flux(right, axis) &
      + slowest * fastest * (conserved(right) - conserved(left))) / (fastest - slowest)
  end function face_flux

  pure function physical_flux(w, axis) result(flux)
    real(dp), intent(in) :: w(4)
    integer, intent(in) :: axis
    real(dp) :: flux(4)

    flux = w(1 + axis) * conserved(w)
    flux(1 + axis) = flux(1 + axis) + w(4)
    flux(4) = flux(4) + w(1 + axis) * w(4)
  end function physical_flux

  !> Van Leer's limiter.
  elemental real(dp) function limited_slope(behind, ahead)
    real(dp), intent(in) :: behind, ahead

    limited_slope = 0
    if (behind * ahead > 0) limited_slope = 2 * behind * ahead / (behind + ahead)
  end function limited_slope

  !> The exact primitive state at a distance along an axis from the diaphragm, a time after it burst.
  !> From left to right: gas at rest, a rarefaction, two plateaus with a contact between them, a shock, gas at rest.
  pure function sod_state(distance, time, axis) result(w)
    real(dp), intent(in) :: distance, time
    integer, intent(in) :: axis
    real(dp) :: w(4)
    real(dp), parameter :: dense(4) = [1.0_dp, 0.0_dp, 0.0_dp, 1.0_dp], thin(4) = [0.125_dp, 0.0_dp, 0.0_dp, 0.1_dp]
    real(dp), parameter :: g = heat_ratio, mu = (g - 1) / (g + 1)
    real(dp) :: low, high, pressure, velocity, shocked_density, shock_speed, c
    integer :: halving

    ! The plateaus' pressure is the one at which the rarefaction and the shock leave the gas equally fast.
    low = thin(4)
    high = dense(4)
    do halving = 1, 50
      pressure = (low + high) / 2
      velocity = 2 * sound_speed(dense) / (g - 1) * (1 - (pressure / dense(4))**((g - 1) / (2 * g)))
      if (velocity > (pressure - thin(4)) * sqrt((1 - mu) / (thin(1) * (pressure + mu * thin(4))))) then
        low = pressure
      else
        high = pressure
      end if
    end do
    shocked_density = thin(1) * (pressure + mu * thin(4)) / (thin(4) + mu * pressure)
    shock_speed = velocity * shocked_density / (shocked_density - thin(1))

    w = 0
    if (distance <= -sound_speed(dense) * time) then
      w = dense
    else if (distance >= shock_speed * time) then
      w = thin
    else if (distance >= velocity * time) then
      w([1, 1 + axis, 4]) = [shocked_density, velocity, pressure]
    else
      velocity = min(velocity, (1 - mu) * (sound_speed(dense) + distance / time))
      c = 1 - (g - 1) / 2 * velocity / sound_speed(dense)
      w([1, 1 + axis, 4]) = [dense(1) * c**(2 / (g - 1)), velocity, dense(4) * c**(2 * g / (g - 1))]
    end if
  end function sod_state

end module ideal_gas
