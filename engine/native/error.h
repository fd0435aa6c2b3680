// The error that users can mend.
#pragma once

#include <sstream>
#include <stdexcept>

namespace cogo {

// Bad input or set-up. The parts, joined, give the cause and the remedy.
template <typename... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::runtime_error(message.str());
}

}  // namespace cogo
