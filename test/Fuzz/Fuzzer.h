//===- Fuzzer.h - What the fuzzers of MLIR text share -----------*- C++ -*-===//

#ifndef LOWP_TEST_FUZZ_FUZZER_H
#define LOWP_TEST_FUZZ_FUZZER_H

#include "lowp/Dialect/Lowp/IR/LowpDialect.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/MLIRContext.h"

namespace lowp::fuzz {

/// A context keeps every type that it has seen, so it is replaced now and then.
/// Diagnostics are formatted, and dropped.
inline mlir::MLIRContext &context() {
  constexpr int kUses = 5000;
  static std::unique_ptr<mlir::MLIRContext> current;
  static int uses = 0;
  if (uses++ % kUses == 0) {
    current = std::make_unique<mlir::MLIRContext>(
        mlir::MLIRContext::Threading::DISABLED);
    current->loadDialect<LowpDialect>();
    current->getDiagEngine().registerHandler(
        [](mlir::Diagnostic &diagnostic) { std::ignore = diagnostic.str(); });
  }
  return *current;
}

} // namespace lowp::fuzz

#endif // LOWP_TEST_FUZZ_FUZZER_H
