#include "device.hpp"

#include "expect.hpp"
#include "pattern.hpp"

namespace suite {
namespace {

uint64_t address_of(const volatile void *pointer) { return reinterpret_cast<uintptr_t>(pointer); }

} // namespace

void launch_kernel(cuda::Handle kernel, size_t items, Stream on, std::vector<uint64_t> parameters) {
  constexpr size_t most_threads = 256, most_blocks = 1024;
  const auto threads = static_cast<unsigned>(std::clamp<size_t>(items, 1, most_threads));
  const auto blocks = static_cast<unsigned>(std::clamp<size_t>(items / most_threads, 1, most_blocks));
  std::vector<void *> pointers;
  for (uint64_t &parameter : parameters) pointers.push_back(&parameter);
  cuda::launch(kernel, blocks, 1, 1, threads, 1, 1, 0, on, pointers.data(), nullptr);
}

Device::Device(const Options &options, int rank) : gpu(options.setup.gpu()) {
  if (!gpu) return;
  choose_gpu(options, rank);
  cuda::stream_create(&stream, cuda::stream_non_blocking);
  cuda::stream_create(&side_stream, cuda::stream_non_blocking);
  void *pinned = nullptr;
  cuda::allocate_pinned(&pinned, sizeof(Mailbox), cuda::host_portable_and_mapped);
  mailbox_ = new (pinned) Mailbox{};

  cuda::Handle module = nullptr;
  cuda::module_load(&module, cuda::kernels_ptx);
  cuda::module_function(&spin_, module, "suite_spin");
  cuda::module_function(&fill_, module, "suite_fill");
  cuda::module_function(&verify_, module, "suite_verify");

  // The kernels are the judges of every case, so first judge them against the CPU.
  constexpr size_t bytes = 1003, spoilt = 777;
  constexpr uint64_t key = golden_ratio;
  void *memory = nullptr;
  cuda::allocate(&memory, bytes);
  auto *data = static_cast<uint8_t *>(memory);
  spin(0, side_stream);
  fill(data, bytes, key, side_stream);
  uint8_t seen[bytes];
  copy_now(seen, data, bytes);
  EXPECT(!first_wrong_byte(seen, bytes, key), "suite_fill does not write the pattern");
  EXPECT(!find_wrong_byte({{data, bytes, key}}), "suite_verify finds fault with the pattern");
  seen[spoilt] ^= 1;
  copy_now(data, seen, bytes);
  EXPECT(find_wrong_byte({{data, bytes, key}}) == data + spoilt, "suite_verify misses a wrong byte");
  cuda::free(memory);
}

void Device::choose_gpu(const Options &options, int rank) {
  static const std::string obstacle = cuda::load();
  if (!obstacle.empty()) stop_rank(State::unavailable, obstacle);
  int count = 0;
  cuda::device_count(&count);
  ordinal = options.setup.own_gpus ? rank : 0;
  if (ordinal >= count) stop_rank(State::unavailable, text("rank ", rank, " needs a GPU, and there are ", count));
  int device = 0;
  cuda::device_get(&device, ordinal);
  char letters[128] = {};
  cuda::device_name(letters, sizeof letters - 1, device);
  name = letters;
  cuda::primary_retain(&context, device);
  cuda::context_set(context);
}

void Device::fill(void *data, size_t bytes, uint64_t key, Stream on) const {
  if (gpu) launch_kernel(fill_, bytes, on, {address_of(data), bytes, key});
  else write_pattern(static_cast<uint8_t *>(data), bytes, key);
}

void Device::copy(void *to, const void *from, size_t bytes, Stream on) const {
  if (bytes == 0) return;
  if (gpu) cuda::copy(to, from, bytes, on);
  else std::memcpy(to, from, bytes);
}

void Device::synchronize(Stream which) const {
  if (gpu) cuda::stream_synchronize(which);
}

bool Device::idle(Stream which) const {
  const int code = gpu ? cuda::stream_query.attempt(which) : 0;
  if (code != cuda::not_ready) cuda::expect_success(code, cuda::stream_query.name);
  return code == 0;
}

void Device::copy_now(void *to, const void *from, size_t bytes) const {
  copy(to, from, bytes, side_stream);
  synchronize(side_stream);
}

const uint8_t *Device::find_wrong_byte(std::initializer_list<Span> spans) const {
  if (!gpu) {
    for (const Span &span : spans) {
      if (const auto offset = first_wrong_byte(span.data, span.bytes, span.key)) return span.data + *offset;
    }
    return nullptr;
  }
  if (spans.size() > max_spans) fail("too many spans to verify at once");
  constexpr uint64_t none = UINT64_MAX;
  volatile uint64_t *result = mailbox_->wrong_offsets;
  for (const Span &span : spans) {
    *result = none;
    launch_kernel(verify_, span.bytes, side_stream,
                  {address_of(span.data), span.bytes, span.key, address_of(result++)});
  }
  synchronize(side_stream);
  result = mailbox_->wrong_offsets;
  for (const Span &span : spans) {
    if (const uint64_t offset = *result++; offset != none) return span.data + offset;
  }
  return nullptr;
}

void Device::spin(double seconds, Stream on) const {
  if (gpu) launch_kernel(spin_, 1, on, {static_cast<uint64_t>(seconds * 1e9), 0});
  else sleep_for(seconds);
}

void Device::hold(Stream on) const {
  constexpr uint64_t two_minutes = 120'000'000'000;
  mailbox_->gate = 0;
  launch_kernel(spin_, 1, on, {two_minutes, address_of(&mailbox_->gate)});
}

void Device::release() const { mailbox_->gate = 1; }

size_t Device::free_bytes() const {
  size_t unused = 0, total = 0;
  cuda::memory_info(&unused, &total);
  return unused;
}

OwnStream::OwnStream(const Device &device, unsigned flags) {
  if (device.gpu) cuda::stream_create(&stream_, flags);
}

OwnStream::~OwnStream() {
  if (stream_) cuda::stream_destroy(stream_);
}

} // namespace suite
