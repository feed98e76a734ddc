// Jobs of more ranks than gpuwire-suite can start, on the host transport. usage: gpuwire-scale CASE
//
// The ranks are forked, and sleep in their barriers, so that hundreds of them fit on two cores.
#include "harness/util.hpp"

#include <fcntl.h>
#include <gpuwire.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <map>
#include <set>

namespace {

using namespace suite;

constexpr double patience = 60;

struct SharedBlock {
  static constexpr size_t max_words = 1 << 20;

  pthread_barrier_t barrier;
  std::atomic<size_t> figure;
  std::atomic<uint64_t> sums[max_words];
};

/// Ends the calling process, and with it the job.
template <class... Parts> void require(bool condition, const Parts &...complaint) {
  if (condition) return;
  std::printf("FAIL: %s\n", text(complaint...).c_str());
  std::fflush(stdout);
  _exit(1);
}

class JobRank {
public:
  JobRank(SharedBlock &shared, int own_index, int ranks) : index(own_index), size(ranks), shared_(shared) {}

  void barrier() const { pthread_barrier_wait(&shared_.barrier); }

  /// The job's figure is the largest that any rank gives.
  void measured(size_t value) const {
    for (size_t known = shared_.figure; known < value && !shared_.figure.compare_exchange_weak(known, value);) {}
  }

  void expect(gpuwire_status found, gpuwire_status expected = GPUWIRE_OK) const {
    require(found == expected, "rank ", index, " expected ", gpuwire_status_name(expected), ", but got ",
            gpuwire_status_name(found), ": ", gpuwire_last_error());
  }

  void create() {
    gpuwire_config config{};
    config.struct_size = sizeof config;
    config.timeout_s = patience;
    config.transport = GPUWIRE_TRANSPORT_HOST;
    expect(gpuwire_create(index, size, sum, this, &config, &comm));
    expect(gpuwire_group_create(comm, &group));
  }

  /// Posts a word to and from each peer.
  void post(const std::set<int> &peers) {
    for (const int peer : peers) {
      expect(gpuwire_group_send(group, &(out_[peer] = hash(index, peer)), sizeof(uint64_t), peer, 0));
      expect(gpuwire_group_recv(group, &in_[peer], sizeof(uint64_t), peer, 0));
    }
    expect(gpuwire_post(group, nullptr));
  }

  void finish() const {
    expect(gpuwire_wait(group));
    for (const auto &[peer, word] : in_) require(word == hash(peer, index), "wrong data from rank ", peer);
  }

  void destroy() {
    expect(gpuwire_group_destroy(&group));
    expect(gpuwire_destroy(&comm));
  }

  std::set<int> everyone() const {
    std::set<int> all;
    for (int peer = 0; peer < size; ++peer) all.insert(peer);
    return all;
  }

  const int index, size;
  gpuwire_comm *comm = nullptr;
  gpuwire_group *group = nullptr;

private:
  static int32_t sum(uint64_t *words, size_t count, double, void *user) {
    const JobRank &rank = *static_cast<JobRank *>(user);
    std::atomic<uint64_t> *sums = rank.shared_.sums;
    require(count <= SharedBlock::max_words, "the callback got ", count, " words");
    for (size_t word = 0; word < count; ++word) {
      if (words[word] != 0) sums[word] += words[word];
    }
    rank.barrier();
    std::copy_n(sums, count, words);
    rank.barrier();
    if (rank.index == 0) std::fill_n(sums, count, 0);
    rank.barrier();
    return 0;
  }

  SharedBlock &shared_;
  std::map<int, uint64_t> out_, in_;
};

/// Returns the job's figure.
size_t run_job(int size, void (*body)(JobRank &)) {
  void *memory = mmap(nullptr, sizeof(SharedBlock), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  require(memory != MAP_FAILED, "cannot map the shared block");
  SharedBlock &shared = *static_cast<SharedBlock *>(memory);
  pthread_barrierattr_t attributes;
  pthread_barrierattr_init(&attributes);
  pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&shared.barrier, &attributes, size);

  std::fflush(stdout);
  const pid_t parent = getpid();
  for (int index = 0; index < size; ++index) {
    const pid_t child = fork();
    require(child >= 0, "cannot fork rank ", index);
    if (child > 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    JobRank rank(shared, index, size);
    body(rank);
    _exit(0);
  }
  for (int status = 0; wait(&status) > 0;) require(status == 0, "a rank ended with wait status ", status);
  return shared.figure;
}

// All time out at once, on far fewer cores than ranks, so a rank that is slow to answer is not a stopped one.
void one_never_posts(JobRank &rank) {
  const int absent = rank.size - 1;
  rank.create();
  if (rank.index != absent) rank.post(rank.everyone());
  rank.barrier();
  rank.expect(gpuwire_set_timeout(rank.comm, 1));
  if (rank.index != absent) {
    gpuwire_status status = GPUWIRE_ERR_BUSY;
    while (status == GPUWIRE_ERR_BUSY) status = gpuwire_wait(rank.group);
    rank.expect(status, GPUWIRE_ERR_TIMEOUT);
    const std::string error = gpuwire_last_error();
    require(gpuwire_culprit(rank.comm) == absent && contains(error, text("rank ", absent, " ")) &&
                contains(error, "not posted"),
            "rank ", rank.index, " blames ", gpuwire_culprit(rank.comm), " instead of ", absent, ": ", error);
  }
  rank.barrier();
  rank.destroy();
}

constexpr int descriptor_limit = 64;

size_t open_descriptors() {
  size_t count = 0;
  for (int descriptor = 0; descriptor < descriptor_limit; ++descriptor) count += fcntl(descriptor, F_GETFD) >= 0;
  return count;
}

// Rank 0 stays to the end, to count what the others' leaving costs it, and to see that none of them failed.
void all_to_all_with_few_descriptors(JobRank &rank) {
  const rlimit limit{descriptor_limit, descriptor_limit};
  require(setrlimit(RLIMIT_NOFILE, &limit) == 0, "cannot set RLIMIT_NOFILE");
  const size_t before = open_descriptors();
  rank.create();
  rank.post(rank.everyone());
  rank.finish();
  rank.barrier();
  rank.measured(open_descriptors() - before);
  rank.barrier();
  if (rank.index != 0) rank.destroy();
  rank.barrier();
  if (rank.index == 0) {
    rank.expect(gpuwire_check(rank.comm));
    rank.measured(open_descriptors() - before);
    rank.destroy();
  }
  require(open_descriptors() == before, "rank ", rank.index, " has descriptors left after destroy");
}

size_t address_space_bytes() {
  size_t pages = 0;
  require(static_cast<bool>(std::ifstream("/proc/self/statm") >> pages), "cannot read /proc/self/statm");
  return pages * sysconf(_SC_PAGESIZE);
}

void ring_exchange(JobRank &rank) {
  const size_t before = address_space_bytes();
  rank.create();
  rank.post({(rank.index + 1) % rank.size, (rank.index + rank.size - 1) % rank.size});
  rank.finish();
  rank.expect(gpuwire_barrier(rank.comm));
  rank.measured(address_space_bytes() - before);
  rank.destroy();
}

void check_culprit() {
  // One core starves the ranks alike on every machine.
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  require(sched_setaffinity(0, sizeof one, &one) == 0, "cannot set the affinity");
  // Who is starved when is a matter of chance.
  for (int job = 0; job < 3; ++job) run_job(128, one_never_posts);
}

void check_descriptors() {
  const size_t few = run_job(4, all_to_all_with_few_descriptors), many = run_job(64, all_to_all_with_few_descriptors);
  std::printf("a rank holds %zu descriptors among 4 ranks, and %zu among 64\n", few, many);
  require(few == many, "the descriptors grow with the ranks");
}

void check_mappings() {
  const size_t bytes = run_job(300, ring_exchange);
  std::printf("a rank in a ring of 300 maps %zu MiB\n", bytes / MiB);
  // Each of the library's threads may reserve a stack, and 64 MiB for malloc.
  require(bytes < 512 * MiB, "that is too much");
}

} // namespace

int main(int argc, char **argv) {
  const std::map<std::string, void (*)()> cases = {
      {"culprit", check_culprit}, {"descriptors", check_descriptors}, {"mappings", check_mappings}};
  if (argc != 2 || cases.count(argv[1]) == 0) {
    std::fputs("usage: gpuwire-scale culprit|descriptors|mappings\n", stderr);
    return 2;
  }
  cases.at(argv[1])();
}
