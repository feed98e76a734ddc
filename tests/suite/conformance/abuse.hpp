// The frame of a case of bad input.
#pragma once

#include "../harness/transfer.hpp"

namespace suite {

/// A ring whose group is abused on rank 0 alone, so that a refusal which took a sequence number would show.
using Abuse = void (*)(Rank &, const Transfer &);

void add_abuse(Plan &plan, const std::string &name, Abuse abuse);
/// No call may take the group, which is then cleared.
void expect_unposted(Rank &rank, const Group &group, const std::string &words);

} // namespace suite
