#include "harness.hpp"

namespace cases {

DeviceBuffer::DeviceBuffer(size_t bytes, unsigned char value) : bytes_(bytes) {
  CHECK_EQUAL(cuMemAlloc_v2(&address_, bytes), CUDA_SUCCESS);
  fill(value);
}

size_t DeviceBuffer::count(unsigned char value) const {
  std::vector<unsigned char> content(bytes_);
  read(content.data());
  if (content == std::vector<unsigned char>(bytes_, value)) return bytes_;
  return static_cast<size_t>(std::count(content.begin(), content.end(), value));
}

void DeviceBuffer::fill(unsigned char value) { write(std::vector<unsigned char>(bytes_, value).data()); }

void DeviceBuffer::write(const void *content) {
  CHECK_EQUAL(cuMemcpy(address_, reinterpret_cast<CUdeviceptr>(content), bytes_), CUDA_SUCCESS);
}

void DeviceBuffer::read(void *content) const {
  CHECK_EQUAL(cuMemcpy(reinterpret_cast<CUdeviceptr>(content), address_, bytes_), CUDA_SUCCESS);
}

void DeviceBuffer::free() { CHECK_EQUAL(cuMemFree_v2(address_), CUDA_SUCCESS); }

void DeviceBuffer::reallocate() {
  const CUdeviceptr before = address_;
  free();
  CHECK_EQUAL(cuMemAlloc_v2(&address_, bytes_), CUDA_SUCCESS);
  CHECK(address_ == before);
}

DeviceBuffer ends_in_payload(size_t bytes) {
  std::vector<unsigned char> content(bytes / 2, 0);
  content.resize(bytes, payload);
  DeviceBuffer buffer(bytes, 0);
  buffer.write(content.data());
  return buffer;
}

}  // namespace cases
