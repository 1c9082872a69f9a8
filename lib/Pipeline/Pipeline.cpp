//===- Pipeline.cpp - From the lowp dialect to kernels --------------------===//

#include "lowp/Pipeline/Pipeline.h"

#include "lowp/Conversion/ExpandMath.h"
#include "lowp/Conversion/LowpToTile/Passes.h"
#include "lowp/Conversion/Raise.h"
#include "lowp/Conversion/TileToGPU/Passes.h"
#include "lowp/Conversion/TileToVector.h"
#include "lowp/Dialect/Host/Transforms/Passes.h"
#include "lowp/Dialect/Lowp/IR/PowerOfTwo.h"
#include "lowp/Dialect/Lowp/Transforms/ExpandMoe.h"
#include "lowp/Dialect/Lowp/Transforms/FoldViews.h"
#include "lowp/Dialect/Lowp/Transforms/GuardCasts.h"
#include "lowp/Dialect/Plan/Transforms/Passes.h"
#include "lowp/Dialect/Tile/Transforms/Passes.h"
#include "lowp/Target/Targets.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace lowp {

/// Lowers the tile kernels in each nested module.
static void buildKernelPipeline(OpPassManager &pm, StringRef target) {
  const TargetInfo *info = lookupTarget(target);
  OpPassManager &kernels = pm.nest<ModuleOp>();
  OpPassManager &kernel = kernels.nest<func::FuncOp>();
  kernel.addPass(createCSEPass());
  kernel.addPass(tile::createExpandStoresPass());
  kernel.addPass(tile::createSpecializeWarpsPass());
  kernel.addPass(tile::createPipelineFetchesPass());
  kernel.addPass(tile::createOverlapLaunchesPass());
  kernel.addPass(tile::createExpandExchangesPass());
  kernel.addPass(tile::createAllocateSharedPass());
  kernels.addPass(info && info->isAmd() ? tile::createTileToROCDLPass()
                                        : tile::createTileToNVVMPass());
  kernels.addPass(createCSEPass());
  kernels.addPass(createExpandMathPass());
  kernels.addPass(createSCFToControlFlowPass());
  kernels.addPass(tile::createScalarsToLLVMPass());
}

static void buildCpuKernelPipeline(OpPassManager &pm) {
  OpPassManager &kernels = pm.nest<ModuleOp>();
  kernels.addPass(createCSEPass());
  kernels.addPass(tile::createTileToVectorPass());
  kernels.addPass(createCSEPass());
  kernels.addPass(createExpandMathPass());
  kernels.addPass(tile::createExpandForCpuPass());
  kernels.addPass(createSCFToControlFlowPass());
  kernels.addPass(tile::createScalarsToLLVMPass());
}

void buildPlanningPipeline(OpPassManager &pm, const PipelineOptions &options) {
  const bool isCpu = lookupCpu(options.target) != nullptr;
  pm.addPass(createExpandMoePass());
  pm.addPass(createGuardCastsPass());
  pm.addPass(plan::createInlineCallsPass());
  pm.addPass(createLegalizePass());
  pm.addPass(createFoldViewsPass());
  pm.addPass(plan::createRowSumsPass());
  pm.addPass(plan::createEinsumToMatmulPass({isCpu}));
  pm.addPass(plan::createFusePass());
  pm.addPass(createExpandPowersOfTwoPass());
  pm.addPass(plan::createFuseProducersPass());
}

void buildPipeline(OpPassManager &pm, const PipelineOptions &options) {
  buildPlanningPipeline(pm, options);
  pm.addPass(plan::createSchedulePass({options.target, options.tuning}));
  pm.addPass(createLowpToTilePass({options.target}));
  pm.addPass(host::createPlanWorkspace());
  pm.addPass(host::createMergeKernels());
  if (lookupCpu(options.target))
    buildCpuKernelPipeline(pm);
  else
    buildKernelPipeline(pm, options.target);
}

namespace {
struct TargetFlag : PassPipelineOptions<TargetFlag> {
  Option<std::string> target{*this, "target",
                             llvm::cl::desc("A GPU such as sm_80")};
};

struct PipelineFlags : PassPipelineOptions<PipelineFlags> {
  Option<std::string> target{*this, "target",
                             llvm::cl::desc("A GPU such as sm_80, or cpu")};
  Option<std::string> tuning{*this, "tuning",
                             llvm::cl::desc("A file from `lowp tune`")};
};
} // namespace

void registerPipelines() {
  PassPipelineRegistration<PipelineFlags>(
      "lowp-pipeline", "Compiles lowp functions to host code and kernels",
      [](OpPassManager &pm, const PipelineFlags &flags) {
        buildPipeline(pm, {flags.target, flags.tuning});
      });
  PassPipelineRegistration<TargetFlag>(
      "lowp-lower-kernels",
      "The second half of --lowp-pipeline: from tile kernels to NVVM, or for "
      "AMD's targets to ROCDL",
      [](OpPassManager &pm, const TargetFlag &flags) {
        buildKernelPipeline(pm, flags.target);
      });
}

} // namespace lowp
