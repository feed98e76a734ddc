// What a rank's forked children do, in the cases on forks and in the soak.
#pragma once

#include "../harness/child.hpp"
#include "fixture.hpp"

namespace suite {

/// Forks a child that frees its copies of the handles, as the destructors of a C++ program do, and waits for it.
void fork_child_that_destroys(const Fixture &fixture, gpuwire_group *group);

/// Forks a child that only keeps what it inherited open, for longer than the others may take to notice a death.
Child fork_idle_child(const Rank &rank);

} // namespace suite
