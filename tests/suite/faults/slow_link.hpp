// Delays what the library sends on its control links, as a slow network would, without blocking the sender.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace suite {

class SlowLink {
public:
  explicit SlowLink(double delay_s);
  /// Delivers at once what is still on its way.
  ~SlowLink();
  SlowLink(const SlowLink &) = delete;
  SlowLink &operator=(const SlowLink &) = delete;
  size_t delayed_bytes() const;

  /// Queues a send, or a shutdown, on a control link. Returns false if no SlowLink exists.
  static bool delay(int socket, std::string_view bytes, std::optional<int> shutdown_how);
};

} // namespace suite
