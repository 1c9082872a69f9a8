//===- DerivedWeights.cpp - What only constants and weights decide --------===//

#include "lowp/Dialect/Plan/IR/WeightSource.h"

#include "lowp/Dialect/Plan/IR/ProducerGroup.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace lowp::plan {

/// A kernel repeats the code of a tensor for each path that leads to it.
static constexpr int kMaxDerivationPaths = 256;

static bool computesEachElementAlone(linalg::LinalgOp op) {
  return op.getNumReductionLoops() == 0 &&
         llvm::all_of(op.getIndexingMapsArray(), isElementwiseMap) &&
         op.getIndexingMapsArray().back().isPermutation() &&
         llvm::all_of(op.getBlock()->without_terminator(),
                      [](Operation &inner) {
                        return isScalarArithmetic(&inner) ||
                               isa<linalg::IndexOp, tensor::ExtractOp>(inner);
                      });
}

namespace {
struct Derivation {
  bool accepts(Value value) {
    if (!isa<RankedTensorType, QTensorType>(value.getType()))
      return matchPattern(value, m_Constant());
    if (++paths > kMaxDerivationPaths ||
        !llvm::all_of(getTensorShape(value.getType()),
                      [](int64_t size) { return size > 0; }))
      return false;
    Operation *op = value.getDefiningOp();
    if (!op)
      return hasData = isWeightArgument(value);
    if (DenseIntOrFPElementsAttr dense; matchPattern(op, m_Constant(&dense))) {
      hasData |= !dense.isSplat();
      return true;
    }
    if (op->getNumResults() != 1 || op->hasAttr(kFusedAttrName) ||
        op->hasAttr(kGroupAttrName))
      return false;
    auto structured = dyn_cast<linalg::LinalgOp>(op);
    if (structured
            ? !computesEachElementAlone(structured)
            : !isa<AssembleOp, tensor::BitcastOp, tensor::CollapseShapeOp,
                   tensor::ConcatOp, tensor::EmptyOp, tensor::ExpandShapeOp,
                   tensor::ExtractSliceOp>(op))
      return false;
    SetVector<Value> sources(op->operand_begin(), op->operand_end());
    getUsedValuesDefinedAbove(op->getRegions(), sources);
    return llvm::all_of(sources, [&](Value source) { return accepts(source); });
  }

  int paths = 0;
  /// Without it, the value costs less to compute than to load.
  bool hasData = false;
};
} // namespace

bool isDerivedWeight(Value value) {
  Operation *op = value.getDefiningOp();
  Derivation derivation;
  return op && isa<func::FuncOp>(op->getParentOp()) &&
         op->getParentOp()->hasAttr(LowpDialect::kDerivedWeightsAttrName) &&
         derivation.accepts(value) && derivation.hasData;
}

} // namespace lowp::plan
