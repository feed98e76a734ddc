// Three ranks with a working communicator, one of which is about to fail.
#pragma once

#include "ring.hpp"
#include "variant.hpp"

namespace cases {

constexpr int guilty = 1;

// A communicator that has made one good exchange.
struct Job {
  Job(Rank &this_rank, const Variant &variant) : rank(this_rank), comm(create(variant)), ring(rank, comm) {
    before.gpu_objects += 2;  // the ring's buffers
    if (variant.committed) CHECK_EQUAL(gpuwire_group_commit(ring.group), GPUWIRE_OK);
    ring.exchange_and_verify();
    rank.barrier();
  }

  gpuwire_comm *create(const Variant &variant) {
    variant.prepare(rank);
    before = Holdings::now();
    gpuwire_comm *created = nullptr;
    CHECK_EQUAL(rank.create(config_for(variant.transport, long_timeout_s), &created), GPUWIRE_OK);
    return created;
  }

  bool is_guilty() const { return rank.number == guilty; }

  // The guilty rank has its own status, and the others hear of it long before the timeout.
  void check_failure(gpuwire_status own_status, const std::vector<std::string> &phrases) const {
    const gpuwire_status expected = is_guilty() ? own_status : GPUWIRE_ERR_PEER;
    CHECK(soon([&] { return gpuwire_check(comm) != GPUWIRE_OK; }));
    CHECK_EQUAL(gpuwire_check(comm), expected);
    CHECK_EQUAL(gpuwire_culprit(comm), guilty);
    CHECK_EQUAL(ring.exchange(), expected);
    char report[8192];
    gpuwire_report(comm, report, sizeof report);
    check_mentions(report, phrases);
  }

  // Rank 0 never posts, so the guilty rank's stream is stuck until the library frees it.
  void abort_a_stuck_exchange() const {
    if (rank.number != 0) CHECK_EQUAL(gpuwire_post(ring.group, nullptr), GPUWIRE_OK);
    if (is_guilty()) CHECK_EQUAL(cuStreamQuery(nullptr), CUDA_ERROR_NOT_READY);
    rank.barrier();
    const Stopwatch watch;
    if (is_guilty()) CHECK_EQUAL(gpuwire_abort(comm, "out of patience"), GPUWIRE_OK);
    CHECK(watch.seconds() < grace_s);
    check_failure(GPUWIRE_ERR_ABORTED, {"out of patience"});
  }

  void shorten_timeout() const { CHECK_EQUAL(gpuwire_set_timeout(comm, short_timeout_s), GPUWIRE_OK); }

  void destroy(gpuwire_status expected, double limit_s = grace_s) {
    const Stopwatch watch;
    CHECK_EQUAL(gpuwire_group_destroy(&ring.group), GPUWIRE_OK);
    CHECK_EQUAL(gpuwire_destroy(&comm), expected);
    CHECK(watch.seconds() < limit_s);
    CHECK(comm == nullptr);
  }

  Rank &rank;
  Holdings before{};
  gpuwire_comm *comm;
  Ring ring;
};

inline void check_stream_is_freed() {
  CHECK(soon([] { return cuStreamQuery(nullptr) == CUDA_SUCCESS; }));
}

inline void add_job(const std::string &name, const std::vector<Variant> &variants,
                    const std::function<void(Job &)> &body) {
  add_variants(name, 3, variants, [=](Rank &rank, const Variant &variant) {
    Job job(rank, variant);
    body(job);
  });
}

}  // namespace cases
