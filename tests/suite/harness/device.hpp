// Where a rank's buffers live and its work runs: a GPU, or on the host transport the CPU, where streams are null and
// all work is done at once.
#pragma once

#include "cuda.hpp"
#include "options.hpp"

#include <optional>

namespace suite {

using cuda::Stream;

class Device {
public:
  /// The CPU.
  Device() = default;
  /// Makes the primary context current, and launches each kernel once: a first launch can block behind an exchange.
  Device(const Options &options, int rank);
  Device(const Device &) = delete;
  Device &operator=(const Device &) = delete;

  void fill(void *data, size_t bytes, uint64_t key, Stream on) const;
  void copy(void *to, const void *from, size_t bytes, Stream on) const;
  void synchronize(Stream which) const;
  bool idle(Stream which) const;

  /// These run on `side_stream` and return when they are done.
  void copy_now(void *to, const void *from, size_t bytes) const;
  struct Span {
    const uint8_t *data;
    size_t bytes;
    uint64_t key;
  };
  /// The address of a byte that differs from its span's pattern, or null.
  const uint8_t *find_wrong_byte(std::initializer_list<Span> spans) const;

  /// Keeps a stream busy for a time.
  void spin(double seconds, Stream on) const;
  /// Keeps a stream busy until `release`.
  void hold(Stream on) const;
  void release() const;
  size_t free_bytes() const;

  const bool gpu = false;
  int ordinal = -1;
  std::string name;
  cuda::Handle context = nullptr;
  /// The stream that exchanges use unless a case has a reason for another.
  Stream stream = nullptr;
  /// For setting up and checking. It never waits for an exchange, so it sees only what a wait has really finished.
  Stream side_stream = nullptr;
  /// Ranks that are threads must not free: that would wait for the exchanges of the others.
  bool may_free = true;

  bool is_stand_in() const { return name.find("stand-in") != std::string::npos; }
  /// A large amount of work, or a sixteenth of it for a stand-in, which runs kernels one thread at a time.
  size_t scaled(size_t amount) const { return is_stand_in() ? amount / 16 : amount; }

private:
  static constexpr size_t max_spans = 4;
  struct Mailbox {
    volatile uint32_t gate;
    volatile uint64_t wrong_offsets[max_spans];
  };

  void choose_gpu(const Options &options, int rank);

  cuda::Handle spin_ = nullptr, fill_ = nullptr, verify_ = nullptr;
  Mailbox *mailbox_ = nullptr;
};

/// Launches a kernel whose parameters are all 64 bits wide, with enough threads for `items`.
void launch_kernel(cuda::Handle kernel, size_t items, Stream on, std::vector<uint64_t> parameters);

/// A stream of the current context, or null on the host transport.
class OwnStream {
public:
  explicit OwnStream(const Device &device, unsigned flags = cuda::stream_non_blocking);
  ~OwnStream();
  OwnStream(const OwnStream &) = delete;
  OwnStream &operator=(const OwnStream &) = delete;
  operator Stream() const { return stream_; }

private:
  Stream stream_ = nullptr;
};

} // namespace suite
