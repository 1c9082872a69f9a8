//===- TileToVector.cpp - Rewrites each kernel as the loops of one core ---===//

#include "lowp/Conversion/TileToVector.h"

#include "Core.h"
#include "lowp/Dialect/Host/IR/HostDialect.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Iterators.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace lowp::tile {

/// Whether each thread's registers are the same elements in row-major order.
static bool keepsOrder(RelabelOp op) {
  auto placesOf = [](const Layout &layout) {
    SmallVector<int64_t> strides = computeStrides(layout.shape()), places;
    for (const Coord &basis : layout.threads())
      places.push_back(linearize(basis, strides));
    for (int64_t reg : llvm::seq(layout.numRegisters()))
      places.push_back(linearize(layout.coordOf(reg), strides));
    return places;
  };
  return placesOf(layoutOf(op.getSource())) ==
         placesOf(layoutOf(op.getResult()));
}

static LogicalResult checkRunsOnCpu(Operation *op) {
  auto isTensor = llvm::IsaPred<TensorType>;
  bool holdsTiles = llvm::any_of(op->getOperandTypes(), isTensor) ||
                    llvm::any_of(op->getResultTypes(), isTensor);
  auto relabel = dyn_cast<RelabelOp>(op);
  auto read = dyn_cast<ReadOp>(op);
  bool isKnown =
      isFormula(op) || (relabel && keepsOrder(relabel)) ||
      isa<AllocOp, ArriveOp, AtomicOp, BarrierOp, BlockIdOp, ConcatOp, LoadOp,
          PinOp, ProductOp, ReduceOp, ReshapeOp, ScratchOp, StoreOp, ToScalarOp,
          TrapOp, func::FuncOp, scf::ForOp, scf::IfOp, scf::YieldOp>(op) ||
      (!holdsTiles && !isa_and_present<TileDialect>(op->getDialect()) &&
       op->getNumRegions() == 0);
  if (isKnown && (!read || read.getSource().getDefiningOp<StageOp>()) &&
      llvm::all_of(op->getResultTypes(),
                   [&](Type type) { return !isTensor(type) || isTile(type); }))
    return success();
  return op->emitOpError("has no form on a CPU");
}

namespace {

class CpuKernel {
public:
  CpuKernel(Builder &b, func::FuncOp kernel, Block &entry)
      : b(b), core(b, entry.getArguments().back()),
        block(entry.getArgument(kernel.getNumArguments())),
        stored(chooseStored(kernel)) {
    core.scalars.map(kernel.getArguments(), entry.getArguments());
  }

  void lowerBlock(Block &body) {
    for (Operation &op : body.without_terminator()) {
      b.setLoc(op.getLoc());
      lowerOp(&op);
    }
  }

  int64_t scratchBytes() const { return core.scratchBytes(); }

private:
  Value scalar(Value old) const { return core.scalars.lookup(old); }

  void lowerOp(Operation *op) {
    llvm::TypeSwitch<Operation *>(op)
        .Case<AtomicOp, LoadOp, ProductOp, ReduceOp, StoreOp>(
            [&](auto op) { lower(core, op); })
        .Case<AllocOp, BarrierOp, PinOp>([](auto) {})
        .Case<RelabelOp, ReshapeOp>(
            [&](auto op) { reshape(op.getSource(), op); })
        .Case([&](BlockIdOp op) { core.scalars.map(op, block); })
        .Case([&](ScratchOp op) {
          core.scalars.map(op, Value(core.reserve(op.getBytes())));
        })
        .Case([&](ArriveOp op) {
          core.scalars.map(
              op, LLVM::AtomicRMWOp::create(b, LLVM::AtomicBinOp::add,
                                            scalar(op.getCounter()), b.i32(1),
                                            LLVM::AtomicOrdering::acq_rel)
                      .getResult());
        })
        .Case([&](ToScalarOp op) {
          core.forEachChunk(
              shapeOf(op.getSource()), Bases(), [&](const Chunk &one) {
                core.scalars.map(op, Value(core.evaluate(op.getSource(), one)));
              });
        })
        .Case([&](TrapOp op) { trap(op.getMask()); })
        .Case([&](ConcatOp op) { concatenate(op); })
        .Case([&](scf::ForOp op) { lowerLoop(op); })
        .Case([&](scf::IfOp op) { lowerBranch(op); })
        .Default([&](Operation *op) {
          if (!isFormula(op))
            b.clone(*op, core.scalars);
          for (Value result : op->getResults())
            if (stored.contains(result))
              core.buffers.try_emplace(result, core.inMemory(result));
        });
  }

  TileBuffer allocateFor(Value tile) {
    return core.allocate(getElementTypeOrSelf(tile), shapeOf(tile));
  }

  void reshape(Value source, Value result) {
    TileBuffer buffer = allocateFor(source);
    core.copy(source, shapeOf(source), buffer);
    buffer.strides = Coord(computeStrides(shapeOf(result)));
    core.buffers[result] = buffer;
  }

  void concatenate(ConcatOp op) {
    TileBuffer whole = allocateFor(op), part = whole;
    Coord shape = shapeOf(op.getSources().front());
    Chunk place = Chunk::first(b, shape.size());
    for (Value source : op.getSources()) {
      part.pointer = whole.addressOf(place);
      core.copy(source, shape, part);
      place = place.moved(op.getAxis(), shape[op.getAxis()]);
    }
    core.buffers[op] = whole;
  }

  /// The block goes on, which is safe since kernels clamp what they index by.
  void trap(Value mask) {
    Coord shape = core.varyingShape(mask);
    core.forEachChunk(shape, Bases(), [&](const Chunk &one) {
      core.when(core.evaluate(mask, one),
                [&] { storeLanes(b.i32(1), core.scratch); });
    });
  }

  /// A carried tile has two buffers, which trade places on each trip.
  void lowerLoop(scf::ForOp op) {
    SmallVector<Value> initial;
    SmallVector<TileBuffer> tiles;
    for (Value value : op.getInitArgs()) {
      if (!isTile(value.getType())) {
        initial.push_back(scalar(value));
        continue;
      }
      tiles.push_back(allocateFor(value));
      core.copy(value, shapeOf(value), tiles.back());
      initial.append({tiles.back().pointer, allocateFor(value).pointer});
    }
    auto define = [&](ValueRange olds, ValueRange news) {
      TileBuffer *tile = tiles.begin();
      for (Value old : olds) {
        if (isTile(old.getType()))
          (core.buffers[old] = *tile++).pointer = b(news.front());
        else
          core.scalars.map(old, news.front());
        news = news.drop_front(isTile(old.getType()) ? 2 : 1);
      }
    };
    auto loop = scf::ForOp::create(
        b, scalar(op.getLowerBound()), scalar(op.getUpperBound()),
        scalar(op.getStep()), initial,
        [](OpBuilder &, Location, Value, ValueRange) {}, op.getUnsignedCmp());
    b.setInsertionPointToStart(loop.getBody());
    core.scalars.map(op.getInductionVar(), loop.getInductionVar());
    define(op.getRegionIterArgs(), loop.getRegionIterArgs());
    lowerBlock(*op.getBody());
    SmallVector<Value> next;
    for (auto [value, old] :
         llvm::zip_equal(op.getYieldedValues(), op.getRegionIterArgs())) {
      if (!isTile(value.getType())) {
        next.push_back(scalar(value));
        continue;
      }
      TileBuffer spare = core.buffers.at(old);
      spare.pointer = b(loop.getRegionIterArg(next.size() + 1));
      core.copy(value, shapeOf(value), spare);
      next.append({spare.pointer, core.buffers.at(old).pointer});
    }
    scf::YieldOp::create(b, next);
    b.setInsertionPointAfter(loop);
    define(op.getResults(), loop.getResults());
  }

  void lowerBranch(scf::IfOp op) {
    SmallVector<Value> plain;
    for (Value result : op.getResults())
      if (isTile(result.getType()))
        core.buffers.try_emplace(result, allocateFor(result));
      else
        plain.push_back(result);
    auto lowerSide = [&](Region &region) {
      Exprs results;
      if (region.empty())
        return results;
      lowerBlock(region.front());
      for (auto [value, result] : llvm::zip_equal(
               region.front().back().getOperands(), op.getResults()))
        if (isTile(value.getType()))
          core.copy(value, shapeOf(value), TileBuffer(core.buffers.at(result)));
        else
          results.push_back(b(scalar(value)));
      return results;
    };
    Exprs results = b.choose(
        b(scalar(op.getCondition())),
        [&] { return lowerSide(op.getThenRegion()); },
        [&] { return lowerSide(op.getElseRegion()); });
    core.scalars.map(plain, llvm::to_vector_of<Value>(results));
  }

  Builder &b;
  Core core;
  Value block;
  DenseSet<Value> stored;
};

} // namespace

static void lowerForCpu(func::FuncOp kernel, const CpuInfo &cpu) {
  Builder b(kernel.getLoc(), OpBuilder(kernel));
  b.cpu = &cpu;
  SmallVector<Type> parameters(kernel.getArgumentTypes());
  parameters.append({b.getI32Type(), pointerType(b.getContext())});
  auto function = LLVM::LLVMFuncOp::create(
      b, kernel.getName(),
      LLVM::LLVMFunctionType::get(b.getType<LLVM::LLVMVoidType>(), parameters));
  function->setDiscardableAttrs(kernel->getDiscardableAttrDictionary());
  function->setAttr(host::kCpuKernelAttrName, b.getUnitAttr());
  Block *entry = function.addEntryBlock(b);
  b.setInsertionPointToStart(entry);
  CpuKernel lowering(b, kernel, *entry);
  lowering.lowerBlock(kernel.front());
  LLVM::ReturnOp::create(b, ValueRange());
  function->setAttr(kSharedBytesAttr,
                    b.getI64IntegerAttr(lowering.scratchBytes()));
  kernel.erase();
  entry->walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (isOpTriviallyDead(op))
      op->erase();
  });
}

namespace {
struct TileToVector : PassWrapper<TileToVector, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TileToVector)

  StringRef getArgument() const override { return "lowp-tile-to-vector"; }
  StringRef getDescription() const override {
    return "Rewrites each kernel as loops over vectors, for a CPU";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<arith::ArithDialect, LLVM::LLVMDialect, math::MathDialect,
                    scf::SCFDialect, vector::VectorDialect>();
  }

  void runOnOperation() override {
    const TargetInfo *target = enclosingTarget(getOperation());
    for (auto kernel :
         llvm::make_early_inc_range(getOperation().getOps<func::FuncOp>())) {
      if (!kernel->hasAttr(kThreadsAttr))
        continue;
      if (!target || !target->cpu || !kernel.getBody().hasOneBlock()) {
        kernel.emitError("needs one block, and a CPU as its module's '")
            << host::kTargetAttrName << "'";
        return signalPassFailure();
      }
      if (kernel
              .walk([](Operation *op) -> WalkResult {
                return checkRunsOnCpu(op);
              })
              .wasInterrupted())
        return signalPassFailure();
      lowerForCpu(kernel, *target->cpu);
    }
  }
};
} // namespace

std::unique_ptr<Pass> createTileToVectorPass() {
  return std::make_unique<TileToVector>();
}

} // namespace lowp::tile
