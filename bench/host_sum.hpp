#pragma once

#include "contender.hpp"
#include "example.h"

namespace bench {

// A reduction in host memory. The arena may be on a GPU, so this has words of its own, and checks every sum.
class HostSum : public Contender {
 public:
  using Contender::Contender;

  void run() final {
    const Word ranks = rig_.ranks, mine = ++runs_ * (rig_.rank + 1);
    Word total = 0;
    add_up(&mine, &total);
    if (total != runs_ * ranks * (ranks + 1) / 2) fail(work_.row.name.c_str(), "a sum is wrong");
  }
  Source source() const final { return Source::nobody; }

 private:
  virtual void add_up(const Word *mine, Word *total) = 0;

  Word runs_ = 0;
};

}  // namespace bench
