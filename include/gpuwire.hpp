// gpuwire for C++17: owners, typed buffers and exceptions over gpuwire.h, which documents the rules of each call.
// To create a Communicator from an MPI_Comm, also include gpuwire_mpi.h (or mpi.h, ahead of this file).
#ifndef GPUWIRE_HPP
#define GPUWIRE_HPP

#include "gpuwire.h"
#ifdef MPI_VERSION
#include "gpuwire_mpi.h"
#endif

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <initializer_list>
#include <iterator>
#include <limits>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace gpuwire {

enum class Status : gpuwire_status {
  ok = GPUWIRE_OK,
  argument = GPUWIRE_ERR_ARGUMENT,
  unsupported = GPUWIRE_ERR_UNSUPPORTED,
  timeout = GPUWIRE_ERR_TIMEOUT,
  aborted = GPUWIRE_ERR_ABORTED,
  peer = GPUWIRE_ERR_PEER,
  mismatch = GPUWIRE_ERR_MISMATCH,
  callback = GPUWIRE_ERR_CALLBACK,
  cuda = GPUWIRE_ERR_CUDA,
  nccl = GPUWIRE_ERR_NCCL,
  system = GPUWIRE_ERR_SYSTEM,
  internal = GPUWIRE_ERR_INTERNAL,
  busy = GPUWIRE_ERR_BUSY,
};

enum class Transport : std::int32_t {
  automatic = GPUWIRE_TRANSPORT_AUTO,
  nccl = GPUWIRE_TRANSPORT_NCCL,
  ipc = GPUWIRE_TRANSPORT_IPC,
  host = GPUWIRE_TRANSPORT_HOST,
  mpi = GPUWIRE_TRANSPORT_MPI,
};

enum class OnFailure : std::int32_t { raise = GPUWIRE_ON_FAILURE_RETURN, exit = GPUWIRE_ON_FAILURE_EXIT };

enum class Op : std::int32_t { sum = GPUWIRE_SUM, min = GPUWIRE_MIN, max = GPUWIRE_MAX };

/// Every std::chrono duration converts to this.
using Seconds = std::chrono::duration<double>;

inline constexpr Seconds forever{std::numeric_limits<double>::infinity()};
inline constexpr int no_peer = GPUWIRE_NO_PEER;

inline const char* version() noexcept { return gpuwire_version(); }
inline const char* name(Status status) noexcept { return gpuwire_status_name(static_cast<gpuwire_status>(status)); }
inline const char* name(Transport kind) noexcept { return gpuwire_transport_name(static_cast<std::int32_t>(kind)); }

/// For a program that is about to exit because of the Error that this thread caught last. Returns true once one of
/// the ranks has had time to print its report, and false at once if none will.
[[nodiscard]] inline bool await_report() noexcept { return gpuwire_await_report() == GPUWIRE_OK; }

struct Config {
  Seconds timeout{0};  ///< Zero: GPUWIRE_TIMEOUT_S, else 300 s.
  Transport transport = Transport::automatic;
  OnFailure on_failure = OnFailure::raise;
  std::optional<int> device{};     ///< A CUDA ordinal. Default: that of the current context.
  std::optional<int> null_peer{};  ///< A negative number that also means no_peer. Default with MPI: MPI_PROC_NULL.
  std::optional<int> world_rank{};  ///< For reports. Default with MPI: the rank in MPI_COMM_WORLD.
};

/// What every failed call throws.
class Error : public std::runtime_error {
 public:
  Error(Status status, const std::string& message, int culprit = -1, const std::string& report = {})
      : std::runtime_error(message), status_(status), culprit_(culprit), report_(report.empty() ? message : report) {}

  Status status() const noexcept { return status_; }
  /// The rank at the root of the failure, or -1.
  int culprit() const noexcept { return culprit_; }
  /// The communicator's report at the time; what() if there was no communicator.
  const char* report() const noexcept { return report_.what(); }

 private:
  Status status_;
  int culprit_;
  std::runtime_error report_;  // a string that is copied without throwing
};

/// Elements spaced through memory. They travel with dimension 0 varying fastest. See strided() and strided_bytes().
template <class T>
struct Strided {
  T* data = nullptr;  ///< Element (0, 0, ...).
  int dims = 0;
  std::array<std::int64_t, GPUWIRE_MAX_DIMS> extents{};
  std::array<std::int64_t, GPUWIRE_MAX_DIMS> byte_strides{};
};

/// An array that is counted or indexed in runs of `width` elements. See blocks().
template <class T>
struct Blocks {
  T* data = nullptr;
  std::size_t count = 0;
  std::size_t width = 1;
};

/// The least or greatest value of any rank, and the location that came with it.
template <class T>
struct Extremum {
  T value;
  std::int64_t location;
};

namespace detail {

/// Shared by a communicator and its groups, which may outlive it. Holds null once it is destroyed.
using Slot = std::shared_ptr<gpuwire_comm*>;

inline gpuwire_comm* held_by(const Slot& slot) noexcept { return slot ? *slot : nullptr; }

inline std::string read_text(size_t (*print)(const gpuwire_comm*, char*, size_t), const gpuwire_comm* comm) {
  std::string text;
  // The text of a live communicator can grow between two calls.
  for (std::size_t capacity = 1024;; capacity *= 2) {
    text.resize(capacity);
    const std::size_t length = print(comm, text.data(), capacity);
    if (length < capacity) {
      text.resize(length);
      return text;
    }
  }
}

inline Error last_error(gpuwire_status status, const gpuwire_comm* comm) {
  const std::string message = gpuwire_last_error();
  const int culprit = gpuwire_last_culprit();
  return Error(static_cast<Status>(status), message, culprit, comm ? read_text(gpuwire_report, comm) : "");
}

inline Error refusal(const std::string& reason) { return last_error(gpuwire_refuse(reason.c_str()), nullptr); }

inline void require(gpuwire_status status, const gpuwire_comm* comm) {
  if (status != GPUWIRE_OK) throw last_error(status, comm);
}

/// A bad ordinal stays bad, for create to refuse on every rank: throwing on one would leave the others waiting.
inline std::int32_t device_plus_one(int device) noexcept {
  if (device < 0) return device;
  return device < std::numeric_limits<int>::max() ? device + 1 : device;
}

inline gpuwire_config to_c(const Config& config) noexcept {
  gpuwire_config raw{};
  raw.struct_size = sizeof raw;
  raw.timeout_s = config.timeout.count();
  raw.transport = static_cast<std::int32_t>(config.transport);
  raw.on_failure = static_cast<std::int32_t>(config.on_failure);
  raw.device_plus_one = config.device ? device_plus_one(*config.device) : 0;
  raw.null_peer = config.null_peer.value_or(0);
  raw.world_rank_plus_one = std::int64_t{config.world_rank.value_or(-1)} + 1;
  return raw;
}

/// Tells whether its owner is being destroyed by an exception. It belongs to the owner's scope, and so never moves.
class Scope {
 public:
  Scope() noexcept = default;
  Scope(const Scope&) noexcept {}
  Scope& operator=(const Scope&) = delete;
  bool unwinding() const noexcept { return std::uncaught_exceptions() > exceptions_at_entry_; }

 private:
  int exceptions_at_entry_ = std::uncaught_exceptions();
};

/// Takes any integer in a braced list, where int64_t itself would refuse a size_t as narrowing.
struct Index {
  template <class Integer, class = std::enable_if_t<std::is_integral_v<Integer>>>
  Index(Integer index) noexcept : value(static_cast<std::int64_t>(index)) {}
  std::int64_t value;
};

template <class T>
constexpr std::size_t element_bytes() {
  static_assert(!std::is_void_v<T>, "gpuwire counts elements: cast a void* to std::byte*");
  static_assert(std::is_void_v<T> || std::is_trivially_copyable_v<T>, "the element must be trivially copyable");
  return sizeof(T);
}

template <class T>
std::size_t bytes_of(std::size_t count) {
  if (count > std::numeric_limits<std::size_t>::max() / element_bytes<T>()) {
    throw refusal("the size of " + std::to_string(count) + " elements overflows; is the count negative?");
  }
  return count * sizeof(T);
}

template <class T>
T* address(T* pointer) noexcept {
  return pointer;
}

/// For containers such as thrust::device_vector, whose data() wraps the address.
template <class Pointer>
auto address(const Pointer& pointer) -> decltype(pointer.get()) {
  return pointer.get();
}

template <class Range>
using DataOf = decltype(std::data(std::declval<Range&>()));

template <class Range>
using IfRange = decltype(void(detail::address(std::declval<DataOf<Range>>())), void(std::size(std::declval<Range&>())));

/// A stream that a literal 0 does not convert to, where that could be meant as another argument.
struct OnlyStream {
  template <class T, class = std::enable_if_t<std::is_pointer_v<T> || std::is_null_pointer_v<T>>>
  OnlyStream(T stream) : handle(stream) {}

  void* handle;
};

/// The elements of `range`, which must outlast the call: it is named, or it is a view such as std::span.
template <class Range>
auto* lasting_elements(std::remove_reference_t<Range>& range) {
  if constexpr (!std::is_lvalue_reference_v<Range>) {
    using Plain = std::remove_cv_t<Range>;
    static_assert(std::is_trivially_copy_assignable_v<Plain> && std::is_same_v<DataOf<Plain>, DataOf<const Plain>>,
                  "a temporary container is gone before the exchange runs");
  }
  return detail::address(std::data(range));
}

template <class T, class = void>
inline constexpr bool is_range = false;
template <class T>
inline constexpr bool is_range<T, IfRange<T>> = true;

template <class T>
using IfValue = std::enable_if_t<!is_range<T>>;

template <class T>
T* writable(T* data) noexcept {
  static_assert(!std::is_const_v<T>, "cannot receive into const elements");
  return data;
}

template <class Range>
auto blocks_of(std::remove_reference_t<Range>& range) {
  auto* data = lasting_elements<Range>(range);
  return Blocks<std::remove_pointer_t<decltype(data)>>{data, std::size(range), 1};
}

/// Any 64-bit integer will do, since CUDA's atomicAdd counts in unsigned long long.
template <class Count>
auto* as_count(Count* count) noexcept {
  static_assert(std::is_integral_v<Count> && sizeof(Count) == 8, "the count must be a 64-bit integer");
  return reinterpret_cast<std::conditional_t<std::is_const_v<Count>, const std::int64_t, std::int64_t>*>(count);
}

/// The parameter for indices in host memory: a container, a braced list, or {pointer, count}, of any integer type.
class IndexList {
 public:
  template <class Integer>
  IndexList(const Integer* indices, std::size_t count) : size_(count) {
    static_assert(std::is_integral_v<Integer> && !std::is_same_v<Integer, bool>, "indices must be integers");
    if constexpr (std::is_same_v<Integer, std::int64_t>) {
      data_ = indices;
    } else if (indices) {
      widened_.reserve(bytes_of<std::int64_t>(count) / sizeof(std::int64_t));
      for (std::size_t at = 0; at < count; ++at) widened_.push_back(static_cast<std::int64_t>(indices[at]));
      data_ = widened_.data();
    }
  }
  template <class Range, class = IfRange<const Range>>
  IndexList(const Range& indices) : IndexList(detail::address(std::data(indices)), std::size(indices)) {
    static_assert(std::is_pointer_v<DataOf<const Range>>, "indices must be in host memory");
  }
  IndexList(std::initializer_list<Index> indices) : size_(indices.size()) {
    for (const Index index : indices) widened_.push_back(index.value);
    data_ = widened_.data();
  }
  IndexList(const IndexList&) = delete;
  IndexList& operator=(const IndexList&) = delete;

  const std::int64_t* data() const noexcept { return data_; }
  std::size_t size() const noexcept { return size_; }

  /// The indices of the elements in the listed blocks. They are checked here, so that an error quotes the caller's.
  std::vector<std::int64_t> elements(std::size_t blocks, std::size_t width) const {
    if (!data_ && size_ != 0) throw refusal("indices is null");
    std::vector<std::int64_t> all;
    for (std::size_t at = 0; at < size_; ++at) {
      const auto block = static_cast<std::size_t>(data_[at]);
      if (data_[at] < 0 || block >= blocks) {
        throw refusal("indices[" + std::to_string(at) + "] is " + std::to_string(data_[at]) +
                      ", which is outside the array of " + std::to_string(blocks) + " blocks; indices count from 0");
      }
      for (std::size_t part = 0; part < width; ++part) all.push_back(static_cast<std::int64_t>(block * width + part));
    }
    return all;
  }

 private:
  std::vector<std::int64_t> widened_;
  const std::int64_t* data_ = nullptr;
  std::size_t size_;
};

template <class T>
constexpr std::int32_t exact_sum_type() {
  static_assert(std::is_same_v<T, float> || std::is_same_v<T, double>, "an exact sum takes float or double");
  return std::is_same_v<T, float> ? GPUWIRE_FLOAT32 : GPUWIRE_FLOAT64;
}

template <class T>
constexpr std::int32_t reduction_type() {
  constexpr bool is_signed = std::is_integral_v<T> && std::is_signed_v<T>;
  if constexpr (std::is_same_v<T, float>) {
    return GPUWIRE_FLOAT32;
  } else if constexpr (std::is_same_v<T, double>) {
    return GPUWIRE_FLOAT64;
  } else if constexpr (is_signed && sizeof(T) == 4) {
    return GPUWIRE_INT32;
  } else {
    static_assert(std::is_integral_v<T> && sizeof(T) == 8, "gpuwire reduces int32, int64, uint64, float and double");
    return is_signed ? GPUWIRE_INT64 : GPUWIRE_UINT64;
  }
}

}  // namespace detail

/// A view whose strides are in bytes, as for one member of an array of structs.
template <class T, std::size_t Dims>
Strided<T> strided_bytes(T* data, const detail::Index (&extents)[Dims], const detail::Index (&strides)[Dims]) {
  static_assert(Dims <= GPUWIRE_MAX_DIMS, "a view has at most GPUWIRE_MAX_DIMS dimensions");
  Strided<T> view{data, static_cast<int>(Dims), {}, {}};
  for (std::size_t dim = 0; dim < Dims; ++dim) {
    view.extents[dim] = extents[dim].value;
    view.byte_strides[dim] = strides[dim].value;
  }
  return view;
}

/// A view whose strides are in elements: strided(&u[1], {ny, nz}, {nx, nx * ny}) is the plane x = 1.
template <class T, std::size_t Dims>
Strided<T> strided(T* data, const detail::Index (&extents)[Dims], const detail::Index (&strides)[Dims]) {
  constexpr auto element = static_cast<std::int64_t>(detail::element_bytes<T>());
  constexpr auto longest = std::numeric_limits<std::int64_t>::max() / element;
  Strided<T> view = strided_bytes(data, extents, strides);
  for (std::int64_t& stride : view.byte_strides) {
    if (stride > longest || stride < -longest) {
      throw detail::refusal("a stride of " + std::to_string(stride) + " elements overflows");
    }
    stride *= element;
  }
  return view;
}

/// For a width that is known only at run time: blocks(u, cells, variables) has u[cell * variables + v] in block `cell`.
template <class T>
Blocks<T> blocks(T* data, std::size_t count, std::size_t width) noexcept {
  return {data, count, width};
}

/// Owns a gpuwire_comm. If an exception destroys it, it aborts first, so that the other ranks hear of it at once.
class Communicator {
 public:
  /// Holds nothing, like one that was moved from.
  Communicator() noexcept = default;

  /// Collective over the MPI_Comm `mpi`. A template only so that this header needs no mpi.h.
  template <class MpiComm, class = std::enable_if_t<std::is_scalar_v<MpiComm>>>
  explicit Communicator(MpiComm mpi, const Config& config = {}) : slot_(std::make_shared<gpuwire_comm*>()) {
    const gpuwire_config raw = detail::to_c(config);
    detail::require(gpuwire_create_mpi(mpi, &raw, slot_.get()), nullptr);  // undeclared? include gpuwire_mpi.h
  }

  /// Collective, without MPI. `allreduce(std::uint64_t* words, std::size_t count, Seconds timeout)` sums the words
  /// over all ranks, in place. It fails by throwing; its exception is then nested in the Error.
  template <class Allreduce>
  Communicator(int rank, int size, Allreduce&& allreduce, const Config& config = {})
      : slot_(std::make_shared<gpuwire_comm*>()) {
    static_assert(std::is_void_v<std::invoke_result_t<Allreduce&, std::uint64_t*, std::size_t, Seconds>>,
                  "the callback returns nothing, and fails by throwing");
    struct Call {
      Allreduce& allreduce;
      std::exception_ptr thrown;
    } call{allreduce, nullptr};
    const auto forward = [](std::uint64_t* words, std::size_t count, double timeout_s, void* user) -> std::int32_t {
      try {
        static_cast<Call*>(user)->allreduce(words, count, Seconds(timeout_s));
        return 0;
      } catch (...) {
        static_cast<Call*>(user)->thrown = std::current_exception();
        return 1;
      }
    };
    const gpuwire_config raw = detail::to_c(config);
    const gpuwire_status status = gpuwire_create(rank, size, forward, &call, &raw, slot_.get());
    if (call.thrown) {
      try {
        std::rethrow_exception(call.thrown);
      } catch (...) {
        std::throw_with_nested(detail::last_error(status, nullptr));
      }
    }
    detail::require(status, nullptr);
  }

  /// Takes over a handle made in C or Fortran.
  static Communicator adopt(gpuwire_comm* handle) {
    Communicator comm;
    comm.slot_ = std::make_shared<gpuwire_comm*>(handle);
    return comm;
  }

  Communicator(Communicator&&) noexcept = default;
  Communicator& operator=(Communicator&& other) noexcept {
    if (this != &other) {
      leave();
      slot_ = std::move(other.slot_);
    }
    return *this;
  }
  ~Communicator() { leave(); }

  /// As the destructor, but throws if the buffers may still be in use.
  void destroy() {
    if (slot_) detail::require(gpuwire_destroy(slot_.get()), nullptr);
  }

  gpuwire_comm* get() const noexcept { return detail::held_by(slot_); }
  [[nodiscard]] gpuwire_comm* release() noexcept { return slot_ ? std::exchange(*slot_, nullptr) : nullptr; }
  explicit operator bool() const noexcept { return get() != nullptr; }

  int rank() const noexcept { return gpuwire_rank(get()); }
  int size() const noexcept { return gpuwire_size(get()); }
  /// The CUDA ordinal, or -1 on the host transport.
  int device() const noexcept { return gpuwire_device(get()); }
  Transport transport() const noexcept { return static_cast<Transport>(gpuwire_transport(get())); }
  /// How a group's only message of `bytes` bytes would travel to `peer`, such as "direct" or "nccl". Empty if `peer` is
  /// no rank. The text is static, and ends in a null.
  std::string_view route(int peer, std::size_t bytes) const noexcept { return gpuwire_route(get(), peer, bytes); }
  std::string describe() const { return detail::read_text(gpuwire_describe, get()); }

  /// Zero restores the default.
  void set_timeout(Seconds timeout) { require(gpuwire_set_timeout(get(), timeout.count())); }

  template <class Range, class = detail::IfRange<const Range>>
  void warm_up(const Range& peers) {
    require(gpuwire_warm_up(get(), std::data(peers), std::size(peers)));
  }
  void warm_up(std::initializer_list<int> peers) { require(gpuwire_warm_up(get(), peers.begin(), peers.size())); }
  void warm_up_all() { require(gpuwire_warm_up_all(get())); }

  void wait_stream(void* stream = nullptr) { require(gpuwire_wait_stream(get(), stream)); }
  void barrier() { require(gpuwire_barrier(get())); }

  /// On the transport's memory, in stream order; wait_stream() completes it.
  template <class T>
  void allreduce(const T* in, T* out, std::size_t count, Op op, void* stream = nullptr) {
    require(gpuwire_allreduce(get(), in, out, count, detail::reduction_type<T>(), static_cast<int>(op), stream));
  }
  template <class Range, class = detail::IfRange<Range>>
  void allreduce(Range&& values, Op op, void* stream = nullptr) {
    auto* data = detail::lasting_elements<Range>(values);
    allreduce(data, data, std::size(values), op, stream);
  }

  /// On host memory, on any transport; returns when done.
  template <class T>
  void allreduce_host(const T* in, T* out, std::size_t count, Op op) {
    require(gpuwire_allreduce_host(get(), in, out, count, detail::reduction_type<T>(), static_cast<int>(op)));
  }
  template <class Range, class = detail::IfRange<Range>>
  void allreduce_host(Range&& values, Op op) {
    auto* data = detail::lasting_elements<Range>(values);
    allreduce_host(data, data, std::size(values), op);
  }
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  [[nodiscard]] T allreduce_host(T value, Op op) {
    allreduce_host(&value, &value, 1, op);
    return value;
  }

  /// As MPI_MINLOC or MPI_MAXLOC, with Op::min or Op::max. A tie goes to the lowest location.
  template <class T, class Integer>
  [[nodiscard]] Extremum<T> allreduce_location_host(T value, Integer location, Op op) {
    static_assert(std::is_arithmetic_v<T> && std::numeric_limits<T>::digits <= std::numeric_limits<double>::digits,
                  "a double must hold the value exactly");
    static_assert(std::is_integral_v<Integer>, "the location must be an integer");
    Extremum<double> all{static_cast<double>(value), static_cast<std::int64_t>(location)};
    require(gpuwire_allreduce_location_host(get(), &all.value, &all.location, static_cast<int>(op)));
    return {static_cast<T>(all.value), all.location};
  }

  // As with allreduce, each collective below works on the transport's memory in stream order, and its _host form
  // works on host memory and returns when done.

  /// Of all elements of all ranks, rounded once.
  template <class T>
  void sum_exact(const T* in, std::size_t count, double* sum, void* stream = nullptr) {
    require(gpuwire_sum_exact(get(), in, count, detail::exact_sum_type<T>(), sum, stream));
  }
  template <class Range, class = detail::IfRange<Range>>
  void sum_exact(Range&& in, double* sum, void* stream = nullptr) {
    sum_exact(detail::lasting_elements<Range>(in), std::size(in), sum, stream);
  }
  template <class T>
  [[nodiscard]] double sum_exact_host(const T* in, std::size_t count) {
    double sum = 0;
    require(gpuwire_sum_exact_host(get(), in, count, detail::exact_sum_type<T>(), &sum));
    return sum;
  }
  template <class Range, class = detail::IfRange<Range>>
  [[nodiscard]] double sum_exact_host(Range&& in) {
    return sum_exact_host(detail::address(std::data(in)), std::size(in));
  }
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  [[nodiscard]] double sum_exact_host(T value) {
    return sum_exact_host(&value, 1);
  }

  template <class T>
  void broadcast(T* data, std::size_t count, int root, void* stream = nullptr) {
    require(gpuwire_broadcast(get(), detail::writable(data), detail::bytes_of<T>(count), root, stream));
  }
  /// A container is never resized: it has the same size on every rank.
  template <class Range, class = detail::IfRange<Range>>
  void broadcast(Range&& values, int root, detail::OnlyStream stream = nullptr) {
    broadcast(detail::lasting_elements<Range>(values), std::size(values), root, stream.handle);
  }
  template <class T>
  void broadcast_host(T* data, std::size_t count, int root) {
    require(gpuwire_broadcast_host(get(), detail::writable(data), detail::bytes_of<T>(count), root));
  }
  template <class Range, class = detail::IfRange<Range>>
  void broadcast_host(Range&& values, int root) {
    broadcast_host(detail::lasting_elements<Range>(values), std::size(values), root);
  }
  template <class T, class = detail::IfValue<T>>
  void broadcast_host(T& value, int root) {
    static_assert(!std::is_pointer_v<T>, "a pointer needs a count");
    broadcast_host(std::addressof(value), 1, root);
  }

  /// `out` has `count` elements for each rank.
  template <class T>
  void allgather(const T* in, T* out, std::size_t count, void* stream = nullptr) {
    require(gpuwire_allgather(get(), in, out, detail::bytes_of<T>(count), stream));
  }
  template <class In, class Out, class = detail::IfRange<In>, class = detail::IfRange<Out>>
  void allgather(In&& in, Out&& out, void* stream = nullptr) {
    allgather(detail::lasting_elements<In>(in), detail::writable(detail::lasting_elements<Out>(out)),
              allgather_count(std::size(in), std::size(out)), stream);
  }
  template <class T>
  void allgather_host(const T* in, T* out, std::size_t count) {
    require(gpuwire_allgather_host(get(), in, out, detail::bytes_of<T>(count)));
  }
  template <class In, class Out, class = detail::IfRange<In>, class = detail::IfRange<Out>>
  void allgather_host(In&& in, Out&& out) {
    allgather_host(detail::address(std::data(in)), detail::writable(detail::lasting_elements<Out>(out)),
                   allgather_count(std::size(in), std::size(out)));
  }
  /// Every rank's value, in rank order.
  template <class T, class = detail::IfValue<T>>
  [[nodiscard]] std::vector<T> allgather_host(const T& value) {
    static_assert(!std::is_pointer_v<T>, "a pointer needs a count");
    if constexpr (std::is_same_v<T, bool>) {
      // std::vector<bool> has no array to receive into.
      const std::vector<char> flags = allgather_host(static_cast<char>(value));
      return std::vector<bool>(flags.begin(), flags.end());
    } else {
      std::vector<T> all(ranks(), value);
      allgather_host(std::addressof(value), all.data(), 1);
      return all;
    }
  }

  /// `in` and `out` have `count` elements for each rank.
  template <class T>
  void alltoall(const T* in, T* out, std::size_t count, void* stream = nullptr) {
    require(gpuwire_alltoall(get(), in, out, detail::bytes_of<T>(count), stream));
  }
  template <class In, class Out, class = detail::IfRange<In>, class = detail::IfRange<Out>>
  void alltoall(In&& in, Out&& out, void* stream = nullptr) {
    alltoall(detail::lasting_elements<In>(in), detail::writable(detail::lasting_elements<Out>(out)),
             alltoall_count(std::size(in), std::size(out)), stream);
  }
  template <class T>
  void alltoall_host(const T* in, T* out, std::size_t count) {
    require(gpuwire_alltoall_host(get(), in, out, detail::bytes_of<T>(count)));
  }
  template <class In, class Out, class = detail::IfRange<In>, class = detail::IfRange<Out>>
  void alltoall_host(In&& in, Out&& out) {
    alltoall_host(detail::address(std::data(in)), detail::writable(detail::lasting_elements<Out>(out)),
                  alltoall_count(std::size(in), std::size(out)));
  }

  // The rest may be called from any thread, also while another waits.

  void set_name(const std::string& name) { require(gpuwire_set_name(get(), name.c_str())); }
  void set_step(std::int64_t step) { require(gpuwire_set_step(get(), step)); }
  /// Zero ends the delay. See also ExpectedDelay.
  void expect_delay(Seconds length, const std::string& reason = {}) {
    require(gpuwire_expect_delay(get(), length.count(), reason.c_str()));
  }

  void abort(const char* reason) noexcept { gpuwire_abort(get(), reason); }
  void abort(const std::string& reason) noexcept { abort(reason.c_str()); }
  /// Status::ok, or what killed the communicator.
  [[nodiscard]] Status status() const noexcept { return static_cast<Status>(gpuwire_check(get())); }
  /// Throws what killed the communicator, if anything has.
  void check() const { require(gpuwire_check(get())); }
  int culprit() const noexcept { return gpuwire_culprit(get()); }
  std::string report() const { return detail::read_text(gpuwire_report, get()); }

  /// Whether, within `timeout`, nothing touches the caller's buffers any more. Zero polls.
  [[nodiscard]] bool drain(Seconds timeout) {
    const gpuwire_status result = gpuwire_drain(get(), timeout.count());
    if (result == GPUWIRE_ERR_BUSY) return false;
    require(result);
    return true;
  }

 private:
  friend class ExpectedDelay;
  friend class Group;

  void require(gpuwire_status result) const { detail::require(result, get()); }

  std::size_t ranks() const {
    if (!get()) check();
    return static_cast<std::size_t>(size());
  }

  Error wrong_sizes(std::size_t in, std::size_t out, const char* rule) const {
    return detail::refusal("in has size " + std::to_string(in) + " and out has size " + std::to_string(out) + ", but " +
                           rule + " the number of ranks, " + std::to_string(size()));
  }

  std::size_t allgather_count(std::size_t in, std::size_t out) const {
    if (out % ranks() == 0 && out / ranks() == in) return in;
    throw wrong_sizes(in, out, "allgather needs out to have the size of in times");
  }

  std::size_t alltoall_count(std::size_t in, std::size_t out) const {
    if (in % ranks() == 0 && in == out) return in / ranks();
    throw wrong_sizes(in, out, "alltoall needs one size that is a multiple of");
  }

  void leave() noexcept {
    if (!get()) return;
    if (scope_.unwinding()) abort("a C++ exception destroyed the communicator");
    gpuwire_destroy(slot_.get());
  }

  detail::Slot slot_;
  detail::Scope scope_;
};

/// Announces a delay, and ends it when it goes out of scope, so that the peers' timeouts then start at once. One that
/// lies within another, on the same thread, neither shortens nor ends the outer delay.
class [[nodiscard]] ExpectedDelay {
 public:
  ExpectedDelay(Communicator& comm, Seconds length, const std::string& reason = {})
      : slot_(comm.slot_), outer_(current()) {
    if (length >= Seconds::zero() && length < outer_.remaining()) return;
    comm.expect_delay(length, reason);
    current() = {now() + length, reason};
  }
  ExpectedDelay(const ExpectedDelay&) = delete;
  ExpectedDelay& operator=(const ExpectedDelay&) = delete;
  ~ExpectedDelay() {
    gpuwire_comm* comm = detail::held_by(slot_);
    if (comm) gpuwire_expect_delay(comm, outer_.remaining().count(), outer_.reason.c_str());
    current() = std::move(outer_);
  }

 private:
  struct Announcement {
    Seconds end = Seconds::zero();
    std::string reason;
    Seconds remaining() const noexcept { return std::max(end - now(), Seconds::zero()); }
  };

  static Seconds now() noexcept { return std::chrono::steady_clock::now().time_since_epoch(); }
  static Announcement& current() noexcept {
    thread_local Announcement announcement;
    return announcement;
  }

  detail::Slot slot_;
  Announcement outer_;
};

/// Owns a gpuwire_group. It keeps the addresses of its buffers, not the buffers: declare it after them.
/// If an exception destroys it in the middle of an exchange, it aborts the communicator and waits, bounded, until the
/// buffers are out of use, since they are likely to be freed next.
class Group {
 public:
  /// Holds nothing, like one that was moved from.
  Group() noexcept = default;
  explicit Group(Communicator& comm) : slot_(comm.slot_) { require(gpuwire_group_create(comm.get(), &handle_)); }

  Group(Group&& other) noexcept : slot_(std::move(other.slot_)), handle_(other.release()) {}
  Group& operator=(Group&& other) noexcept {
    if (this != &other) {
      leave();
      slot_ = std::move(other.slot_);
      handle_ = other.release();
    }
    return *this;
  }
  ~Group() { leave(); }

  gpuwire_group* get() const noexcept { return handle_; }
  [[nodiscard]] gpuwire_group* release() noexcept { return std::exchange(handle_, nullptr); }
  explicit operator bool() const noexcept { return handle_ != nullptr; }

  template <class T>
  Group& send(const T* data, std::size_t count, int peer, int tag) {
    return require(gpuwire_group_send(handle_, data, detail::bytes_of<T>(count), peer, tag));
  }
  template <class T>
  Group& recv(T* data, std::size_t count, int peer, int tag) {
    static_assert(!std::is_const_v<T>, "cannot receive into const elements");
    return require(gpuwire_group_recv(handle_, data, detail::bytes_of<T>(count), peer, tag));
  }

  /// The whole of a contiguous container or span, at its present size.
  template <class Range, class = detail::IfRange<Range>>
  Group& send(Range&& range, int peer, int tag) {
    return send(detail::lasting_elements<Range>(range), std::size(range), peer, tag);
  }
  template <class Range, class = detail::IfRange<Range>>
  Group& recv(Range&& range, int peer, int tag) {
    return recv(detail::lasting_elements<Range>(range), std::size(range), peer, tag);
  }

  template <class T>
  Group& send(const Strided<T>& view, int peer, int tag) {
    return require(gpuwire_group_send_strided(handle_, view.data, detail::element_bytes<T>(), view.dims,
                                              view.extents.data(), view.byte_strides.data(), peer, tag));
  }
  template <class T>
  Group& recv(const Strided<T>& view, int peer, int tag) {
    static_assert(!std::is_const_v<T>, "cannot receive into const elements");
    return require(gpuwire_group_recv_strided(handle_, view.data, detail::element_bytes<T>(), view.dims,
                                              view.extents.data(), view.byte_strides.data(), peer, tag));
  }

  // Counted and indexed messages take a pointer and a size, a container or span, or blocks().

  /// The first `*count` elements. `count` is a 64-bit integer in the transport's memory, read when the exchange runs.
  template <class T, class Count>
  Group& send_counted(const Blocks<T>& array, const Count* count, int peer, int tag) {
    return require(gpuwire_group_send_counted(handle_, array.data, detail::bytes_of<T>(array.width), array.count,
                                              detail::as_count(count), peer, tag));
  }
  template <class T, class Count>
  Group& send_counted(const T* data, std::size_t capacity, const Count* count, int peer, int tag) {
    return send_counted(blocks(data, capacity, 1), count, peer, tag);
  }
  template <class Range, class Count, class = detail::IfRange<Range>>
  Group& send_counted(Range&& range, const Count* count, int peer, int tag) {
    return send_counted(detail::blocks_of<Range>(range), count, peer, tag);
  }

  /// The exchange writes `*count`. The capacity must be the sender's.
  template <class T, class Count>
  Group& recv_counted(const Blocks<T>& array, Count* count, int peer, int tag) {
    return require(gpuwire_group_recv_counted(handle_, detail::writable(array.data), detail::bytes_of<T>(array.width),
                                              array.count, detail::as_count(detail::writable(count)), peer, tag));
  }
  template <class T, class Count>
  Group& recv_counted(T* data, std::size_t capacity, Count* count, int peer, int tag) {
    return recv_counted(blocks(data, capacity, 1), count, peer, tag);
  }
  template <class Range, class Count, class = detail::IfRange<Range>>
  Group& recv_counted(Range&& range, Count* count, int peer, int tag) {
    return recv_counted(detail::blocks_of<Range>(range), count, peer, tag);
  }

  /// `indices` is a host container, a braced list or {pointer, count}, of any integer type. It is copied.
  template <class T>
  Group& send_indexed(const Blocks<T>& array, const detail::IndexList& indices, int peer, int tag) {
    return require(gpuwire_group_send_indexed(handle_, array.data, detail::bytes_of<T>(array.width), array.count,
                                              indices.data(), indices.size(), peer, tag));
  }
  template <class T>
  Group& send_indexed(const T* data, std::size_t length, const detail::IndexList& indices, int peer, int tag) {
    return send_indexed(blocks(data, length, 1), indices, peer, tag);
  }
  template <class Range, class = detail::IfRange<Range>>
  Group& send_indexed(Range&& range, const detail::IndexList& indices, int peer, int tag) {
    return send_indexed(detail::blocks_of<Range>(range), indices, peer, tag);
  }

  template <class T>
  Group& recv_indexed(const Blocks<T>& array, const detail::IndexList& indices, int peer, int tag) {
    return require(gpuwire_group_recv_indexed(handle_, detail::writable(array.data), detail::bytes_of<T>(array.width),
                                              array.count, indices.data(), indices.size(), peer, tag));
  }
  template <class T>
  Group& recv_indexed(T* data, std::size_t length, const detail::IndexList& indices, int peer, int tag) {
    return recv_indexed(blocks(data, length, 1), indices, peer, tag);
  }
  template <class Range, class = detail::IfRange<Range>>
  Group& recv_indexed(Range&& range, const detail::IndexList& indices, int peer, int tag) {
    return recv_indexed(detail::blocks_of<Range>(range), indices, peer, tag);
  }

  /// Combines what arrives into the listed elements, which may repeat. It takes the types that allreduce takes.
  template <class T>
  Group& accumulate_indexed(T* data, std::size_t length, const detail::IndexList& indices, Op op, int peer, int tag) {
    return require(gpuwire_group_accumulate_indexed(handle_, detail::writable(data),
                                                    detail::reduction_type<std::remove_const_t<T>>(),
                                                    static_cast<int>(op), length, indices.data(), indices.size(), peer,
                                                    tag));
  }
  template <class Range, class = detail::IfRange<Range>>
  Group& accumulate_indexed(Range&& range, const detail::IndexList& indices, Op op, int peer, int tag) {
    return accumulate_indexed(detail::lasting_elements<Range>(range), std::size(range), indices, op, peer, tag);
  }
  template <class T>
  Group& accumulate_indexed(const Blocks<T>& array, const detail::IndexList& indices, Op op, int peer, int tag) {
    if (array.width == 0 || array.count > std::numeric_limits<std::size_t>::max() / detail::bytes_of<T>(array.width)) {
      throw detail::refusal("the blocks have a width of 0, or their size overflows");
    }
    const std::size_t length = array.count * array.width;
    return accumulate_indexed(array.data, length, indices.elements(array.count, array.width), op, peer, tag);
  }

  Group& set_name(const std::string& name) { return require(gpuwire_group_set_name(handle_, name.c_str())); }
  Group& commit() { return require(gpuwire_group_commit(handle_)); }
  Group& clear() { return require(gpuwire_group_clear(handle_)); }

  /// `stream` is a cudaStream_t or CUstream.
  Group& start(void* stream = nullptr) { return require(gpuwire_start(handle_, stream)); }
  Group& join(void* stream = nullptr) { return require(gpuwire_join(handle_, stream)); }
  Group& post(void* stream = nullptr) { return require(gpuwire_post(handle_, stream)); }

  void wait() { require(gpuwire_wait(handle_)); }
  [[nodiscard]] bool test() {
    std::int32_t done = 0;
    require(gpuwire_test(handle_, &done));
    return done != 0;
  }

 private:
  /// Long enough for the slowest NCCL abort, which takes under 2 s.
  static constexpr double drain_when_unwinding_s = 5;

  Group& require(gpuwire_status result) {
    detail::require(result, detail::held_by(slot_));
    return *this;
  }

  void leave() noexcept {
    if (!handle_) return;
    gpuwire_comm* comm = detail::held_by(slot_);
    std::int32_t done = 0;
    if (comm && scope_.unwinding() && (gpuwire_test(handle_, &done) != GPUWIRE_OK || !done)) {
      gpuwire_abort(comm, "a C++ exception destroyed a group in the middle of its exchange");
      [[maybe_unused]] const gpuwire_status drained = gpuwire_drain(comm, drain_when_unwinding_s);
    }
    gpuwire_group_destroy(&handle_);
  }

  detail::Slot slot_;
  gpuwire_group* handle_ = nullptr;
  detail::Scope scope_;
};

}  // namespace gpuwire

#endif
