//===- Bufferize.cpp - lowp's ops under upstream's bufferization ----------===//
//
// An op is copied into a function of its own, which is lowered to linalg and
// bufferized, and whose body then takes its place. A qtensor is never a buffer:
// each is a `lowp.assemble` by the time that its users are reached, and they
// read the parts.
//
//===----------------------------------------------------------------------===//

#include "lowp/Conversion/LowpToLinalg.h"

#include "Steps.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotAnalysis.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotModuleBufferize.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::bufferization;

namespace lowp::to_linalg {

static MemRefType getPlainBufferType(Type tensor) {
  return MemRefType::get(getTensorShape(tensor), getElementTypeOrSelf(tensor));
}

/// A module of one function that does what `op` does, on buffers.
static OwningOpRef<ModuleOp> lowerAlone(Operation *op) {
  Builder b(op->getLoc(), op->getContext());
  OwningOpRef<ModuleOp> module = ModuleOp::create(b);
  b.setInsertionPointToStart(module->getBody());
  auto function = func::FuncOp::create(
      b, "op", b.getFunctionType(op->getOperandTypes(), op->getResultTypes()));
  b.setInsertionPointToStart(function.addEntryBlock());
  func::ReturnOp::create(
      b, clone(b, op, op->getResultTypes(), function.getArguments())
             ->getResults());
  if (failed(lowerModule(*module)))
    return nullptr;
  function = *module->getOps<func::FuncOp>().begin();
  for (BlockArgument argument : function.getArguments())
    if (isa<TensorType>(argument.getType()))
      function.setArgAttr(argument.getArgNumber(),
                          BufferizationDialect::kWritableAttrName,
                          b.getBoolAttr(false));
  OneShotBufferizationOptions options;
  options.bufferizeFunctionBoundaries = options.allowReturnAllocsFromLoops =
      true;
  BufferizationState state;
  return succeeded(runOneShotModuleBufferize(*module, options, state))
             ? std::move(module)
             : nullptr;
}

/// A narrow element has a byte in a memref too, so no bit moves.
static Value viewElementsAs(Builder &b, Value buffer, Type element) {
  auto type = cast<MemRefType>(buffer.getType());
  if (type.getElementType() == element)
    return buffer;
  Type viewed = MemRefType::Builder(type).setElementType(element);
  return UnrealizedConversionCastOp::create(b, viewed, buffer).getResult(0);
}

/// The buffers of the operands' parts, and the scalars among them.
static FailureOr<SmallVector<Value>>
findBuffers(Operation *op, RewriterBase &rewriter,
            const BufferizationOptions &options, BufferizationState &state) {
  SmallVector<Value> values;
  for (Value operand : op->getOperands()) {
    if (auto assemble = operand.getDefiningOp<AssembleOp>())
      llvm::append_range(values, assemble.getParts());
    else if (isa<QTensorType>(operand.getType()))
      return op->emitOpError("reads a qtensor that has no parts to bufferize; "
                             "run --lowp-decompose first");
    else
      values.push_back(operand);
  }
  for (Value &value : values) {
    if (!isa<TensorType>(value.getType()))
      continue;
    FailureOr<Value> buffer = getBuffer(rewriter, value, options, state);
    if (failed(buffer))
      return failure();
    if (auto type = dyn_cast<MemRefType>(buffer->getType());
        !type || type.getMemorySpace())
      return op->emitOpError("bufferizes only in the default memory space; run "
                             "--lowp-to-linalg first");
    value = *buffer;
  }
  return values;
}

/// A result must have a buffer to itself, which a view of an operand is not.
static FailureOr<Value> takeResult(Builder &b, Value buffer, Type tensor,
                                   bool isOwn,
                                   const BufferizationOptions &options) {
  MemRefType type = getPlainBufferType(tensor);
  if (!isOwn) {
    auto plain = getPlainBufferType(
        cast<ShapedType>(tensor).clone(getElementTypeOrSelf(buffer)));
    SmallVector<Value> sizes;
    for (int64_t axis : llvm::seq(plain.getRank()))
      if (plain.isDynamicDim(axis))
        sizes.push_back(memref::DimOp::create(b, buffer, axis));
    FailureOr<Value> copy = options.createAlloc(b, b.getLoc(), plain, sizes);
    if (failed(copy) ||
        failed(options.createMemCpy(b, b.getLoc(), buffer, *copy)))
      return failure();
    buffer = *copy;
  }
  buffer = b.createOrFold<memref::CastOp>(
      type, viewElementsAs(b, buffer, type.getElementType()));
  return ToTensorOp::create(b, tensor, buffer).getResult();
}

static LogicalResult bufferizeOp(Operation *op, RewriterBase &rewriter,
                                 const BufferizationOptions &options,
                                 BufferizationState &state) {
  FailureOr<SmallVector<Value>> inputs =
      findBuffers(op, rewriter, options, state);
  OwningOpRef<ModuleOp> module = succeeded(inputs) ? lowerAlone(op) : nullptr;
  if (!module)
    return failure();
  Block &body = (*module->getOps<func::FuncOp>().begin()).front();
  Builder b(op->getLoc(), rewriter);
  IRMapping mapping;
  for (auto [argument, input] : llvm::zip_equal(body.getArguments(), *inputs)) {
    if (auto type = dyn_cast<MemRefType>(argument.getType()))
      input = b.createOrFold<memref::CastOp>(
          type, viewElementsAs(b, input, type.getElementType()));
    mapping.map(argument, input);
  }
  for (Operation &inner : body.without_terminator())
    b.clone(inner, mapping);

  ValueRange returned = body.back().getOperands();
  size_t next = 0;
  SmallVector<Value> results;
  for (Type type : op->getResultTypes()) {
    auto qtensor = dyn_cast<QTensorType>(type);
    SmallVector<Value> parts;
    for (Type part :
         qtensor ? qtensor.getPartTypes() : SmallVector<Type, 3>{type}) {
      Value own = returned[next++];
      bool isOwn = own.getDefiningOp<memref::AllocOp>() &&
                   llvm::count(returned, own) == 1;
      FailureOr<Value> value = mapping.lookup(own);
      if (isa<TensorType>(part))
        value = takeResult(b, *value, part, isOwn, options);
      if (failed(value))
        return failure();
      parts.push_back(*value);
    }
    results.push_back(qtensor ? AssembleOp::create(b, qtensor, parts)
                              : parts.front());
  }
  SetVector<Operation *> assembles;
  for (Value operand : op->getOperands())
    if (auto assemble = operand.getDefiningOp<AssembleOp>())
      assembles.insert(assemble);
  rewriter.replaceOp(op, results);
  for (Operation *assemble : assembles)
    if (assemble->use_empty())
      rewriter.eraseOp(assemble);
  return success();
}

namespace {
/// It reads its operands, and each result is a new buffer.
template <typename Op>
struct Bufferizable
    : BufferizableOpInterface::ExternalModel<Bufferizable<Op>, Op> {
  bool hasTensorSemantics(Operation *) const { return true; }
  bool bufferizesToMemoryRead(Operation *, OpOperand &,
                              const AnalysisState &) const {
    return true;
  }
  bool bufferizesToMemoryWrite(Operation *, OpOperand &,
                               const AnalysisState &) const {
    return false;
  }
  bool bufferizesToAllocation(Operation *, Value) const { return true; }
  AliasingValueList getAliasingValues(Operation *, OpOperand &,
                                      const AnalysisState &) const {
    return {};
  }

  FailureOr<BufferLikeType> getBufferType(Operation *, Value value,
                                          const BufferizationOptions &,
                                          const BufferizationState &,
                                          SmallVector<Value> &) const {
    return cast<BufferLikeType>(getPlainBufferType(value.getType()));
  }

  /// The analysis does not see that a part is read where its qtensor is. So one
  /// that something may overwrite by then is copied.
  LogicalResult resolveConflicts(Operation *op, RewriterBase &rewriter,
                                 const AnalysisState &analysis,
                                 const BufferizationState &state) const {
    if (!isa<AssembleOp>(op))
      return success();
    OpBuilder::InsertionGuard guard(rewriter);
    rewriter.setInsertionPoint(op);
    const auto *oneShot = dyn_cast<OneShotAnalysisState>(&analysis);
    for (OpOperand &part : op->getOpOperands()) {
      if (oneShot && !oneShot->isValueWritten(part.get()))
        continue;
      FailureOr<Value> copy = allocateTensorForShapedValue(
          rewriter, op->getLoc(), part.get(), analysis.getOptions(), state);
      if (failed(copy))
        return failure();
      rewriter.modifyOpInPlace(op, [&] { part.set(*copy); });
    }
    return success();
  }

  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    if (!isa<AssembleOp>(op))
      return bufferizeOp(op, rewriter, options, state);
    for (Operation *user : op->getUsers())
      if (user->getDialect() != op->getDialect())
        return user->emitOpError(
            "takes a qtensor, which has no buffer; run --lowp-decompose first");
    return success();
  }
};
} // namespace

template <typename... Ops>
static void attachBufferizable(MLIRContext *context) {
  (Ops::template attachInterface<Bufferizable<Ops>>(*context), ...);
}

} // namespace lowp::to_linalg

void lowp::registerBufferizationInterfaces(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, LowpDialect *) {
    to_linalg::attachBufferizable<
#define GET_OP_LIST
#include "lowp/Dialect/Lowp/IR/LowpOps.cpp.inc"
        >(context);
  });
  registry.addExtension(
      +[](MLIRContext *context, LowpDialect *, BufferizationDialect *) {
        context->loadDialect<cf::ControlFlowDialect, func::FuncDialect,
                             linalg::LinalgDialect, math::MathDialect>();
      });
}
