//===- Values.h - What passes between Python and the C API ------*- C++ -*-===//

#ifndef LOWP_PYTHON_VALUES_H
#define LOWP_PYTHON_VALUES_H

#include "Bindings.h"

#include <cstring>
#include <tuple>
#include <vector>

namespace lowp::python {

using Weights = Handle<LowpWeights, lowpDestroyWeights>;
using Numbers = std::vector<int64_t>;
/// The address, the sizes and the strides in bits.
using View = std::tuple<uintptr_t, Numbers, Numbers>;

/// A message may quote bytes of the source that are not UTF-8.
inline nb::object decode(const char *text) {
  return nb::steal(
      PyUnicode_DecodeUTF8(text, std::strlen(text), "backslashreplace"));
}

inline LowpArray toArray(const View &view) {
  const auto &[address, sizes, strides] = view;
  if (sizes.size() != strides.size())
    throw nb::value_error("an array needs one stride for each size");
  return {reinterpret_cast<void *>(address), std::ssize(sizes), sizes.data(),
          strides.data()};
}

inline nb::tuple toOutcome(LowpStatus status,
                           const LowpDiagnostics *diagnostics,
                           nb::handle value) {
  nb::list reported;
  for (int64_t index = 0;
       const LowpDiagnostic *item = lowpGetDiagnostic(diagnostics, index);
       ++index)
    reported.append(nb::make_tuple(static_cast<int>(item->severity),
                                   decode(item->message), item->line,
                                   item->column));
  return nb::make_tuple(static_cast<int>(status), reported, value);
}

} // namespace lowp::python

#endif // LOWP_PYTHON_VALUES_H
