#include "floating_point_mode.hpp"

#include "expect.hpp"

#include <cfenv>
#include <limits>

namespace suite {
namespace {

/// Returns false if this CPU lacks the mode.
bool enter_mode(Mode mode) {
  switch (mode) {
  case Mode::usual: return true;
  case Mode::upward: return std::fesetround(FE_UPWARD) == 0;
  case Mode::downward: return std::fesetround(FE_DOWNWARD) == 0;
  case Mode::toward_zero: return std::fesetround(FE_TOWARDZERO) == 0;
  case Mode::traps:
    return std::feclearexcept(FE_ALL_EXCEPT) == 0 && feenableexcept(FE_INVALID | FE_OVERFLOW | FE_DIVBYZERO) != -1;
  case Mode::flush_to_zero: break;
  }
  std::fenv_t environment;
  std::fegetenv(&environment);
#if defined(__x86_64__)
  environment.__mxcsr |= 0x8040; // FTZ and DAZ, as -Ofast sets them
#elif defined(__aarch64__)
  environment.__fpcr |= 1 << 24;
#else
  return false;
#endif
  return std::fesetenv(&environment) == 0;
}

uint64_t current_mode() {
  volatile float smallest_normal = std::numeric_limits<float>::min();
  volatile float half = smallest_normal / 2, third = 1;
  third = third / 3;
  return hash(std::fegetround(), fegetexcept(), half == 0, third * 0x1p25f);
}

} // namespace

bool has_mode(Mode mode) {
  std::fenv_t usual;
  std::fegetenv(&usual);
  const bool has_entered = enter_mode(mode);
  std::fesetenv(&usual);
  return has_entered;
}

void expect_ok_in_mode(Mode mode, const std::function<gpuwire_status()> &calls) {
  std::fenv_t usual;
  std::fegetenv(&usual);
  enter_mode(mode);
  const uint64_t entered = current_mode();
  const gpuwire_status status = calls();
  const uint64_t afterwards = current_mode();
  std::fesetenv(&usual);
  expect_status(status, GPUWIRE_OK);
  EXPECT(afterwards == entered, "the caller's floating-point mode was changed");
}

} // namespace suite
