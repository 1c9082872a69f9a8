//===- Runtime.h - The state behind HIP's calls ---------------------------===//
//
// As in HIP, hipInit is optional.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_LIB_SIMULATOR_AMD_RUNTIME_RUNTIME_H
#define LOWP_LIB_SIMULATOR_AMD_RUNTIME_RUNTIME_H

#include "../../DeviceState.h"
#include "../Ir/Module.h"

#include <map>
#include <optional>

namespace lowp::sim::amd {

struct Function {
  Handle module;
  const llvm::Function *definition;
  /// Decoded when first launched.
  std::optional<Kernel> kernel;
};

struct Runtime : DeviceState {
  /// What device queries describe.
  const Gpu &gpu() const {
    return settings.gpu ? *settings.gpu : *latestModuleGpu;
  }
  void setOption(std::string_view name, std::string_view value) override {
    settings.change(name, value);
  }
  void resetOptions() override { settings = {}; }
  int codeOf(Status status) const override;

  Settings settings;
  const Gpu *latestModuleGpu = findGpu("gfx1100");
  std::map<Handle, Module> modules;
  std::map<Handle, Function> functions;
};

Runtime &getRuntime();

template <typename Body>
int call(Body body) noexcept {
  return callOn(getRuntime(), body);
}

} // namespace lowp::sim::amd

#endif // LOWP_LIB_SIMULATOR_AMD_RUNTIME_RUNTIME_H
