//===- FloatMode.h - The rounding that compiled code assumes ----*- C++ -*-===//

#ifndef LOWP_LIB_RUNTIME_FLOATMODE_H
#define LOWP_LIB_RUNTIME_FLOATMODE_H

#include <cfenv>

namespace lowp::runtime {

/// Compiled code needs subnormals and rounding to nearest, whatever the caller
/// has set. Its mode and flags come back at the end of the scope.
class DefaultFloatScope {
public:
  DefaultFloatScope(const DefaultFloatScope &) = delete;
#ifdef __x86_64__
  DefaultFloatScope() { __builtin_ia32_ldmxcsr(kAllMasked); }
  ~DefaultFloatScope() { __builtin_ia32_ldmxcsr(saved); }

private:
  static constexpr unsigned kAllMasked = 0x1F80;
  unsigned saved = __builtin_ia32_stmxcsr();
#else
  DefaultFloatScope() {
    std::fegetenv(&saved);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatScope() { std::fesetenv(&saved); }

private:
  std::fenv_t saved{};
#endif
};

} // namespace lowp::runtime

#endif // LOWP_LIB_RUNTIME_FLOATMODE_H
