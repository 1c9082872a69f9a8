//===- Plugin.cpp - lowp inside the stock mlir-opt ------------------------===//

#include "lowp/Conversion/Raise.h"
#include "lowp/Pipeline/Registration.h"
#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

#include <mutex>

/// Either flag brings the passes, and a user may pass both.
static void registerPassesOnce() {
  static std::once_flag once;
  std::call_once(once, lowp::registerPasses);
}

extern "C" mlir::DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "lowp", LOWP_VERSION,
          [](mlir::DialectRegistry *registry) {
            lowp::registerDialects(*registry);
            lowp::registerFrontEndStandIns(*registry);
            registerPassesOnce();
          }};
}

extern "C" mlir::PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "lowp", LOWP_VERSION, registerPassesOnce};
}
