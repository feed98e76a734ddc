// The memory that gpuwire-check exchanges: a GPU's, or the host's.
#pragma once

#include <cstddef>
#include <memory>
#include <stdexcept>
#include <string>

namespace check {

/// Allocations last as long as the process: after a failure, an exchange may still be using them.
class Memory {
 public:
  virtual ~Memory() = default;
  virtual std::byte* allocate(std::size_t bytes) = 0;
  /// To or from host memory; complete on return.
  virtual void copy(std::byte* to, const std::byte* from, std::size_t bytes) = 0;
  virtual void* stream() const = 0;
  /// Whose memory it is: for a GPU, its number, model and driver.
  virtual std::string describe() const = 0;
};

/// This machine simply has no GPU, as opposed to a broken one.
struct NoGpu : std::runtime_error {
  using std::runtime_error::runtime_error;
};

std::unique_ptr<Memory> open_host();

/// Makes GPU number `local_rank`, modulo the number visible, current. The driver is loaded at run time.
std::unique_ptr<Memory> open_gpu(int local_rank);

}  // namespace check
