// gpuwire.hpp when all goes well: owners, typed buffers, views, counted and indexed messages, and collectives.
#include <complex>
#include <numeric>

#include "harness.hpp"

namespace {

using gpuwire::Communicator;
using gpuwire::Group;
using gpuwire::Op;
using gpuwire::Status;
using harness::on_ranks;
using namespace std::chrono_literals;

template <class Owner>
constexpr bool move_only = !std::is_copy_constructible_v<Owner> && !std::is_copy_assignable_v<Owner> &&
                           std::is_nothrow_move_constructible_v<Owner> && std::is_nothrow_move_assignable_v<Owner> &&
                           std::is_nothrow_destructible_v<Owner>;
static_assert(move_only<Communicator> && move_only<Group>);
static_assert(std::is_nothrow_copy_constructible_v<gpuwire::Error>);

/// As std::span.
struct Span {
  short* first;
  std::size_t count;
  short* data() const { return first; }
  std::size_t size() const { return count; }
};

/// As thrust::device_vector.
struct Wrapped {
  struct Pointer {
    float* address;
    float* get() const { return address; }
  };
  std::vector<float> values;
  Pointer data() { return {values.data()}; }
  std::size_t size() const { return values.size(); }
};

void pointers_and_containers(Communicator& comm) {
  const int peer = 1 - comm.rank();
  const std::vector<std::complex<double>> waves(3, {1.5, 1.0 * comm.rank()});
  std::array<std::complex<double>, 3> their_waves{};
  short numbers[6] = {1, 2, static_cast<short>(comm.rank()), -1, -1, -1};
  const std::string word = comm.rank() == 0 ? "ping" : "pong";
  char their_word[4] = {};
  Wrapped wrapped{{0.5f, static_cast<float>(comm.rank())}}, their_wrapped{{-1, -1}};
  std::vector<int> nothing;

  Group group(comm);
  group.send(waves, peer, 0).send(numbers + 1, 2, peer, 1).send(word, peer, 2).send(wrapped, peer, 3);
  group.recv(their_wrapped, peer, 3).recv(their_word, peer, 2).recv(Span{numbers + 3, 2}, peer, 1);
  group.recv(their_waves, peer, 0).send(nothing, peer, 4).recv(nothing, peer, 4).send(waves, gpuwire::no_peer, 5);
  group.post().wait();

  EXPECT(their_waves[0] == their_waves[2] && their_waves[2] == std::complex<double>(1.5, peer));
  EXPECT(numbers[3] == 2 && numbers[4] == peer && numbers[5] == -1);
  EXPECT(std::string(their_word, 4) == (peer == 0 ? "ping" : "pong"));
  EXPECT(their_wrapped.values == std::vector<float>{0.5f, static_cast<float>(peer)});
}

void strided_views(Communicator& comm) {
  const std::size_t nx = 4, ny = 3;
  const int nz = 2;
  std::vector<int> box(nx * ny * nz), plane(6), reversed(4);
  std::iota(box.begin(), box.end(), 0);
  struct Cell {
    int flag;
    double pressure;
  } cells[2] = {{7, 0}, {8, 0}};
  const double pressures[2] = {1.25, 2.5};

  Group group(comm);
  group.send(gpuwire::strided(std::as_const(box).data() + 1, {ny, nz}, {nx, nx * ny}), 0, 0).recv(plane, 0, 0);
  group.send(box.data(), 4, 0, 1).recv(gpuwire::strided(&reversed[3], {4}, {-1}), 0, 1);
  group.send(pressures, 0, 2).recv(gpuwire::strided_bytes(&cells[0].pressure, {2}, {sizeof(Cell)}), 0, 2);
  group.post().wait();

  EXPECT(plane == std::vector<int>{1, 5, 9, 13, 17, 21});
  EXPECT(reversed == std::vector<int>{3, 2, 1, 0});
  EXPECT(cells[0].pressure == 1.25 && cells[1].pressure == 2.5 && cells[0].flag == 7 && cells[1].flag == 8);
}

void committed_ring(Communicator& comm) {
  const int left = (comm.rank() + 2) % 3, right = (comm.rank() + 1) % 3;
  comm.warm_up({left, right});
  comm.warm_up(std::vector<int>{left, right, gpuwire::no_peer});
  comm.warm_up_all();
  int sent = 0, received = 0;
  Group group(comm);
  group.send(&sent, 1, right, 0).recv(&received, 1, left, 0).commit();
  for (int step = 1; step <= 3; ++step) {
    sent = 10 * step + comm.rank();
    group.start().join();
    while (!group.test()) std::this_thread::yield();
    EXPECT(received == 10 * step + left);
  }
  group.clear().send(&sent, 1, left, 0).recv(&received, 1, right, 0).post();
  comm.wait_stream();
  EXPECT(received == 30 + right);
  EXPECT(comm.drain(10s));
}

void reductions(Communicator& comm) {
  const int rank = comm.rank();
  EXPECT(comm.allreduce_host(rank - 1, Op::min) == -1);
  EXPECT(comm.allreduce_host(rank - 1L, Op::max) == 1L);
  EXPECT(comm.allreduce_host(1LL << 40, Op::sum) == 3LL << 40);
  EXPECT(comm.allreduce_host(rank == 0 ? ~0ULL : 1ULL, Op::max) == ~0ULL);
  EXPECT(comm.allreduce_host(0.5f, Op::sum) == 1.5f);
  EXPECT(comm.allreduce_host(rank + 0.25, Op::sum) == 3.75);

  std::vector<double> values{1.0, 1.0 * rank};
  comm.allreduce_host(values, Op::sum);
  EXPECT(values == std::vector<double>{3, 3});
  const int in[2] = {rank, -rank};
  int out[2] = {};
  comm.allreduce(in, out, 2, Op::max);
  comm.allreduce(values, Op::sum);
  comm.wait_stream();
  EXPECT(out[0] == 2 && out[1] == 0 && values == std::vector<double>{9, 9});
  comm.barrier();
}

void counted_messages(Communicator& comm) {
  struct Particle {
    double x;
    int id;
  };
  const int rank = comm.rank(), peer = 1 - rank;
  const std::vector<Particle> leaving{{0.5, 10 + rank}, {1.5, 20 + rank}, {2.5, 30 + rank}};
  std::vector<Particle> arriving(3);
  const int pairs[6] = {rank, 1, 2, 3, 4, 5};
  std::array<int, 6> their_pairs{}, their_numbers{};
  unsigned long long count = 0;
  std::int64_t arrived[4] = {-1, -1, -1, -1};

  Group group(comm);
  group.send_counted(leaving, &count, peer, 0).recv_counted(arriving, &arrived[0], peer, 0);
  group.send_counted(gpuwire::blocks(pairs, 3, 2), &count, peer, 1).send_counted(pairs, 6, &count, peer, 2);
  group.recv_counted(gpuwire::blocks(their_pairs.data(), 3, 2), &arrived[1], peer, 1);
  group.recv_counted(their_numbers.data(), 6, &arrived[2], peer, 2);
  group.recv_counted(arriving, &arrived[3], gpuwire::no_peer, 3).commit();

  count = 2;
  group.post().wait();
  EXPECT(arrived[0] == 2 && arrived[1] == 2 && arrived[2] == 2 && arrived[3] == 0);
  EXPECT(arriving[0].id == 10 + peer && arriving[1].x == 1.5 && arriving[2].id == 0);
  EXPECT(their_pairs == std::array{peer, 1, 2, 3, 0, 0} && their_numbers == std::array{peer, 1, 0, 0, 0, 0});
  count = 3;
  group.post().wait();
  EXPECT(arrived[0] == 3 && arriving[2].id == 30 + peer && their_pairs[5] == 5);
}

void indexed_messages(Communicator& comm) {
  const int peer = 1 - comm.rank(), mine = 10 * comm.rank(), theirs = 10 * peer;
  const std::vector<int> owned{mine, mine + 1, mine + 2, mine + 3, mine + 4, mine + 5};
  const std::int64_t lists[4] = {5, 0, 5, 2};
  std::vector<int> ghosts(6, -1), pairs(6, -1), sums(3, 100), largest(3, 2), pair_sums(6, 100);

  Group group(comm);
  group.send_indexed(owned, std::vector<int>{4, 1}, peer, 0).recv_indexed(ghosts, {0, ghosts.size() - 1}, peer, 0);
  group.send_indexed(owned.data(), 6, {lists + 2, 2}, peer, 1);
  group.recv_indexed(ghosts.data(), 6, std::array<std::size_t, 2>{3, 2}, peer, 1);
  group.send_indexed(gpuwire::blocks(owned.data(), 3, 2), {2, 0}, peer, 2);
  group.recv_indexed(gpuwire::blocks(pairs.data(), 3, 2), {0, 1}, peer, 2);
  group.send_indexed(owned, lists, peer, 3).accumulate_indexed(sums, {2, 2, 0, 2}, Op::sum, peer, 3);
  group.send_indexed(owned, {1, 3}, peer, 4).accumulate_indexed(largest.data(), 3, {0, 1}, Op::max, peer, 4);
  group.send(owned, peer, 5).accumulate_indexed(gpuwire::blocks(pair_sums.data(), 3, 2), {2, 0, 2}, Op::sum, peer, 5);
  group.send_indexed(owned, {}, peer, 6).recv_indexed(ghosts, std::vector<int>{}, peer, 6);
  group.post().wait();

  EXPECT(ghosts == std::vector<int>{theirs + 4, -1, theirs + 2, theirs + 5, -1, theirs + 1});
  EXPECT(pairs == std::vector<int>{theirs + 4, theirs + 5, theirs, theirs + 1, -1, -1});
  EXPECT(sums == std::vector<int>{105 + theirs, 100, 107 + 3 * theirs});
  EXPECT(largest == std::vector<int>{std::max(2, theirs + 1), theirs + 3, 2});
  EXPECT(pair_sums == std::vector<int>{102 + theirs, 103 + theirs, 100, 100, 104 + 2 * theirs, 106 + 2 * theirs});

  const auto three_pairs = gpuwire::blocks(pairs.data(), 3, 2);
  EXPECT(harness::contains(THROWN(group.clear().send_indexed(owned, {0, -1}, peer, 0)).what(), "indices[1] is -1"));
  EXPECT(harness::contains(THROWN(group.accumulate_indexed(three_pairs, {0, 3}, Op::sum, peer, 0)).what(),
                           "indices[1] is 3, which is outside the array of 3 blocks"));
}

void broadcasts(Communicator& comm) {
  const int rank = comm.rank();
  struct Settings {
    double dt;
    bool restart;
  } settings{0.5 * rank, rank == 1};
  std::string word = rank == 2 ? "mesh" : "....";
  std::vector<int> numbers(4, rank), more(2, rank);
  comm.broadcast_host(settings, 1);
  comm.broadcast_host(word, 2);
  comm.broadcast_host(numbers.data(), 1, 1);
  comm.broadcast(numbers.data() + 1, 2, 2);
  comm.broadcast(more, 1, nullptr);
  int array[] = {rank, rank, rank};
  comm.broadcast(array, 2, 0);
  comm.wait_stream();
  EXPECT(array[1] == 0 && array[2] == rank);
  EXPECT(settings.dt == 0.5 && settings.restart && word == "mesh");
  EXPECT(numbers == std::vector<int>{1, 2, 2, rank} && more == std::vector<int>{1, 1});
}

void allgathers_and_alltoalls(Communicator& comm) {
  const int rank = comm.rank();
  EXPECT(comm.allgather_host(2.5 * rank) == std::vector<double>{0, 2.5, 5});
  EXPECT(comm.allgather_host(rank == 1) == std::vector<bool>{false, true, false});

  const std::vector<int> pair{rank, -rank}, parts{rank, 0, rank + 10, 1, rank + 20, 2};
  std::vector<int> gathered(6), gathered_on_host(6), swapped(6), swapped_on_host(6), odd(7);
  comm.allgather(pair, gathered);
  comm.alltoall(parts, swapped);
  comm.allgather_host(std::array{rank, -rank}, gathered_on_host);
  comm.alltoall_host(parts, swapped_on_host);
  EXPECT(gathered == std::vector<int>{0, 0, 1, -1, 2, -2} && gathered_on_host == gathered);
  EXPECT(swapped == std::vector<int>{10 * rank, rank, 10 * rank + 1, rank, 10 * rank + 2, rank});
  EXPECT(swapped_on_host == swapped);

  EXPECT(harness::contains(THROWN(comm.allgather(pair, odd)).what(), "in has size 2 and out has size 7"));
  EXPECT(harness::contains(THROWN(comm.allgather_host(parts, gathered)).what(), "times the number of ranks, 3"));
  EXPECT(harness::contains(THROWN(comm.alltoall(parts, odd)).what(), "in has size 6 and out has size 7"));
  EXPECT(harness::contains(THROWN(comm.alltoall_host(std::vector<int>(7), odd)).what(), "a multiple of"));
  EXPECT(THROWN((void)Communicator().allgather_host(1)).status() == Status::argument);
}

void locations_and_exact_sums(Communicator& comm) {
  const int rank = comm.rank();
  const auto [least, cell] = comm.allreduce_location_host(rank == 0 ? 2.5 : 1.5, (1LL << 40) - rank, Op::min);
  EXPECT(least == 1.5 && cell == (1LL << 40) - 2);
  const gpuwire::Extremum<int> most = comm.allreduce_location_host(rank == 1 ? 7 : -7, rank, Op::max);
  EXPECT(most.value == 7 && most.location == 1);

  // Added in rank order as doubles, each of these sums would lose its ones.
  const std::vector<double> terms{1e30 * (1 - rank), 1};
  const float singles[2] = {1e30f * static_cast<float>(rank - 1), 0.5f};
  double sums[2] = {};
  comm.sum_exact(terms, &sums[0]);
  comm.sum_exact(singles, 2, &sums[1]);
  EXPECT(comm.sum_exact_host(terms) == 3 && comm.sum_exact_host(singles, 2) == 1.5);
  EXPECT(comm.sum_exact_host(rank == 1 ? 1 : terms[0]) == 1);
  EXPECT(sums[0] == 3 && sums[1] == 1.5);
}

void queries(Communicator& comm) {
  EXPECT(comm.size() == 2 && comm.device() == -1 && comm.culprit() == -1 && comm.status() == Status::ok);
  EXPECT(comm.transport() == gpuwire::Transport::host && name(comm.transport()) == std::string("host"));
  EXPECT(comm.route(1 - comm.rank(), 8) == "shm" && comm.route(comm.rank(), 8) == "copy");
  EXPECT(comm.route(2, 8).empty() && comm.route(gpuwire::no_peer, 8).empty() && Communicator().route(0, 8).empty());
  EXPECT(name(Status::peer) == std::string("GPUWIRE_ERR_PEER"));
  EXPECT(gpuwire::version() == std::string(gpuwire_version()));
  EXPECT(comm.describe().size() == gpuwire_describe(comm.get(), nullptr, 0));
  EXPECT(harness::contains(comm.describe(), "host") && !comm.report().empty());
  comm.set_timeout(gpuwire::forever);
  comm.set_timeout(std::chrono::hours::max());
  comm.check();
}

void ownership() {
  Communicator first(0, 1, harness::alone);
  gpuwire_comm* const handle = first.get();
  Group group(first);
  Communicator second(0, 1, harness::alone);
  second = std::move(first);
  EXPECT(!first && second.get() == handle);
  EXPECT(THROWN(first.barrier()).status() == Status::argument);
  EXPECT(THROWN(Group{first}).status() == Status::argument);

  std::vector<Group> groups(1);
  groups[0] = std::move(group);
  groups.emplace_back(second);
  EXPECT(!group && THROWN(group.post()).status() == Status::argument);
  groups[0].post().wait();

  Communicator third = Communicator::adopt(second.release());
  EXPECT(!second && third.get() == handle);
  third.barrier();
  third.destroy();
  third.destroy();
  EXPECT(!third && THROWN(groups[0].post()).status() == Status::argument);
}

void null_peer() {
  gpuwire::Config config;
  config.null_peer = -7;
  Communicator comm(0, 1, harness::alone, config);
  int untouched = 5;
  Group(comm).recv(&untouched, 1, -7, 0).post().wait();
  EXPECT(untouched == 5);
  EXPECT(THROWN(Group(comm).recv(&untouched, 1, -8, 0)).status() == Status::argument);
}

}  // namespace

int main() {
  on_ranks(2, pointers_and_containers);
  on_ranks(1, strided_views);
  on_ranks(3, committed_ring);
  on_ranks(3, reductions);
  on_ranks(2, counted_messages);
  on_ranks(2, indexed_messages);
  on_ranks(3, broadcasts);
  on_ranks(3, allgathers_and_alltoalls);
  on_ranks(3, locations_and_exact_sums);
  on_ranks(2, queries);
  ownership();
  null_peer();
}
