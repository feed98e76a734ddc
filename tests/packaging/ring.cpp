#include <gpuwire_mpi.h>

#include <gpuwire.hpp>
#include <iostream>
#include <vector>

void pass_round_the_ring() {
  gpuwire::Communicator comm(MPI_COMM_WORLD);
  const int left = (comm.rank() + comm.size() - 1) % comm.size();
  const int right = (comm.rank() + 1) % comm.size();

  std::vector<double> sent(1000, comm.rank()), received(1000, -1);
  gpuwire::Group ring(comm);
  ring.send(sent, right, /* tag */ 0).recv(received, left, /* tag */ 0);
  ring.post().wait();

  if (received.back() != left) throw std::logic_error("wrong data");
  std::cout << "rank " << comm.rank() << " received from rank " << left << '\n';
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  try {
    pass_round_the_ring();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
