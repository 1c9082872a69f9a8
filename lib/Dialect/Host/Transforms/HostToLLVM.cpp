//===- HostToLLVM.cpp - Turns host entries into calls of the runtime ------===//

#include "lowp/Dialect/Host/IR/HostDialect.h"
#include "lowp/Dialect/Host/Transforms/Passes.h"
#include "lowp/Runtime/Descriptor.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Rewrite/PatternApplicator.h"
#include "mlir/Transforms/DialectConversion.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/TypeSwitch.h"

namespace lowp::host {
#define GEN_PASS_DEF_HOSTTOLLVM
#include "lowp/Dialect/Host/Transforms/Passes.h.inc"
} // namespace lowp::host

using namespace mlir;
using namespace lowp::host;

namespace {

struct KernelEntry {
  int64_t index, cluster;
  bool overlaps;
};

/// What the functions of one module refer to by position or by symbol.
struct ModuleTables {
  DenseMap<StringAttr, KernelEntry> kernels;
  llvm::MapVector<Attribute, int64_t> constants;
  DenseMap<StringAttr, LLVM::GlobalOp> texts;
};

/// Replaces the host ops of one function, whose control flow is branches.
class ServiceEmitter {
public:
  ServiceEmitter(LLVM::LLVMFuncOp function, ModuleTables &tables)
      : function(function), tables(tables),
        builder(function.getLoc(), function.getContext()) {}

  LogicalResult run();

private:
  LogicalResult replace(Operation *op);
  void callService(Operation *op, LowpService service, ArrayRef<Value> inputs,
                   StringAttr text = {});
  Value getText(StringAttr text);
  Value getWordAddress(size_t index);

  Value allocateMap();

  Value getWord(uint64_t value) {
    return LLVM::ConstantOp::create(builder, builder.getI64Type(),
                                    static_cast<int64_t>(value));
  }
  Type getPointer() { return builder.getType<LLVM::LLVMPointerType>(); }

  LLVM::LLVMFuncOp function;
  ModuleTables &tables;
  ImplicitLocOpBuilder builder;
  /// The array that carries every service's inputs and outputs.
  Value words;
  /// Returns its argument.
  Block *exit = nullptr;
};

} // namespace

Value ServiceEmitter::getText(StringAttr text) {
  if (!text)
    return LLVM::ZeroOp::create(builder, getPointer());
  LLVM::GlobalOp &global = tables.texts[text];
  if (!global) {
    const OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPoint(function);
    const std::string bytes = text.str() + '\0';
    global = LLVM::GlobalOp::create(
        builder, LLVM::LLVMArrayType::get(builder.getI8Type(), bytes.size()),
        /*isConstant=*/true, LLVM::Linkage::Private,
        "text" + std::to_string(tables.texts.size() - 1),
        builder.getStringAttr(bytes));
  }
  return LLVM::AddressOfOp::create(builder, global);
}

Value ServiceEmitter::getWordAddress(size_t index) {
  return LLVM::GEPOp::create(
      builder, getPointer(), builder.getI64Type(), words,
      ArrayRef<LLVM::GEPArg>{static_cast<int32_t>(index)});
}

Value ServiceEmitter::allocateMap() {
  const OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(&function.front());
  return LLVM::AllocaOp::create(builder, getPointer(), builder.getI8Type(),
                                getWord(LOWP_TENSOR_MAP_BYTES),
                                LOWP_TENSOR_MAP_BYTES);
}

void ServiceEmitter::callService(Operation *op, LowpService service,
                                 ArrayRef<Value> inputs, StringAttr text) {
  for (auto [index, input] : llvm::enumerate(inputs))
    LLVM::StoreOp::create(builder, input, getWordAddress(index));
  const Type i32 = builder.getI32Type();
  auto type = LLVM::LLVMFunctionType::get(
      i32, {getPointer(), i32, getPointer(), getPointer()});
  const Value status =
      LLVM::CallOp::create(
          builder, type,
          ValueRange{function.getArgument(1), function.getArgument(0),
                     LLVM::ConstantOp::create(builder, i32, service),
                     getText(text), words})
          .getResult();
  const Value isOk =
      LLVM::ICmpOp::create(builder, LLVM::ICmpPredicate::eq, status,
                           LLVM::ConstantOp::create(builder, i32, 0));

  // Leaving at once keeps later code from, say, dividing by a refused size.
  Block *before = op->getBlock();
  Block *after = before->splitBlock(op);
  builder.setInsertionPointToEnd(before);
  LLVM::CondBrOp::create(builder, isOk, after, ValueRange{}, exit, status);
  builder.setInsertionPoint(op);
  for (OpResult result : op->getResults())
    result.replaceAllUsesWith(LLVM::LoadOp::create(
        builder, result.getType(), getWordAddress(result.getResultNumber())));
}

static SmallVector<Value> prepend(ArrayRef<Value> head, ValueRange tail) {
  SmallVector<Value> values(head);
  llvm::append_range(values, tail);
  return values;
}

LogicalResult ServiceEmitter::replace(Operation *op) {
  builder.setLoc(op->getLoc());
  builder.setInsertionPoint(op);
  const Type i64 = builder.getI64Type();
  if (auto launch = dyn_cast<LaunchOp>(op))
    if (!tables.kernels.contains(launch.getKernel().getLeafReference()))
      return op->emitOpError("names ")
             << launch.getKernel() << ", which is not a lowered kernel";

  TypeSwitch<Operation *>(op)
      .Case([&](ArgumentOp argument) {
        callService(op, LOWP_SERVICE_ARGUMENT, getWord(argument.getIndex()));
      })
      .Case([&](ResultOp result) {
        auto inputs = prepend(getWord(result.getIndex()), result.getSizes());
        if (std::optional<uint32_t> tied = result.getTied())
          callService(op, LOWP_SERVICE_TIED_RESULT,
                      prepend(getWord(*tied), inputs));
        else
          callService(op, LOWP_SERVICE_RESULT, inputs);
      })
      .Case([&](WorkspaceOp workspace) {
        if (std::optional<uint32_t> slot = workspace.getSlot())
          callService(op, LOWP_SERVICE_WORKSPACE_SLOT,
                      {workspace.getBytes(), getWord(*slot)});
        else
          callService(op, LOWP_SERVICE_WORKSPACE, {workspace.getBytes()});
      })
      .Case([&](PreparedOp prepared) {
        callService(op, LOWP_SERVICE_PREPARED, {prepared.getBytes()},
                    prepared.getLayoutAttr());
      })
      .Case([&](ConstantOp constant) {
        callService(op, LOWP_SERVICE_CONSTANT,
                    getWord(tables.constants.lookup(constant.getValue())));
      })
      .Case([&](SmCountOp) { callService(op, LOWP_SERVICE_SM_COUNT, {}); })
      .Case([&](ClusterCountOp count) {
        callService(op, LOWP_SERVICE_CLUSTER_COUNT, getWord(count.getSize()));
      })
      .Case([&](TensorMapOp map) {
        // The map lives in this function's frame, until its launches are done.
        const Value storage = allocateMap();
        const uint64_t bits = map.getPackedBits();
        callService(
            op, bits ? LOWP_SERVICE_PACKED_TENSOR_MAP : LOWP_SERVICE_TENSOR_MAP,
            prepend({storage, getWord(map.getSizes().size()),
                     getWord(bits ? bits : map.getElementBytes()),
                     getWord(map.getWidth()), getWord(map.getHeight())},
                    op->getOperands()));
      })
      .Case([&](AddressOp address) {
        address.replaceAllUsesWith(
            LLVM::PtrToIntOp::create(builder, i64, address.getPointer())
                .getResult());
      })
      .Case([&](RequireOp require) {
        callService(
            op, LOWP_SERVICE_REQUIRE,
            prepend({LLVM::ZExtOp::create(builder, i64, require.getCondition()),
                     getWord(op->getNumOperands() - 1)},
                    require.getValues()),
            require.getMessageAttr());
      })
      .Case([&](NoteOp note) {
        callService(op, LOWP_SERVICE_NOTE,
                    prepend(getWord(op->getNumOperands()), note.getValues()),
                    note.getMessageAttr());
      })
      .Case([&](MemsetOp memset) {
        callService(op, LOWP_SERVICE_MEMSET,
                    {memset.getPointer(), memset.getBytes(),
                     getWord(memset.getValue())});
      })
      .Case([&](LaunchOp launch) {
        const KernelEntry kernel =
            tables.kernels.lookup(launch.getKernel().getLeafReference());
        if (kernel.cluster == 1 && !kernel.overlaps)
          return callService(op, LOWP_SERVICE_LAUNCH,
                             prepend(getWord(kernel.index), op->getOperands()));
        callService(op, LOWP_SERVICE_LAUNCH_WITH,
                    prepend({getWord(kernel.cluster), getWord(kernel.overlaps),
                             getWord(kernel.index)},
                            op->getOperands()));
      });
  op->erase();
  return success();
}

LogicalResult ServiceEmitter::run() {
  SmallVector<Operation *> ops;
  unsigned wordCount = 1;
  function.walk([&](Operation *op) {
    if (!isa<HostDialect>(op->getDialect()))
      return;
    ops.push_back(op);
    // No service takes more than five words besides the operands.
    wordCount =
        std::max({wordCount, op->getNumOperands() + 5, op->getNumResults()});
  });
  if (ops.empty())
    return success();

  builder.setInsertionPointToStart(&function.front());
  words = LLVM::AllocaOp::create(builder, getPointer(), builder.getI64Type(),
                                 getWord(wordCount));
  exit = builder.createBlock(&function.getBody(), function.end(),
                             builder.getI32Type(), function.getLoc());
  LLVM::ReturnOp::create(builder, exit->getArgument(0));
  // Positions count in program order.
  for (Operation *op : ops)
    if (auto constant = dyn_cast<ConstantOp>(op))
      tables.constants.try_emplace(constant.getValue(),
                                   tables.constants.size());
  // A block is split at each op. From the end, that moves few ops each time.
  for (Operation *op : llvm::reverse(ops))
    if (failed(replace(op)))
      return failure();
  return success();
}

/// Moves the ops of `region` into a new LowpHostFunction.
static LLVM::LLVMFuncOp outlineRegion(Region &region, const Twine &name) {
  ImplicitLocOpBuilder builder(region.getLoc(), region.getParentOp());
  const Type i32 = builder.getI32Type();
  const Type pointer = builder.getType<LLVM::LLVMPointerType>();
  auto function = LLVM::LLVMFuncOp::create(
      builder, name.str(), LLVM::LLVMFunctionType::get(i32, {pointer, pointer}),
      LLVM::Linkage::Internal);
  Block *body = function.addEntryBlock(builder);
  body->getOperations().splice(body->end(), region.front().getOperations());
  builder.setInsertionPointToEnd(body);
  LLVM::ReturnOp::create(builder, LLVM::ConstantOp::create(builder, i32, 0));
  return function;
}

/// Each op splits its block. From the end, that moves few ops each time, where
/// a dialect conversion would move and record all that follow.
static void lowerControlFlow(MLIRContext *context,
                             ArrayRef<Operation *> functions) {
  RewritePatternSet patterns(context);
  populateSCFToControlFlowConversionPatterns(patterns);
  const FrozenRewritePatternSet frozen(std::move(patterns));
  PatternApplicator applicator(frozen);
  applicator.applyDefaultCostModel();
  SmallVector<Operation *> ops;
  for (Operation *function : functions)
    function->walk([&](RegionBranchOpInterface op) { ops.push_back(op); });
  PatternRewriter rewriter(context);
  for (Operation *op : llvm::reverse(ops))
    std::ignore = applicator.matchAndRewrite(op, rewriter);
}

/// Lowers everything in `functions` but the host ops.
static LogicalResult lowerUpstreamOps(MLIRContext *context,
                                      ArrayRef<Operation *> functions) {
  lowerControlFlow(context, functions);
  const LLVMTypeConverter converter(context);
  RewritePatternSet patterns(context);
  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  arith::populateArithToLLVMConversionPatterns(converter, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(converter, patterns);
  ub::populateUBToLLVMConversionPatterns(converter, patterns);
  ConversionTarget target(*context);
  target.addLegalDialect<LLVM::LLVMDialect, HostDialect>();
  target.addLegalOp<UnrealizedConversionCastOp>();
  if (failed(applyFullConversion(functions, target, std::move(patterns))))
    return failure();

  SmallVector<UnrealizedConversionCastOp> casts;
  for (Operation *function : functions)
    function->walk([&](UnrealizedConversionCastOp op) { casts.push_back(op); });
  reconcileUnrealizedCasts(casts);
  return success();
}

namespace {
struct HostToLLVM : lowp::host::impl::HostToLLVMBase<HostToLLVM> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    Builder builder(module);
    SmallVector<Operation *> functions;
    SmallVector<Attribute> entries;
    for (auto entry : llvm::make_early_inc_range(module.getOps<EntryOp>())) {
      NamedAttrList record;
      record.append("name", entry.getFunctionNameAttr());
      record.append("arguments", entry.getArgumentParts());
      record.append("results", entry.getResultParts());
      for (auto [region, phase] :
           {std::pair(&entry.getRun(), "run"),
            std::pair(&entry.getPrepare(), "prepare"),
            std::pair(&entry.getUnprepare(), "unprepare")}) {
        auto function = outlineRegion(*region, phase + Twine(entries.size()));
        record.append(phase, FlatSymbolRefAttr::get(function));
        functions.push_back(function);
      }
      entries.push_back(record.getDictionary(&getContext()));
      entry.erase();
    }
    if (failed(lowerUpstreamOps(&getContext(), functions)))
      return signalPassFailure();

    ModuleTables tables;
    for (auto [index, kernel] : llvm::enumerate(getKernels(module))) {
      auto cluster = kernel->getAttrOfType<IntegerAttr>("lowp_tile.cluster");
      tables.kernels[kernel.getSymNameAttr()] = {
          static_cast<int64_t>(index), cluster ? cluster.getInt() : 1,
          kernel->hasAttr("lowp_tile.overlaps")};
    }
    for (Operation *function : functions)
      if (failed(
              ServiceEmitter(cast<LLVM::LLVMFuncOp>(function), tables).run()))
        return signalPassFailure();
    module->setAttr(kEntriesAttrName, builder.getArrayAttr(entries));
    module->setAttr(kConstantsAttrName, builder.getArrayAttr(llvm::to_vector(
                                            tables.constants.keys())));
  }
};
} // namespace
