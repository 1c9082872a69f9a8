//===- Raise.h - From what front ends emit to lowp's ops --------*- C++ -*-===//

#ifndef LOWP_CONVERSION_RAISE_H
#define LOWP_CONVERSION_RAISE_H

#include "mlir/Pass/Pass.h"

#include <string>
#include <vector>

namespace lowp {

struct RaiseOptions {
  /// The arguments of each public function to mark `lowp.weight`. An entry is a
  /// position, such as "2", or a range, such as "2-5" or "2-".
  std::vector<std::string> weights;
  /// Also raise where that drops a 16-bit rounding which lowp's op lacks.
  bool dropRoundings = false;
};

/// `--lowp-raise`: finds the quantized contractions and the attentions.
std::unique_ptr<mlir::Pass> createRaisePass(const RaiseOptions &options = {});

/// `--lowp-legalize`: rewrites upstream ops that have no kernel as ones that
/// do.
std::unique_ptr<mlir::Pass> createLegalizePass();

/// Adds just enough of torch-mlir's `tm_tensor` and IREE's `util` to parse what
/// those tools print. A compiler that has the real dialects leaves this out.
void registerFrontEndStandIns(mlir::DialectRegistry &registry);

} // namespace lowp

#endif // LOWP_CONVERSION_RAISE_H
