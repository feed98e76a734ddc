! Process ids, signals and sleep, which standard Fortran lacks.
module posix
  use, intrinsic :: iso_c_binding, only: c_int32_t
  implicit none
  private
  public :: process_id, send_signal, sleep_ms

  interface
    integer(c_int32_t) function process_id() bind(c, name='getpid')
      import :: c_int32_t
    end function process_id

    integer(c_int32_t) function send_signal(pid, signal) bind(c, name='kill')
      import :: c_int32_t
      integer(c_int32_t), value :: pid, signal
    end function send_signal

    integer(c_int32_t) function usleep(microseconds) bind(c, name='usleep')
      import :: c_int32_t
      integer(c_int32_t), value :: microseconds
    end function usleep
  end interface

contains

  subroutine sleep_ms(milliseconds)
    integer, intent(in) :: milliseconds

    if (usleep(int(1000 * milliseconds, c_int32_t)) /= 0) error stop 'a signal cut a sleep short'
  end subroutine sleep_ms

end module posix
