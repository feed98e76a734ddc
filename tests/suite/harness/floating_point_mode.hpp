// The floating-point modes that a caller may be in.
#pragma once

#include <gpuwire.h>

#include <functional>

namespace suite {

enum class Mode { usual, upward, downward, toward_zero, flush_to_zero, traps };

bool has_mode(Mode mode);
/// The library must leave the mode as it was.
void expect_ok_in_mode(Mode mode, const std::function<gpuwire_status()> &calls);

} // namespace suite
