! The 2-D Euler equations on a grid of ranks, checked against the exact solution of Sod's shock tube.
!
! Halos travel as array sections in one committed group, and the time step comes from a reduction.
! The tube is laid along x and then along y, so that the waves cross every kind of boundary between ranks.
!
!   mpirun -n 4 euler_fortran [cells along a side, 96 by default]
program euler
  use mpi_f08
  use gpuwire
  use ideal_gas
  implicit none

  real(dp), parameter :: end_time = 0.2_dp, courant_number = 0.8_dp
  integer, parameter :: fewest_cells = 32, most_cells = 1024

  !> One rank's part of the unit square.
  type :: subdomain
    type(gpuwire_comm) :: comm
    integer :: first(2), last(2)  ! the cells that it owns
    integer :: below(2), above(2)  ! its neighbours along x and y, or MPI_PROC_NULL at the edge
  end type subdomain

  type(subdomain) :: part, whole
  real(dp), allocatable :: q(:, :, :), undivided(:, :, :)
  real(dp) :: errors(3), difference
  integer :: cells, rank, axis, steps
  logical :: passed

  call MPI_Init()
  cells = cells_from_command_line()
  part = divide(MPI_COMM_WORLD)
  whole = divide(MPI_COMM_SELF)
  call gpuwire_rank(part%comm, rank)
  if (rank == 0) print '(a)', 'tube  steps  mean error: density  velocity  pressure  against one rank'

  passed = .true.
  do axis = 1, 2
    call solve(part, axis, q, steps)
    errors = mean_errors(part, axis, q)
    call solve(whole, axis, undivided, steps)
    difference = maxval(abs(q - undivided(:, part%first(1):part%last(1), part%first(2):part%last(2))))
    call gpuwire_allreduce_host(part%comm, difference, GPUWIRE_MAX)
    if (rank == 0) print '(a4, i7, es21.2, 2es10.2, es18.2)', merge('x', 'y', axis == 1), steps, errors, difference
    ! Each jump is smeared over a few cells, so the error falls about in proportion to their size.
    passed = passed .and. all(errors < [0.9_dp, 1.5_dp, 0.55_dp] / cells) .and. difference < 1e-12_dp
  end do

  call gpuwire_destroy(part%comm)
  call gpuwire_destroy(whole%comm)
  call MPI_Finalize()
  if (.not. passed) error stop 'the solution is wrong'
  if (rank == 0) print '(a)', 'matches the exact solution'

contains

  integer function cells_from_command_line() result(count)
    character(32) :: argument
    integer :: status

    count = 96
    if (command_argument_count() == 0) return
    call get_command_argument(1, argument)
    read (argument, '(i32)', iostat=status) count
    if (status /= 0 .or. count < fewest_cells .or. count > most_cells) then
      error stop 'the number of cells along a side must be a whole number from 32 to 1024'
    end if
  end function cells_from_command_line

  type(subdomain) function divide(mpi) result(s)
    type(MPI_Comm), intent(in) :: mpi
    type(MPI_Comm) :: grid
    integer :: ranks, dims(2), coords(2), d
    logical :: periodic(2)

    call MPI_Comm_size(mpi, ranks)
    dims = 0
    call MPI_Dims_create(ranks, 2, dims)
    if (any(cells / dims < 2)) error stop 'too many ranks: each needs at least 2 by 2 cells'
    call MPI_Cart_create(mpi, 2, dims, [.false., .false.], .false., grid)
    call MPI_Cart_get(grid, 2, dims, periodic, coords)
    do d = 1, 2
      call MPI_Cart_shift(grid, d - 1, 1, s%below(d), s%above(d))
    end do
    s%first = cells * coords / dims + 1
    s%last = cells * (coords + 1) / dims
    call gpuwire_create(s%comm, grid)
    call MPI_Comm_free(grid)
  end function divide

  !> Integrates to end_time with Heun's method, and returns the conserved state of the rank's own cells.
  subroutine solve(s, axis, q, steps)
    type(subdomain), intent(in) :: s
    integer, intent(in) :: axis
    real(dp), allocatable, intent(out) :: q(:, :, :)
    integer, intent(out) :: steps
    real(dp), allocatable, target :: w(:, :, :)
    real(dp), allocatable :: before(:, :, :)
    type(gpuwire_group) :: halo
    real(dp) :: remaining, dt
    integer :: i, j

    associate (x0 => s%first(1), x1 => s%last(1), y0 => s%first(2), y1 => s%last(2))
      allocate (q(4, x0:x1, y0:y1), before(4, x0:x1, y0:y1), w(4, x0 - 2:x1 + 2, y0 - 2:y1 + 2))
      do j = y0, y1
        do i = x0, x1
          q(:, i, j) = conserved(exact_state(i, j, 0.0_dp, axis))
        end do
      end do

      ! Messages to MPI_PROC_NULL are skipped.
      call gpuwire_group_create(s%comm, halo)
      call gpuwire_group_send(halo, gpuwire_view(w(:, x0:x0 + 1, y0:y1)), s%below(1), tag=1)
      call gpuwire_group_recv(halo, gpuwire_view(w(:, x1 + 1:x1 + 2, y0:y1)), s%above(1), tag=1)
      call gpuwire_group_send(halo, gpuwire_view(w(:, x1 - 1:x1, y0:y1)), s%above(1), tag=2)
      call gpuwire_group_recv(halo, gpuwire_view(w(:, x0 - 2:x0 - 1, y0:y1)), s%below(1), tag=2)
      call gpuwire_group_send(halo, gpuwire_view(w(:, x0:x1, y0:y0 + 1)), s%below(2), tag=3)
      call gpuwire_group_recv(halo, gpuwire_view(w(:, x0:x1, y1 + 1:y1 + 2)), s%above(2), tag=3)
      call gpuwire_group_send(halo, gpuwire_view(w(:, x0:x1, y1 - 1:y1)), s%above(2), tag=4)
      call gpuwire_group_recv(halo, gpuwire_view(w(:, x0:x1, y0 - 2:y0 - 1)), s%below(2), tag=4)
      call gpuwire_group_commit(halo)
    end associate

    remaining = end_time
    steps = 0
    do while (remaining > 0)
      dt = min(remaining, stable_step(q))
      call gpuwire_allreduce_host(s%comm, dt, GPUWIRE_MIN)
      before = q
      call advance(halo, dt, q, w)
      call advance(halo, dt, q, w)
      q = (before + q) / 2
      remaining = remaining - dt
      steps = steps + 1
    end do
    call gpuwire_group_destroy(halo)
  end subroutine solve

  !> One forward Euler step of q. The halo group exchanges w, its primitive state with two layers of ghost cells.
  subroutine advance(halo, dt, q, w)
    type(gpuwire_group), intent(in) :: halo
    real(dp), intent(in) :: dt
    real(dp), intent(inout) :: q(:, :, :)
    real(dp), intent(inout), target :: w(:, -1:, -1:)  ! target, as the exchange changes it unseen
    real(dp) :: flux(4)
    integer :: nx, ny, i, j

    nx = size(q, 2)
    ny = size(q, 3)
    do j = 1, ny
      do i = 1, nx
        w(:, i, j) = primitive(q(:, i, j))
      end do
    end do
    ! The edges of the square are open: ghost cells repeat the nearest cell, unless a neighbour sends its own.
    do i = 1, 2
      w(:, 1 - i, 1:ny) = w(:, 1, 1:ny)
      w(:, nx + i, 1:ny) = w(:, nx, 1:ny)
      w(:, 1:nx, 1 - i) = w(:, 1:nx, 1)
      w(:, 1:nx, ny + i) = w(:, 1:nx, ny)
    end do
    call gpuwire_exchange(halo)

    do j = 1, ny
      do i = 0, nx
        flux = dt * cells * face_flux(w(:, i - 1, j), w(:, i, j), w(:, i + 1, j), w(:, i + 2, j), 1)
        if (i > 0) q(:, i, j) = q(:, i, j) - flux
        if (i < nx) q(:, i + 1, j) = q(:, i + 1, j) + flux
      end do
    end do
    do j = 0, ny
      do i = 1, nx
        flux = dt * cells * face_flux(w(:, i, j - 1), w(:, i, j), w(:, i, j + 1), w(:, i, j + 2), 2)
        if (j > 0) q(:, i, j) = q(:, i, j) - flux
        if (j < ny) q(:, i, j + 1) = q(:, i, j + 1) + flux
      end do
    end do
  end subroutine advance

  real(dp) function stable_step(q)
    real(dp), intent(in) :: q(:, :, :)
    real(dp) :: w(4), fastest
    integer :: i, j

    fastest = 0
    do j = 1, size(q, 3)
      do i = 1, size(q, 2)
        w = primitive(q(:, i, j))
        fastest = max(fastest, abs(w(2)) + abs(w(3)) + 2 * sound_speed(w))
      end do
    end do
    stable_step = courant_number / (cells * fastest)
  end function stable_step

  function exact_state(i, j, time, axis) result(w)
    integer, intent(in) :: i, j, axis
    real(dp), intent(in) :: time
    real(dp) :: w(4)

    w = sod_state((merge(i, j, axis == 1) - cells / 2 - 0.5_dp) / cells, time, axis)
  end function exact_state

  !> The mean absolute errors of density, velocity and pressure over the whole square.
  function mean_errors(s, axis, q) result(means)
    type(subdomain), intent(in) :: s
    integer, intent(in) :: axis
    real(dp), intent(in) :: q(:, s%first(1):, s%first(2):)
    real(dp) :: means(3), error(4)
    integer :: i, j

    means = 0
    do j = s%first(2), s%last(2)
      do i = s%first(1), s%last(1)
        error = abs(primitive(q(:, i, j)) - exact_state(i, j, end_time, axis))
        means = means + [error(1), error(2) + error(3), error(4)] / cells**2
      end do
    end do
    call gpuwire_allreduce_host(s%comm, means, GPUWIRE_SUM)
  end function mean_errors

end program euler
