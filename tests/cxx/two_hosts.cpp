// On two ranks that are a host each, so that MPI carries the data.
#include <gpuwire_mpi.h>

#include <numeric>

#include "harness.hpp"

namespace {

constexpr std::size_t large = 1 << 20;

gpuwire::Communicator connect() {
  gpuwire::Communicator comm(MPI_COMM_WORLD, {std::chrono::seconds(30)});
  EXPECT(comm.transport() == gpuwire::Transport::mpi);
  EXPECT(comm.route(1 - comm.rank(), large) == "mpi");
  return comm;
}

std::vector<double> values_of(int rank) {
  std::vector<double> values(large);
  std::iota(values.begin(), values.end(), rank * 1e7);
  return values;
}

void exchanges_and_reduces(gpuwire::Communicator& comm) {
  constexpr std::size_t rows = 100, columns = 7;
  const int peer = 1 - comm.rank();
  std::vector<double> sent = values_of(comm.rank()), received(large), grid(rows * columns, -1);
  const std::vector<double> theirs = values_of(peer);
  gpuwire::Group group(comm);
  group.send(sent, peer, 0).send(gpuwire::strided(&sent[1], {rows}, {3}), peer, 1);
  group.recv(received, peer, 0).recv(gpuwire::strided(&grid[0], {rows}, {columns}), peer, 1);
  group.commit().post().wait();
  EXPECT(received == theirs);
  for (std::size_t at = 0; at < grid.size(); ++at) {
    EXPECT(grid[at] == (at % columns ? -1 : theirs[1 + at / columns * 3]));
  }
  comm.allreduce_host(sent, gpuwire::Op::max);
  EXPECT(sent == values_of(1));
}

// MPI gives a send's buffer back only while the peer discards what comes, so no rank may leave early.
void drain_until_both_are_done(gpuwire::Communicator& comm) {
  MPI_Request both;
  EXPECT(comm.drain(std::chrono::seconds(30)));
  MPI_Ibarrier(MPI_COMM_WORLD, &both);
  for (int done = 0; !done; MPI_Test(&both, &done, MPI_STATUS_IGNORE)) EXPECT(comm.drain(gpuwire::Seconds::zero()));
}

void mismatch_is_thrown() {
  gpuwire::Communicator comm = connect();
  const int peer = 1 - comm.rank();
  std::vector<double> sent(large), received(large - comm.rank());
  gpuwire::Group group(comm);
  group.send(sent, peer, 0).recv(received, peer, 0);
  const gpuwire::Error error = THROWN(group.post().wait(); comm.barrier());
  EXPECT(error.status() == gpuwire::Status::mismatch && error.culprit() == peer);
  drain_until_both_are_done(comm);
  comm.destroy();
}

// The peer never posts, but must take the send off MPI's hands, since the buffer is freed next.
void unwinding_gets_its_buffer_back() {
  gpuwire::Communicator comm = connect();
  if (comm.rank() == 0) {
    try {
      std::vector<double> sent(large);
      gpuwire::Group group(comm);
      group.send(sent, 1, 0).start();
      throw std::runtime_error("negative pressure");
    } catch (const std::runtime_error&) {
      EXPECT(comm.drain(gpuwire::Seconds::zero()));
    }
  } else {
    while (comm.status() == gpuwire::Status::ok) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    EXPECT(comm.status() == gpuwire::Status::peer && comm.culprit() == 0);
  }
  drain_until_both_are_done(comm);
  comm.destroy();
}

}  // namespace

int main() {
  MPI_Init(nullptr, nullptr);
  // As in most programs, its destructor runs after MPI_Finalize.
  gpuwire::Communicator comm = connect();
  exchanges_and_reduces(comm);
  mismatch_is_thrown();
  unwinding_gets_its_buffer_back();
  exchanges_and_reduces(comm);
  MPI_Finalize();
  EXPECT(THROWN(comm.barrier()).status() == gpuwire::Status::unsupported);
}
