//===- TileToGPU.cpp - Rewrites each kernel as the code of one thread -----===//
//
// This is a plain walk and not a dialect conversion, because an element may be
// a field of a word (see `Element`), which no type could say.
//
//===----------------------------------------------------------------------===//

#include "Thread.h"

#include "lowp/Conversion/TileToGPU/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace lowp::tile {

#define GEN_PASS_DEF_TILETONVVMPASS
#define GEN_PASS_DEF_TILETOROCDLPASS
#include "lowp/Conversion/TileToGPU/Passes.h.inc"

namespace {

class KernelLowering {
public:
  KernelLowering(LLVM::LLVMFuncOp kernel, int64_t threads, Value sharedBase,
                 bool isAmd)
      : thread(kernel, isAmd), b(thread.b) {
    thread.sharedBase = sharedBase;
    thread.isa->markKernel(kernel, threads);
    if (const TargetInfo *target = enclosingTarget(kernel))
      b.sm = target->sm;
  }

  void run(Block &body) {
    b.setInsertionPointToStart(&body);
    declarePartialSums(thread, body);
    if (body.walk([](Operation *op) {
              return isa<RolesOp, GroupMmaOp, SendBoxOp, TurnOp>(op)
                         ? WalkResult::interrupt()
                         : WalkResult::advance();
            })
            .wasInterrupted())
      readWarp(body);
    lowerBlock(body);
    for (Operation *op : replaced)
      op->dropAllReferences();
    for (Operation *op : replaced)
      op->erase();
    for (Block *block : widened)
      block->eraseArguments(
          [](BlockArgument argument) { return isTile(argument.getType()); });
    // Most offsets and masks are dead, since a vector uses only its first.
    body.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
      if (isOpTriviallyDead(op))
        op->erase();
    });
  }

private:
  void readWarp(Block &body) {
    b.setInsertionPointToStart(&body);
    Expr id = b(NVVM::ThreadIdXOp::create(b, b.getI32Type()));
    thread.warp = thread.isa->uniform(id / kWarpSize);
  }

  /// Most addresses derive from the thread's id. Hoisting them out of an
  /// innermost loop saves instructions, but any further only keeps them in
  /// registers through a loop that has none to spare. So the code before and
  /// after each loop starts from a read of its own.
  void lowerBlock(Block &block) {
    llvm::SaveAndRestore outerId(thread.currentId);
    b.setInsertionPointToStart(&block);
    if (!thread.currentId || !block.getOps<scf::ForOp>().empty())
      thread.refreshId();
    for (Operation &op : llvm::make_early_inc_range(
             llvm::make_range(b.getInsertionPoint(), block.end()))) {
      b.setInsertionPoint(&op);
      b.setLoc(op.getLoc());
      if (touchesTiles(&op)) {
        lowerOp(&op);
        replaced.push_back(&op);
      } else {
        lowerRegions(&op);
      }
      if (isa<scf::ForOp>(op)) {
        b.setInsertionPointAfter(&op);
        thread.refreshId();
      }
    }
  }

  void lowerRegions(Operation *op) {
    for (Region &region : op->getRegions())
      for (Block &block : region)
        lowerBlock(block);
  }

  void lowerOp(Operation *op) {
    llvm::TypeSwitch<Operation *>(op)
        .Case<AllocOp, ArriveOp, AtomicOp, AwaitLaunchesOp, AwaitMmaOp,
              AwaitPhaseOp, AwaitSentOp, BarrierOp, BlockIdOp, BroadcastOp,
              CommitOp, ConcatOp, ConvertOp, CopyAsyncOp, CopyBoxOp, CopyRunsOp,
              DecodeOp, DecodeBytesOp, DecodeFloatsOp, DecodeUnpackedOp, Exp2Op,
              GroupMmaOp, InitPhasesOp, IotaOp, LoadOp, MmaOp, NarrowOp, PinOp,
              PublishOp, ReadOp, ReduceOp, RelabelOp, ReshapeOp, SendBoxOp,
              SignalOp, SliceOp, StoreOp, SwapOp, ToScalarOp, TransposeOp,
              TrapOp, TurnOp, ViewOp, WaitOp, WidenOp, WriteOp, CopyScalesOp,
              ElectOp, FoldSignsOp, FreeColumnsOp, IssueMmaOp, ReadSumsOp,
              ReserveColumnsOp, WarpBarrierOp, WriteOperandOp>(
            [&](auto op) { lower(thread, op); })
        .Case([&](tensor::SplatOp op) { splat(op, op.getInput()); })
        .Case([&](ub::PoisonOp op) { definePoison(op); })
        .Case([&](RolesOp op) { lowerRoles(op); })
        .Case([&](scf::ForOp op) { lowerLoop(op); })
        .Case([&](scf::IfOp op) { lowerBranch(op); })
        .Case([&](scf::YieldOp op) {
          scf::YieldOp::create(b, flatten(op.getOperands()));
        })
        .Default([&](Operation *op) {
          SplatElementsAttr constant;
          if (!matchPattern(op, m_Constant(&constant)))
            return lowerElementwise(thread, op);
          splat(op->getResult(0), arith::ConstantOp::create(
                                      b, constant.getSplatValue<TypedAttr>()));
        });
  }

  void splat(Value tile, Value scalar) {
    thread.define(tile, Elements(layoutOf(tile).numRegisters(), {scalar}));
  }

  void definePoison(Value tile) {
    defineTiles(tile,
                [&](Type type) { return LLVM::PoisonOp::create(b, type); });
  }

  /// Narrow elements cross control flow in words, if they fill those.
  static bool travelsInWords(Value tile) {
    int64_t bits = elementBits(tile.getType());
    return (bits == 4 || bits == 8 || bits == 16) &&
           layoutOf(tile).numRegisters() * bits % kWordBits == 0;
  }

  /// Control flow carries the scalars first, then each tile's registers.
  SmallVector<Value> flatten(ValueRange values) {
    SmallVector<Value> flat;
    for (Value value : values)
      if (!isTile(value.getType()))
        flat.push_back(value);
    for (Value value : values) {
      if (!isTile(value.getType()))
        continue;
      if (travelsInWords(value))
        llvm::append_range(flat, thread.pack(thread.elementsOf(value),
                                             getElementTypeOrSelf(value)));
      else
        for (int64_t reg : llvm::seq(layoutOf(value).numRegisters()))
          flat.push_back(thread.scalar(value, reg));
    }
    return flat;
  }

  /// Defines each tile among `values` as fresh scalars that `next` makes.
  void defineTiles(ValueRange values, function_ref<Value(Type)> next) {
    for (Value value : values) {
      if (!isTile(value.getType()))
        continue;
      Type type = getElementTypeOrSelf(value);
      Elements elements;
      while (std::ssize(elements) < layoutOf(value).numRegisters()) {
        if (travelsInWords(value))
          thread.unpack(b(next(b.getI32Type())), kWordBits / elementBits(type),
                        type, elements);
        else
          elements.push_back({next(type)});
      }
      thread.define(value, std::move(elements));
    }
  }

  void replaceResults(Operation *old, Operation *flat) {
    unsigned index = 0;
    for (Value result : old->getResults())
      if (!isTile(result.getType()))
        result.replaceAllUsesWith(flat->getResult(index++));
    defineTiles(old->getResults(),
                [&](Type) { return flat->getResult(index++); });
  }

  void lowerLoop(scf::ForOp op) {
    auto flat = scf::ForOp::create(b, op.getLowerBound(), op.getUpperBound(),
                                   op.getStep(), flatten(op.getInitArgs()));
    flat.setUnsignedCmp(op.getUnsignedCmp());
    flat.getRegion().takeBody(op.getRegion());
    Block *body = flat.getBody();
    defineTiles(SmallVector<Value>(body->getArguments()), [&](Type type) {
      return body->addArgument(type, op.getLoc());
    });
    widened.push_back(body);
    lowerRegions(flat);
    replaceResults(op, flat);
  }

  void lowerBranch(scf::IfOp op) {
    lowerRegions(op);
    // The lowered yield stands just before the one that it replaces.
    Operation *yield = op.thenYield()->getPrevNode();
    b.setInsertionPoint(op);
    auto flat =
        scf::IfOp::create(b, yield->getOperandTypes(), op.getCondition(),
                          /*addThenBlock=*/false,
                          /*addElseBlock=*/false);
    flat.getThenRegion().takeBody(op.getThenRegion());
    flat.getElseRegion().takeBody(op.getElseRegion());
    replaceResults(op, flat);
  }

  void lowerRoles(RolesOp op) {
    thread.barrierThreads =
        op->getParentOp()->getAttrOfType<IntegerAttr>(kThreadsAttr).getInt();
    lowerRegions(op);
    b.setInsertionPoint(op);
    auto take = [&](Region &role) {
      b.getInsertionBlock()->getOperations().splice(
          b.getInsertionPoint(), role.front().getOperations());
    };
    int64_t warps = thread.barrierThreads / kWarpSize;
    // One group has all the registers that a thread can address from the start.
    auto resize = [&](StringRef change, int64_t registers) {
      if (warps > kGroupWarps)
        thread.perform("setmaxnreg." + change + ".sync.aligned.u32 " +
                       Twine(registers) + ";");
    };
    b.when(
        thread.warp < warps,
        [&] {
          resize("inc", registersBeside(op.getRegisters(), warps));
          take(op.getCompute());
        },
        [&] {
          resize("dec", op.getRegisters());
          b.when(
              thread.warp >= warps + kGroupWarps - kStagingWarps,
              [&] { take(op.getTiles()); },
              [&] {
                thread.inOneThreadOf(warps, [&] { take(op.getBulk()); });
                if (!op.getProducts().empty())
                  b.when(equal(thread.warp, warps + 1),
                         [&] { take(op.getProducts()); });
              });
        });
  }

  Thread thread;
  Builder &b;
  SmallVector<Operation *> replaced;
  /// Loop bodies that still have their tile arguments.
  SmallVector<Block *> widened;
};

} // namespace

static void lowerKernel(func::FuncOp kernel, int64_t threads,
                        LLVM::GlobalOp shared, bool isAmd) {
  ImplicitLocOpBuilder b(kernel.getLoc(), kernel);
  auto function = LLVM::LLVMFuncOp::create(
      b, kernel.getName(),
      LLVM::LLVMFunctionType::get(b.getType<LLVM::LLVMVoidType>(),
                                  kernel.getArgumentTypes()));
  function->setDiscardableAttrs(kernel->getDiscardableAttrDictionary());
  if (auto producers = kernel->getAttrOfType<IntegerAttr>(kProducersAttr))
    threads += producers.getValue().getSExtValue();
  if (!function->hasAttr(kSharedBytesAttr))
    function->setAttr(kSharedBytesAttr, b.getI64IntegerAttr(0));
  function.getBody().takeBody(kernel.getBody());
  kernel.erase();

  Block &body = function.getBody().front();
  body.getTerminator()->erase();
  b.setInsertionPointToEnd(&body);
  LLVM::ReturnOp::create(b, ValueRange());
  b.setInsertionPointToStart(&body);
  Value sharedBase = LLVM::PtrToIntOp::create(
      b, b.getI32Type(), LLVM::AddressOfOp::create(b, shared));
  KernelLowering(function, threads, sharedBase, isAmd).run(body);
}

/// Declares the dynamic shared memory, which all kernels name alike.
static LLVM::GlobalOp declareShared(ModuleOp module) {
  ImplicitLocOpBuilder b(module.getLoc(), module.getContext());
  int64_t alignment = kSharedAlignment;
  module.walk([&](AllocOp alloc) {
    if (alloc.getForBoxes())
      alignment = kBoxAlignment;
  });
  auto global = LLVM::GlobalOp::create(
      b, LLVM::LLVMArrayType::get(b.getI8Type(), 0), /*isConstant=*/false,
      LLVM::Linkage::External, "lowp_shared", Attribute(), alignment,
      kSharedAddressSpace);
  SymbolTable(module).insert(global, module.getBody()->begin());
  return global;
}

static LogicalResult lowerKernels(ModuleOp module, bool isAmd) {
  LLVM::GlobalOp shared;
  for (auto kernel :
       llvm::make_early_inc_range(module.getOps<func::FuncOp>())) {
    auto attr = kernel->getAttrOfType<IntegerAttr>(kThreadsAttr);
    if (!attr)
      continue;
    int64_t threads = attr.getValue().getSExtValue();
    if (failed(checkKernel(kernel, threads, isAmd)))
      return failure();
    if (!shared)
      shared = declareShared(module);
    lowerKernel(kernel, threads, shared, isAmd);
  }
  return success();
}

namespace {
struct TileToNVVM : impl::TileToNVVMPassBase<TileToNVVM> {
  void runOnOperation() override {
    if (failed(lowerKernels(getOperation(), /*isAmd=*/false)))
      signalPassFailure();
  }
};

struct TileToROCDL : impl::TileToROCDLPassBase<TileToROCDL> {
  void runOnOperation() override {
    if (failed(lowerKernels(getOperation(), /*isAmd=*/true)))
      signalPassFailure();
  }
};
} // namespace

} // namespace lowp::tile
