//===- Checks.cpp - What a kernel must be, to be lowered ------------------===//

#include "Thread.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace lowp::tile {

static bool isTileOrBuffer(Type type) {
  return isa<TensorType, SharedType>(type);
}

bool touchesTiles(Operation *op) {
  return isa_and_nonnull<TileDialect>(op->getDialect()) ||
         llvm::any_of(op->getOperandTypes(), isTileOrBuffer) ||
         llvm::any_of(op->getResultTypes(), isTileOrBuffer);
}

/// Checks that the target, if there is one, has the op's instructions.
static LogicalResult checkTarget(Operation *op, bool isAmd) {
  int first = 0, last = INT_MAX;
  if (isa<CopyAsyncOp, CommitOp, WaitOp, TurnOp>(op))
    first = 80;
  if (isa<WidenOp, NarrowOp>(op))
    first = isa<Float8E4M3FNType, Float8E5M2Type>(
                cast<TypeAttr>(op->getAttr("format")).getValue())
                ? kFirstSmWithFp8
                : kFirstSmWithFp4;
  if (isa<RolesOp, InitPhasesOp, AwaitPhaseOp, SignalOp, CopyBoxOp, CopyRunsOp,
          SendBoxOp, AwaitSentOp, PublishOp, AwaitLaunchesOp, ElectOp,
          FoldSignsOp>(op))
    first = kFirstSmWithBoxes;
  if (isa<ReserveColumnsOp, FreeColumnsOp, ReadSumsOp, WriteOperandOp,
          CopyScalesOp, IssueMmaOp>(op))
    first = last = 100;
  if (isa<MmaOp, GroupMmaOp>(op)) {
    const MmaInstruction *row =
        lookupMma(op->getAttrOfType<StringAttr>("instruction"));
    if (row->isAmd() && !isAmd)
      return op->emitOpError("needs one of AMD's targets");
    if (row->usesTensorMemory())
      return op->emitOpError(
          "needs --lowp-specialize-warps first, and a bulk fetch");
    std::tie(first, last) = std::pair(row->minSm, row->maxSm);
  }
  const TargetInfo *target = first ? enclosingTarget(op) : nullptr;
  if (first == 0 ||
      (target ? target->sm >= first && target->sm <= last : !isAmd))
    return success();
  return op->emitOpError() << "needs sm_" << first
                           << (last == first ? "" : " or later")
                           << ", but the target is "
                           << (target ? target->name : "AMD's");
}

static LogicalResult checkLowerable(Operation *op, int64_t threads,
                                    bool isAmd) {
  if (auto roles = op->getParentOfType<RolesOp>()) {
    if (roles.getTiles().isAncestor(op->getParentRegion()))
      threads = kStagingWarps * kWarpSize;
    if (roles.getBulk().isAncestor(op->getParentRegion()))
      threads = 1;
  }
  for (Type type : op->getResultTypes()) {
    if (!isa<TensorType>(type))
      continue;
    if (!isTile(type))
      return op->emitOpError("makes a tensor that has no #lowp_tile.layout of "
                             "its shape");
    int64_t spread = int64_t{1} << layoutOf(type).threads().size();
    if (spread != threads)
      return op->emitOpError() << "spreads a tile over " << spread
                               << " threads, but the kernel has " << threads;
  }
  if (isa<ScratchOp, ProductOp>(op))
    return op->emitOpError("needs a CPU target");
  if (isa<FetchOp, StageOp>(op))
    return op->emitOpError("needs --lowp-pipeline-fetches first");
  if (isa<FetchBoxOp, FetchRunsOp>(op))
    return op->emitOpError("needs --lowp-specialize-warps first");
  if (isa<StoreBoxOp>(op))
    return op->emitOpError("needs --lowp-expand-stores first");
  if (auto alloc = dyn_cast<AllocOp>(op); alloc && !alloc.getOffset())
    return op->emitOpError("needs --lowp-allocate-shared first");
  if (failed(checkTarget(op, isAmd)))
    return failure();
  auto convert = dyn_cast<ConvertOp>(op);
  auto reduce = dyn_cast<ReduceOp>(op);
  if ((convert &&
       layoutOf(convert.getSource()).threads() !=
           layoutOf(convert.getResult()).threads() &&
       !joinsHalves(layoutOf(convert.getSource()),
                    layoutOf(convert.getResult()),
                    elementBits(convert.getType()))) ||
      (reduce && !reduce.getInWarps() &&
       layoutOf(reduce.getSource()).warps !=
           layoutOf(reduce.getResult()).warps))
    return op->emitOpError("needs --lowp-expand-exchanges first");
  if (!touchesTiles(op) || isa_and_nonnull<TileDialect>(op->getDialect()))
    return success();

  SplatElementsAttr splat;
  bool supported =
      isa<tensor::SplatOp, ub::PoisonOp, scf::ForOp, scf::IfOp>(op) ||
      (isa<scf::YieldOp>(op) &&
       isa<scf::ForOp, scf::IfOp>(op->getParentOp())) ||
      matchPattern(op, m_Constant(&splat));
  if (OpTrait::hasElementwiseMappableTraits(op))
    supported = llvm::all_of(op->getOperandTypes(), [&](Type type) {
      return !isa<TensorType>(type) ||
             (isTile(type) && layoutOf(type) == layoutOf(op->getResult(0)));
    });
  if (!supported ||
      llvm::any_of(op->getOperandTypes(), llvm::IsaPred<SharedType>))
    return op->emitOpError("cannot apply to these tiles; a kernel may use "
                           "splats, elementwise ops in one layout, and scf.for "
                           "and scf.if on tiles in registers");
  return success();
}

LogicalResult checkKernel(func::FuncOp kernel, int64_t threads, bool isAmd) {
  if (const TargetInfo *target = enclosingTarget(kernel);
      target && target->isAmd() != isAmd)
    return kernel.emitError()
           << "the target is " << target->name << ", so run --lowp-tile-to-"
           << (isAmd ? "nvvm" : "rocdl");
  if (!kernel.getBody().hasOneBlock() || kernel.getNumResults() != 0 ||
      !llvm::all_of(kernel.getArgumentTypes(), [](Type type) {
        return type.isSignlessIntOrFloat() || isa<LLVM::LLVMPointerType>(type);
      }))
    return kernel.emitError("a kernel has one block, takes scalars and "
                            "pointers, and returns nothing");
  constexpr uint64_t kMostParameterBytes = 4352; // That of ptxas.
  uint64_t bytes = 0;
  for (Type type : kernel.getArgumentTypes()) {
    uint64_t own = type.isIntOrFloat()
                       ? llvm::divideCeil(type.getIntOrFloatBitWidth(), 8)
                       : 8;
    bytes = llvm::alignTo(bytes, std::max<uint64_t>(own, 1)) + own;
  }
  if (bytes > kMostParameterBytes)
    return kernel.emitError()
           << "this op's kernel needs " << bytes
           << " bytes of pointers, sizes and strides, past the limit of "
           << kMostParameterBytes << "; split it into ops with fewer operands";
  return failure(kernel
                     .walk([&](Operation *op) -> WalkResult {
                       return checkLowerable(op, threads, isAmd);
                     })
                     .wasInterrupted());
}

} // namespace lowp::tile
