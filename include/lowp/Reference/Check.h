//===- Check.h - Judging a device's results ---------------------*- C++ -*-===//
//
// docs/numerics.md derives the bound and the RMS limit.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_REFERENCE_CHECK_H
#define LOWP_REFERENCE_CHECK_H

#include "lowp/Reference/Fp8Cores.h"
#include "lowp/Reference/Tensor.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <optional>
#include <vector>

namespace lowp::reference {

/// One tensor of the flat list of results (Signature.h), from the device.
struct DeviceResult {
  Tensor values;
  /// Row-major, one flag per element: only those set are checked, and only they
  /// cost time. Empty if every element was written.
  std::vector<bool> written;
};

/// The whole of a plain tensor that one kernel handed to another.
struct DeviceIntermediate {
  mlir::Value value;
  Tensor values;
  /// As `DeviceResult::written`, but later ops go on from all of it.
  std::vector<bool> judged = {};
};

/// The verdict on one tensor. An error is a distance from the reference.
struct Report {
  /// "result 0", "the scale of result 1" or "the value at f.mlir:3:8".
  std::string name;
  int64_t checked = 0;
  /// Of those checked: not equal to the reference; outside their bound; with no
  /// finite bound; NaN or infinite in the reference.
  int64_t differing = 0;
  int64_t failing = 0;
  int64_t unbounded = 0;
  int64_t nonFinite = 0;
  double worstError = 0;
  /// The greatest error divided by its own element's bound. Above 1 fails.
  double worstRatio = 0;
  double rms = 0;
  double rmsLimit = 0;

  struct Failure {
    llvm::SmallVector<int64_t> index;
    double device;
    double reference;
    double bound;
  };
  std::optional<Failure> firstFailure;

  bool passed() const { return failing == 0 && rms <= rmsLimit; }
  /// One line, which starts with the name and says why a failure fails.
  std::string summary() const;
};

/// The values that `check` needs from the device, in program order: inexact
/// ones that feed a quantize, an assemble or an einsum. All are plain tensors.
llvm::SmallVector<mlir::Value>
getNeededIntermediates(mlir::func::FuncOp function);

/// Judges each intermediate and continues from the device's value, so that
/// every kernel is judged on the inputs that it really received. An
/// intermediate that is also a fully written result may be left out. Returns a
/// report for each intermediate in program order, then for each result. Fails,
/// with a diagnostic, only if it could not judge. Ops that may use
/// the `fp8` cores have their wider bound.
mlir::FailureOr<llvm::SmallVector<Report>>
check(mlir::func::FuncOp function, llvm::ArrayRef<Tensor> inputs,
      llvm::ArrayRef<DeviceResult> results,
      llvm::ArrayRef<DeviceIntermediate> intermediates = {}, Fp8Cores fp8 = {});

} // namespace lowp::reference

#endif // LOWP_REFERENCE_CHECK_H
