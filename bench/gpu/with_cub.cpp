// The exact sum's peer: each rank adds up its own elements, and there is no reduction over the ranks.
#include "collective_peers.hpp"
#include "cub_sum.hpp"
#include "cuda.hpp"

namespace bench {
namespace {

class CubSum : public ArraySum {
 public:
  CubSum(const Rig &rig, const Workload &work)
      : ArraySum(rig, work, Promise::rounded_of_own_rank), scratch_(scratch_bytes()) {}

  void run() override {
    size_t bytes = scratch_.size();
    CHECK_CUDA(cub_sum(scratch_.data(), bytes, in_, sum_, int(count_), raw(rig_.stream)));
    synchronize(rig_.stream);
  }

 private:
  size_t scratch_bytes() const {
    size_t bytes = 0;
    CHECK_CUDA(cub_sum(nullptr, bytes, in_, sum_, int(count_), raw(rig_.stream)));
    return bytes;
  }

  const backend::Array<char> scratch_;
};

}  // namespace

void add_cub(Catalogue &catalogue, const Rig &rig) {
  catalogue.push_back({"cub", [&rig](const Workload &work) {
                         return work.row.kind == Kind::array_sum ? std::make_unique<CubSum>(rig, work) : nullptr;
                       }});
}

}  // namespace bench
