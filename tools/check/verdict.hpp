// What the check concludes, and what to do about it.
#pragma once

#include <gpuwire.hpp>

#include "links.hpp"

namespace check {

struct Verdict {
  bool passed = false;
  std::string text;
};

/// Of links that have been measured and marked. With `strict`, a slow one fails the check.
Verdict judge(const std::vector<Link>& links, bool strict);

Verdict judge(const gpuwire::Error& error);

}  // namespace check
