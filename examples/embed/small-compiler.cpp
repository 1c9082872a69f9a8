//===- small-compiler.cpp - A compiler that embeds lowp -------------------===//
//
// It raises layer.mlir, and then takes the einsum down two roads: through
// lowp's pipeline to PTX, and through upstream's tiling and bufferization to
// this CPU.
//
//===----------------------------------------------------------------------===//

#include "lowp/Conversion/Raise.h"
#include "lowp/Dialect/Lowp/IR/LowpDialect.h"
#include "lowp/Pipeline/Pipeline.h"
#include "lowp/Pipeline/Registration.h"
#include "lowp/Target/Ptx.h"

#include "mlir/Dialect/SCF/Transforms/TileUsingInterface.h"
#include "mlir/ExecutionEngine/CRunnerUtils.h"
#include "mlir/ExecutionEngine/ExecutionEngine.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "llvm/Support/TargetSelect.h"

#include <bit>

using namespace mlir;

static LogicalResult compileForGpu(ModuleOp source) {
  OwningOpRef<ModuleOp> module = source.clone();
  PassManager passes(source.getContext());
  lowp::buildPipeline(passes, {.target = "sm_89"});
  if (failed(passes.run(*module)))
    return failure();
  FailureOr<std::string> ptx =
      lowp::translateKernels(*module, lowp::KernelFormat::Ptx);
  if (failed(ptx))
    return failure();
  llvm::outs() << "sm_89: " << StringRef(*ptx).count(".entry")
               << " kernels, with " << StringRef(*ptx).count("mma.sync")
               << " mma.sync\n";
  return success();
}

static LogicalResult tileEinsum(lowp::EinsumOp op) {
  IRRewriter rewriter(op);
  scf::SCFTilingOptions options;
  options.setTileSizes({rewriter.getIndexAttr(4), rewriter.getIndexAttr(64)});
  FailureOr<scf::SCFTilingResult> tiled = scf::tileUsingSCF(
      rewriter, cast<TilingInterface>(op.getOperation()), options);
  if (failed(tiled))
    return failure();
  rewriter.replaceOp(op, tiled->replacements);
  llvm::outs() << "tiled: " << tiled->loops.size() << " loops around "
               << tiled->tiledOps.front()->getName() << "\n";
  return success();
}

/// Every pass here is upstream's.
static LogicalResult compileForCpu(ModuleOp module) {
  SmallVector<lowp::EinsumOp> einsums;
  module.walk([&](lowp::EinsumOp op) { einsums.push_back(op); });
  if (!llvm::all_of(
          einsums, [](lowp::EinsumOp op) { return succeeded(tileEinsum(op)); }))
    return failure();
  PassManager passes(module.getContext());
  if (failed(parsePassPipeline("one-shot-bufferize{bufferize-function-"
                               "boundaries},buffer-deallocation-pipeline,"
                               "convert-linalg-to-loops,expand-strided-"
                               "metadata,lower-affine,convert-scf-to-cf,"
                               "convert-to-llvm,reconcile-unrealized-casts",
                               passes)))
    return failure();
  return passes.run(module);
}

template <typename Element>
static StridedMemRefType<Element, 2> asMatrix(std::vector<Element> &elements,
                                              int64_t columns) {
  return {elements.data(),
          elements.data(),
          0,
          {std::ssize(elements) / columns, columns},
          {columns, 1}};
}

static uint16_t toBf16(float exact) {
  return std::bit_cast<uint32_t>(exact) >> 16;
}

/// The numbers are small and whole, so every order of a sum gives the same one.
static LogicalResult runLayer(ExecutionEngine &engine) {
  constexpr int kM = 7, kN = 96, kK = 64, kBlock = 32;
  auto xAt = [](int m, int k) {
    return static_cast<float>((m * 5 + k) % 7 - 3);
  };
  auto scaleAt = [](int row, int column) {
    return static_cast<float>(1 + row * 2 + column);
  };
  std::vector<uint16_t> x, scales;
  std::vector<int8_t> codes;
  for (int i = 0; i < kM * kK; ++i)
    x.push_back(toBf16(xAt(i / kK, i % kK)));
  for (int i = 0; i < kN * kK; ++i)
    codes.push_back(static_cast<int8_t>(i % 23 - 11));
  for (int i = 0; i < kN / kBlock * 2; ++i)
    scales.push_back(toBf16(scaleAt(i / 2, i % 2)));

  auto xIn = asMatrix(x, kK), scalesIn = asMatrix(scales, 2);
  auto codesIn = asMatrix(codes, kK);
  StridedMemRefType<float, 2> y{};
  if (llvm::Error error =
          engine.invoke("layer", &y, &xIn, &codesIn, &scalesIn)) {
    llvm::errs() << error << "\n";
    return failure();
  }
  int right = 0;
  for (int m = 0; m < kM; ++m)
    for (int n = 0; n < kN; ++n) {
      float sum = 0;
      for (int k = 0; k < kK; ++k)
        sum += xAt(m, k) * codes[n * kK + k] * scaleAt(n / kBlock, k / kBlock);
      right += y[m][n] == sum;
    }
  free(y.basePtr);
  llvm::outs() << "cpu: " << right << " of " << kM * kN
               << " elements are right\n";
  return success(right == kM * kN);
}

int main(int argc, char **argv) {
  if (argc != 2) {
    llvm::errs() << "usage: small-compiler layer.mlir\n";
    return 1;
  }
  DialectRegistry registry;
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registerAllPasses();
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  lowp::registerDialects(registry);
  MLIRContext context(registry);

  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(argv[1], &context);
  PassManager passes(&context);
  passes.addPass(lowp::createRaisePass({.weights = {"1-"}}));
  if (!module || failed(passes.run(*module)) ||
      failed(compileForGpu(*module)) || failed(compileForCpu(*module)))
    return 1;

  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  const StringRef libraries[] = {RUNNER_UTILS};
  auto engine = ExecutionEngine::create(*module, {.sharedLibPaths = libraries});
  if (!engine) {
    llvm::errs() << engine.takeError() << "\n";
    return 1;
  }
  return failed(runLayer(**engine)) ? 1 : 0;
}
