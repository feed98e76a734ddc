// Links as text.
#pragma once

#include "links.hpp"

namespace check {

/// A line for each direction of a pair, with its routes from small messages to large. The links must be sorted.
std::string route_table(const std::vector<Link>& links);

/// A table of the links (if not `every_link`, of the slow and wrong ones only), and the medians of each kind. It gives
/// the size of each message that was timed in place of `asked_bytes`.
std::string link_table(const std::vector<Link>& links, std::size_t asked_bytes, bool every_link);

}  // namespace check
