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
