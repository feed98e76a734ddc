// A contender is one way to do a row's exchange: gpuwire, or a peer.
#pragma once

#include <gpuwire.h>

#include <functional>
#include <list>
#include <memory>
#include <string>

#include "kernels.hpp"
#include "options.hpp"

namespace bench {

// What all rows share.
struct Rig {
  Options options;
  int rank = 0, ranks = 0;
  gpuwire_comm *comm = nullptr;
  backend::Stream stream{}, side_stream{/* urgent */ true};
  // Kept to the end: other ranks' MPI caches its mappings of them, and freeing mapped device memory is undefined.
  std::list<Workload> workloads{};

  const Workload &prepare(const std::string &row) { return workloads.emplace_back(*parse_row(row), rank, ranks); }
};

class Contender {
 public:
  Contender(const Rig &rig, const Workload &work) : rig_(rig), work_(work) {}
  virtual ~Contender() = default;
  Contender(const Contender &) = delete;
  Contender &operator=(const Contender &) = delete;

  // What is timed: one exchange, or one heat step, until the host knows that it is done.
  virtual void run() = 0;
  // So many runs in a row differ, and are timed together.
  virtual int period() const { return 1; }
  virtual Source source() const { return work_.is_reduction() ? Source::sum_of_ranks : Source::sender; }
  // Collective. Runs on fresh input, and checks this rank's result.
  virtual bool gives_right_result();

 protected:
  // Fills the arena with new values, so that what an earlier run left cannot pass, and gives their round.
  uint64_t fill_afresh() const;

  const Rig &rig_;
  const Workload &work_;
};

// A hand-written exchange, in two halves between which other work can be queued.
class Peer : public Contender {
 public:
  using Contender::Contender;
  void run() final;

 protected:
  // Does all that needs no waiting.
  virtual void begin(const backend::Stream &stream) = 0;
  // Does the host's waiting, if there is any, and queues the rest.
  virtual void end(const backend::Stream &) {}
  virtual bool leaves_work_on_stream() const { return true; }
};

struct Entry {
  std::string name;
  // Collective. Null where this contender cannot do that work.
  std::function<std::unique_ptr<Contender>(const Workload &)> make;
};
using Catalogue = std::vector<Entry>;

enum class Posting { committed, uncommitted, rebuilt };

// A communicator of all ranks, on the transport that was asked for.
gpuwire_comm *create_communicator(const Rig &rig);
std::unique_ptr<Contender> make_gpuwire(const Rig &rig, gpuwire_comm *comm, const Workload &work, Posting posting);

void add_gpuwire(Catalogue &catalogue, const Rig &rig);
void add_bare_copy(Catalogue &catalogue, const Rig &rig);

}  // namespace bench
