#include "loops/contender.hpp"

namespace bench {

void LoopContender::run(int steps) {
  if (loop_.kind == LoopKind::vary) {
    for (int step = 0; step < steps; ++step) {
      exchange(state_.messages(step));
      wait();
    }
  } else {
    for (int step = 0; step < steps; ++step) queue_step(step % 2);
    wait();
  }
}

void LoopContender::queue_step(int field) {
  state_.sweep_into(field);
  exchange_halos(field);
  if (loop_.kind != LoopKind::cg) return;
  for (int which = 0; which < 2; ++which) {
    state_.prepare_reduction(which, field);
    sum(state_.reduction(which));
  }
}

}  // namespace bench
