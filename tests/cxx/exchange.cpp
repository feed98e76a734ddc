// gpuwire.hpp when all goes well: owners, typed buffers, views and reductions.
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

void queries(Communicator& comm) {
  EXPECT(comm.size() == 2 && comm.device() == -1 && comm.culprit() == -1 && comm.status() == Status::ok);
  EXPECT(comm.transport() == gpuwire::Transport::host && name(comm.transport()) == std::string("host"));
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
  on_ranks(2, queries);
  ownership();
  null_peer();
}
