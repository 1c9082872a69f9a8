//===- Error.h - The runtime's error messages -------------------*- C++ -*-===//

#ifndef LOWP_LIB_RUNTIME_ERROR_H
#define LOWP_LIB_RUNTIME_ERROR_H

#include "lowp/Runtime/Runtime.h"

#include <sstream>
#include <string>

namespace lowp::runtime {

/// The text that lowpLastError gives on this thread.
std::string &lastError();

/// Records the pieces as this thread's error, and returns `status`.
template <typename... Pieces>
LowpStatus fail(LowpStatus status, const Pieces &...pieces) {
  std::ostringstream text;
  (text << ... << pieces);
  lastError() = text.str();
  return status;
}

template <typename... Pieces>
LowpStatus refuse(const Pieces &...pieces) {
  return fail(LOWP_INVALID_ARGUMENT, pieces...);
}

} // namespace lowp::runtime

/// Returns the status of `call` from the enclosing function if it is a failure.
#define LOWP_TRY(call)                                                         \
  do {                                                                         \
    if (const LowpStatus tried = (call); tried != LOWP_OK)                     \
      return tried;                                                            \
  } while (false)

#endif // LOWP_LIB_RUNTIME_ERROR_H
