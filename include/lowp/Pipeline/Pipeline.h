//===- Pipeline.h - From the lowp dialect to GPU kernels --------*- C++ -*-===//

#ifndef LOWP_PIPELINE_PIPELINE_H
#define LOWP_PIPELINE_PIPELINE_H

#include "mlir/Pass/PassManager.h"

#include <string>

namespace lowp {

struct PipelineOptions {
  std::string target;
  /// A file from `lowp tune`, or "".
  std::string tuning = {};
};

/// Adds the passes that turn a module of lowp functions into host entries and
/// a nested module, `@kernels`, in the LLVM and NVVM dialects.
void buildPipeline(mlir::OpPassManager &pm, const PipelineOptions &options);

/// Adds only those that come before `--lowp-schedule`.
void buildPlanningPipeline(mlir::OpPassManager &pm,
                           const PipelineOptions &options);

/// Registers `--lowp-pipeline` and `--lowp-lower-kernels`, its second half.
void registerPipelines();

} // namespace lowp

#endif // LOWP_PIPELINE_PIPELINE_H
