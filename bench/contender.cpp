#include "contender.hpp"

#include "platform.hpp"

namespace bench {

uint64_t Contender::fill_afresh() const {
  static uint64_t round = 0;
  fill(work_, rig_.rank, ++round, rig_.stream);
  synchronize(rig_.stream);
  return round;
}

bool Contender::gives_right_result() {
  const uint64_t round = fill_afresh();
  run();
  return holds_expected(work_, source(), rig_.rank, rig_.ranks, round, rig_.stream);
}

void Peer::run() {
  const backend::Stream &stream = rig_.stream, &side = rig_.side_stream;
  if (work_.row.kind == Kind::heat_overlapped) {
    order(stream, side);
    begin(side);
    update(work_, Part::interior, stream);
    end(side);
    order(side, stream);
    update(work_, Part::shell, stream);
  } else {
    begin(stream);
    end(stream);
    if (work_.is_heat()) update(work_, Part::whole, stream);
  }
  if (work_.is_heat() || leaves_work_on_stream()) synchronize(stream);
}

namespace {

// The floor: the same bytes move within each rank, and no rank waits for another.
class BareCopy : public Peer {
 public:
  BareCopy(const Rig &rig, const Workload &work) : Peer(rig, work), kernel_(copies(work), rig.stream) {}

  Source source() const override { return Source::own_rank; }

 private:
  static bool suits_memcpy(const Workload &work) { return !work.gains_from_packing() && work.bytes() >= mebibyte; }

  static std::vector<Copy> copies(const Workload &work) {
    std::vector<Copy> all;
    if (suits_memcpy(work)) return all;
    for (const Transfer &transfer : work.transfers) all.push_back({transfer.sent, transfer.received});
    return all;
  }

  void begin(const backend::Stream &stream) override {
    if (!suits_memcpy(work_)) return kernel_.launch(stream);
    const Transfer &only = work_.transfers[0];
    queue_copy(only.received.data, only.sent.data, only.sent.bytes(), stream);
  }

  CopyKernel kernel_;
};

}  // namespace

void add_bare_copy(Catalogue &catalogue, const Rig &rig) {
  catalogue.push_back({"copy", [&rig](const Workload &work) {
                         return work.is_reduction() ? nullptr : std::make_unique<BareCopy>(rig, work);
                       }});
}

}  // namespace bench
