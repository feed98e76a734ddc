// Lets one source run on a GPU or on the CPU. Link backend_cuda.cu or backend_cpu.cpp, and compile the callers of
// for_each as CUDA or as C++ to match. On the CPU the stream is null and all work is done at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#ifdef __CUDACC__
#define HOST_DEVICE __host__ __device__
#else
#define HOST_DEVICE
#endif

namespace backend {

// Makes a GPU current, by this rank's place on its host. Collective. If a rank has none, all exit as skipped.
void select_device();

void *allocate(size_t bytes);
void release(void *data);
// Between any two kinds of memory, after the stream's earlier work. Returns when it is done.
void copy(void *to, const void *from, size_t bytes, void *stream);

class Stream {
 public:
  // An urgent stream's kernels go ahead of those that are waiting on others.
  explicit Stream(bool urgent = false);
  ~Stream();
  Stream(const Stream &) = delete;
  Stream &operator=(const Stream &) = delete;

  void *get() const { return handle_; }

 private:
  void *handle_ = nullptr;
};

// An array in the memory that the backend computes in.
template <class T>
class Array {
 public:
  explicit Array(size_t count) : data_(static_cast<T *>(allocate(count * sizeof(T)))), count_(count) {}
  Array(const std::vector<T> &values, const Stream &stream) : Array(values.size()) {
    copy(data_, values.data(), count_ * sizeof(T), stream.get());
  }
  ~Array() { release(data_); }
  Array(const Array &) = delete;
  Array &operator=(const Array &) = delete;

  T *data() const { return data_; }
  size_t size() const { return count_; }

  std::vector<T> download(const Stream &stream) const {
    std::vector<T> values(count_);
    copy(values.data(), data_, count_ * sizeof(T), stream.get());
    return values;
  }

 private:
  T *data_;
  size_t count_;
};

#ifdef __CUDACC__

void check_cuda(cudaError_t error);

template <class Body>
__global__ void for_each_kernel(int64_t count, const Body body) {
  const int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index < count) body(index);
}

// Calls body(0) to body(count - 1) on the stream, in any order.
template <class Body>
void for_each(int64_t count, const Stream &stream, const Body &body) {
  constexpr unsigned threads = 256;
  if (count == 0) return;
  const auto blocks = static_cast<unsigned>((count + threads - 1) / threads);
  for_each_kernel<<<blocks, threads, 0, static_cast<cudaStream_t>(stream.get())>>>(count, body);
  check_cuda(cudaGetLastError());
}

#else

template <class Body>
void for_each(int64_t count, const Stream &, const Body &body) {
  for (int64_t index = 0; index < count; ++index) body(index);
}

#endif

}  // namespace backend
