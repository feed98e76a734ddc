// Misuse that must not compile. check-refused.sh expects an error with the words that follow each mark.
#include <gpuwire.hpp>
#include <vector>

void misuse(gpuwire::Communicator& comm, gpuwire::Group& group, const void* raw, const std::vector<int>& constant) {
  std::vector<std::string> words;
  group.send(words, 0, 0);                   // refused: must be trivially copyable
  group.send(raw, 8, 0, 0);                  // refused: cast a void* to std::byte*
  group.send(std::vector<double>(4), 0, 0);  // refused: a temporary container
  group.send(std::array<float, 4>{}, 0, 0);  // refused: a temporary container
  group.recv(constant, 0, 0);                // refused: cannot receive into const
  (void)comm.allreduce_host(1u, gpuwire::Op::sum);  // refused: gpuwire reduces int32

  const double element = 0;
  group.recv(gpuwire::strided(&element, {1}, {1}), 0, 0);                          // refused: cannot receive into const
  gpuwire::strided(&element, {1, 1, 1, 1, 1, 1, 1, 1}, {1, 1, 1, 1, 1, 1, 1, 1});  // refused: at most GPUWIRE_MAX_DIMS

  const auto returns_a_code = [](std::uint64_t*, std::size_t, gpuwire::Seconds) { return 1; };
  gpuwire::Communicator(0, 1, returns_a_code);  // refused: fails by throwing
}

/// As thrust::device_vector.
struct DeviceIndices {
  std::shared_ptr<int> data() const;
  std::size_t size() const;
};

void misuse_counts_and_indices(gpuwire::Group& group, std::vector<double>& u, const std::vector<long>& constant) {
  int narrow = 0;
  const std::int64_t fixed = 0;
  std::vector<short> small;
  group.send_counted(u, &narrow, 0, 0);                          // refused: the count must be a 64-bit integer
  group.recv_counted(u, &fixed, 0, 0);                           // refused: cannot receive into const
  group.send_counted(std::vector<char>(4), &fixed, 0, 0);        // refused: a temporary container
  group.send_indexed(u, u, 0, 0);                                // refused: indices must be integers
  group.send_indexed(u, DeviceIndices{}, 0, 0);                  // refused: indices must be in host memory
  group.accumulate_indexed(small, {0}, gpuwire::Op::sum, 0, 0);  // refused: gpuwire reduces int32
  group.send_indexed(std::vector<long>(4), constant, 0, 0);      // refused: a temporary container
}

void misuse_collectives(gpuwire::Communicator& comm, double* pointer, const std::vector<short>& constant) {
  comm.broadcast_host(pointer, 0);                               // refused: a pointer needs a count
  comm.broadcast(constant, 2, 0);                                // refused: no matching
  comm.broadcast_host(constant, 0);                              // refused: cannot receive into const
  comm.allgather_host(constant, std::vector<short>(4));          // refused: a temporary container
  (void)comm.sum_exact_host(constant);                           // refused: an exact sum takes float or double
  (void)comm.allreduce_location_host(1LL, 0, gpuwire::Op::min);  // refused: a double must hold the value exactly
  (void)comm.allreduce_location_host(0, 1.0, gpuwire::Op::min);  // refused: the location must be an integer
}
