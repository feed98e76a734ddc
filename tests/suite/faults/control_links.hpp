// Breaks this process's control links: the TCP sockets that the library's monitor thread uses. The program's own
// connect(), accept4(), send() and shutdown() replace the C library's to find them. NCCL's sockets are left alone.
#pragma once

#include <cstddef>
#include <vector>

namespace suite {

enum class Break { reset, close };

/// Both ends see the break. Returns how many links were open.
int break_control_links(Break how);

/// Lets `sends` sends through. The next loses the second half of its bytes, and its link is reset.
class ResetInSend {
public:
  explicit ResetInSend(int sends);
  ~ResetInSend();
  ResetInSend(const ResetInSend &) = delete;
  ResetInSend &operator=(const ResetInSend &) = delete;
  bool has_happened() const;
};

/// Ends every link for this process alone. The peers see their ends close only when the object goes.
class OneSidedBreak {
public:
  OneSidedBreak();
  ~OneSidedBreak();
  OneSidedBreak(const OneSidedBreak &) = delete;
  OneSidedBreak &operator=(const OneSidedBreak &) = delete;
  size_t links() const { return held_.size(); }

private:
  std::vector<int> held_;
};

/// The network is down while the object lives. Every rank must make one.
class Outage {
public:
  enum class Kind {
    silent,      // packets vanish, TCP's own keep-alives and acknowledgements too
    unreachable, // links are reset, and connect() finds no route
    forgotten,   // silent, but new connections work, as behind a firewall that has lost its state
  };

  /// A silent outage needs socket filters, which some sandboxes lack.
  static bool is_possible(Kind kind);
  explicit Outage(Kind kind);
  ~Outage();
  Outage(const Outage &) = delete;
  Outage &operator=(const Outage &) = delete;
};

/// How many are open.
int count_control_links();

} // namespace suite
