#include "loops/contender.hpp"

namespace bench {

void LoopContender::run(int steps) {
  if (loop_.kind == LoopKind::vary) {
    for (int step = 0; step < steps; ++step) {
      exchange(state_.messages(step));
      wait();
    }
  } else if (graph_) {
    for (int step = 0; step < steps; step += graph_steps) graph_->launch();
    wait();
  } else {
    for (int step = 0; step < steps; ++step) queue_step(step % 2);
    wait();
  }
}

void LoopContender::capture() {
  graph_.emplace(rig_.stream, [this] {
    for (int step = 0; step < graph_steps; ++step) queue_step(step % 2);
  });
}

void LoopContender::queue_step(int parity) {
  if (loop_.kind == LoopKind::indexed) return exchange_indexed(parity);
  if (loop_.kind == LoopKind::migrate) {
    state_.move_particles();
    return migrate();
  }
  state_.sweep_into(parity);
  exchange_halos(parity);
  if (loop_.kind != LoopKind::cg) return;
  for (int which = 0; which < 2; ++which) {
    state_.prepare_reduction(which, parity);
    sum(state_.reduction(which));
  }
}

void LoopContender::exchange_indexed(int set) {
  state_.gather(set);
  exchange_after_kernel(state_.packed_halos());
  state_.scatter(set);
}

void LoopContender::migrate() {
  const std::vector<Transfer> &counts = state_.counts();
  if (!host_counts_) host_counts_ = pinned_words(2 * counts.size());
  exchange_after_kernel(counts);
  Word *sent = host_counts_.get(), *received = sent + counts.size();
  backend::copy(sent, counts[0].sent.data, 2 * counts.size() * sizeof(Word), rig_.stream.get());
  counted_ = state_.particles();
  for (size_t i = 0; i < counted_.size(); ++i) {
    counted_[i].sent = Region::line(counted_[i].sent.data, sent[i] * particle_words);
    counted_[i].received = Region::line(counted_[i].received.data, received[i] * particle_words);
  }
  exchange(counted_);
}

}  // namespace bench
