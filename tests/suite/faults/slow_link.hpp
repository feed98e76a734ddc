// Delays the bytes that the library's control thread sends over TCP, as a slow network would, without blocking that
// thread. The program's own send() and shutdown() take the place of the C library's for this.
#pragma once

#include <cstddef>

namespace suite {

class SlowLink {
public:
  explicit SlowLink(double delay_s);
  /// Delivers at once what is still on its way.
  ~SlowLink();
  SlowLink(const SlowLink &) = delete;
  SlowLink &operator=(const SlowLink &) = delete;
  size_t delayed_bytes() const;
};

} // namespace suite
