//===- FunctionLowering.cpp - Where each value of a function lives --------===//

#include "../Common/Blocks.h"
#include "../Common/Diagnostics.h"
#include "../Weights/Derived.h"
#include "InPlace.h"

#include "lowp/Dialect/Plan/IR/ScaledFormat.h"
#include "lowp/Dialect/Tile/IR/MmaTable.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

/// Keeps each count of workspace elements, and of their bits, within an i64.
static constexpr int64_t kMaxBufferElements = int64_t{1} << 48;

static host::Role hostRole(PartRole role) {
  switch (role) {
  case PartRole::Codes:
    return host::Role::Codes;
  case PartRole::Scale:
    return host::Role::Scale;
  case PartRole::Zero:
    return host::Role::Zero;
  case PartRole::Offset:
    return host::Role::Offset;
  case PartRole::Global:
    return host::Role::Global;
  }
  llvm_unreachable("a role is missing above");
}

static SmallVector<host::PartAttr> hostParts(Type type, unsigned owner = 0,
                                             host::Use use = host::Use::Plain) {
  MLIRContext *context = type.getContext();
  if (auto tensor = dyn_cast<RankedTensorType>(type))
    return {
        host::PartAttr::get(context, tensor, host::Role::Tensor, owner, use)};
  SmallVector<host::PartAttr> parts;
  for (const Part &part : cast<QTensorType>(type).getParts())
    parts.push_back(host::PartAttr::get(context, part.type, hostRole(part.role),
                                        owner, use));
  return parts;
}

static host::Use classifyArgument(BlockArgument argument) {
  if (!plan::isWeightArgument(argument))
    return host::Use::Plain;
  bool packed = false;
  for (OpOperand &use : argument.getUses()) {
    if (plan::isReadByMatmulOnly(use))
      packed = true;
    else if (!isa<DimOp, tensor::DimOp>(use.getOwner()))
      return host::Use::Weight;
  }
  return packed ? host::Use::Prepared : host::Use::Weight;
}

static host::EntryOp createEntry(func::FuncOp function) {
  SmallVector<host::PartAttr> arguments, results;
  for (BlockArgument argument : function.getArguments())
    arguments.append(hostParts(argument.getType(), argument.getArgNumber(),
                               classifyArgument(argument)));
  for (auto [owner, type] : llvm::enumerate(function.getResultTypes()))
    results.append(hostParts(type, owner));
  OpBuilder builder(function);
  return host::EntryOp::create(builder, function.getLoc(), function.getName(),
                               arguments, results);
}

/// Null for a part that the op computes.
static Value givenPart(QuantizeOp op, PartRole role) {
  switch (role) {
  case PartRole::Codes:
    return {};
  case PartRole::Scale:
    return op.getScale();
  case PartRole::Zero:
    return op.getZero();
  case PartRole::Offset:
    return op.getOffset();
  case PartRole::Global:
    return op.getGlobal();
  }
  llvm_unreachable("a role is missing above");
}

/// The part that this one is another name for, if there is one.
static std::optional<std::pair<Value, unsigned>> aliasedPart(Value value,
                                                             unsigned part) {
  Operation *op = value.getDefiningOp();
  if (reusesUpdate(value))
    return std::pair(findUpdated(value)->get(), part);
  if (isa_and_present<AssembleOp, tensor::CastOp>(op))
    return std::pair(op->getOperand(part), 0);
  if (isa_and_present<DisassembleOp>(op))
    return std::pair(op->getOperand(0),
                     cast<OpResult>(value).getResultNumber());
  if (auto quantize = dyn_cast_if_present<QuantizeOp>(op))
    if (Value given =
            givenPart(quantize, quantize.getType().getParts()[part].role))
      return std::pair(given, 0);
  return std::nullopt;
}

static int64_t storageBits(std::pair<Value, unsigned> part) {
  return hostParts(part.first.getType())[part.second].getStorageBits();
}

/// The argument part that `lowp.inplace` ties to a result part.
static std::optional<unsigned>
findTiedPart(func::FuncOp function, host::EntryOp entry, unsigned result) {
  host::PartAttr own = entry.getResultPart(result);
  for (unsigned index : llvm::seq(entry.getArgumentParts().size())) {
    host::PartAttr part = entry.getArgumentPart(index);
    if (part.getRole() == own.getRole() &&
        getInPlaceResult(function, part.getOwner()) == own.getOwner())
      return index;
  }
  return std::nullopt;
}

static Builder builderFor(Region &region, SymbolTable &kernels) {
  return {region.getLoc(), OpBuilder::atBlockEnd(&region.front()), &kernels};
}

FunctionLowering::FunctionLowering(func::FuncOp function,
                                   const TargetInfo &target,
                                   SymbolTable &kernels)
    : function(function), targetInfo(target), entry(createEntry(function)),
      runBuilder(builderFor(entry.getRun(), kernels)),
      prepareBuilder(builderFor(entry.getPrepare(), kernels)),
      unprepareBuilder(builderFor(entry.getUnprepare(), kernels)) {
  for (Builder *b : {&runBuilder, &prepareBuilder, &unprepareBuilder}) {
    b->sm = target.sm;
    b->cpu = target.cpu;
    b->emulatesCpu = function->getParentOp()->hasAttr(host::kEmulatedAttrName);
  }
  for (Value argument : function.getArguments())
    tensors[argument] = readArgument(runBuilder, argument);

  unsigned index = 0;
  for (Value returned : function.front().back().getOperands())
    for (unsigned part : llvm::seq(hostParts(returned.getType()).size())) {
      PartRef origin(returned, part);
      while (auto source = aliasedPart(origin.first, origin.second)) {
        if (storageBits(*source) != storageBits(origin))
          break;
        origin = *source;
      }
      if (findTiedPart(function, entry, index))
        destinations[origin] = index;
      destinations.try_emplace(origin, index++);
    }
}

std::string FunctionLowering::kernelName(StringRef job) {
  return (function.getName() + "_" + job).str();
}

//===----------------------------------------------------------------------===//
// Arguments
//===----------------------------------------------------------------------===//

Buffers FunctionLowering::readArgument(Builder &b, Value argument) {
  unsigned owner = cast<BlockArgument>(argument).getArgNumber();
  Buffers parts;
  ArrayRef<Attribute> all = entry.getArgumentParts().getValue();
  const Attribute *first = llvm::partition_point(all, [&](Attribute part) {
    return cast<host::PartAttr>(part).getOwner() < owner;
  });
  for (host::PartAttr part : hostParts(argument.getType())) {
    size_t index = first - all.begin() + parts.size();
    RankedTensorType type = part.getType();
    auto op = host::ArgumentOp::create(b, index, type.getRank());
    Buffer buffer{b(op.getPointer()), type.getElementType(),
                  part.getStorageBits(), b(ValueRange(op.getSizes())),
                  b(ValueRange(op.getStrides()))};
    for (auto [size, known] : llvm::zip_equal(buffer.sizes, type.getShape()))
      if (ShapedType::isStatic(known))
        size = b.i64(known);
    parts.push_back(buffer);
  }
  if (auto type = dyn_cast<QTensorType>(argument.getType()))
    requireBlockCounts(type, parts, "argument " + Twine(owner));
  return parts;
}

Buffers FunctionLowering::prepareBuffers(Value weight) {
  return deriveWeight(prepareBuilder, weight, [&](Value argument) {
    return readArgument(prepareBuilder, argument);
  });
}

Buffers FunctionLowering::unprepareBuffers(Value weight) {
  return deriveWeight(unprepareBuilder, weight, [&](Value argument) {
    return readArgument(unprepareBuilder, argument);
  });
}

//===----------------------------------------------------------------------===//
// Computed values
//===----------------------------------------------------------------------===//

/// Checks sizes against a type, and makes constants of those that it fixes.
static Exprs conformSizes(Builder &b, RankedTensorType type,
                          ArrayRef<Expr> sizes) {
  Exprs result;
  for (auto [axis, size, known] : llvm::enumerate(sizes, type.getShape())) {
    result.push_back(size.i64());
    if (ShapedType::isStatic(known))
      result.back() = requireEqual(
          result.back(), b.i64(known),
          llvm::formatv("a value of type {0} has size {{0} along axis {1}, but "
                        "its type says {{1}",
                        type, axis));
  }
  return result;
}

Buffer FunctionLowering::allocate(Type element, int64_t bits,
                                  ArrayRef<Expr> sizes) {
  Builder &b = runBuilder;
  Expr bound = b.i64(1);
  for (Expr size : sizes) {
    Expr factor = max(size.i64(), 1);
    require(bound <= b.i64(kMaxBufferElements) / factor,
            "an intermediate tensor has sizes that multiply to more than 2^48");
    bound = bound * factor;
  }
  Expr bytes = denseBytes(b, bits, sizes);
  return Buffer::dense(b(host::WorkspaceOp::create(b, Value(bytes))), element,
                       bits, sizes);
}

Buffer FunctionLowering::resultBuffer(unsigned index, ArrayRef<Expr> sizes) {
  filled.insert(index);
  host::PartAttr part = entry.getResultPart(index);
  auto op = host::ResultOp::create(runBuilder, index,
                                   llvm::to_vector_of<Value>(sizes));
  op.setTied(findTiedPart(function, entry, index));
  return {runBuilder(op.getPointer()), part.getType().getElementType(),
          part.getStorageBits(), Exprs(sizes),
          runBuilder(ValueRange(op.getStrides()))};
}

Buffer FunctionLowering::defineResult(Value value, ArrayRef<Expr> sizes) {
  unsigned index = tensors[value].size();
  host::PartAttr part = hostParts(value.getType())[index];
  Exprs checked = conformSizes(runBuilder, part.getType(), sizes);
  auto destination = destinations.find({value, index});
  std::optional<Buffer> buffer =
      destination != destinations.end()
          ? resultBuffer(destination->second, checked)
          : placeInConcat(value, checked);
  if (!buffer)
    buffer = allocate(part.getType().getElementType(), part.getStorageBits(),
                      checked);
  tensors[value].push_back(*buffer);
  return *buffer;
}

Buffer FunctionLowering::defineScales(QuantizeOp op, ArrayRef<Expr> sizes) {
  Builder &b = runBuilder;
  Exprs counts = countBlocks(b, sizes, op.getType().getBlock());
  std::optional<plan::WeightSource> use = plan::findSwizzledUse(op, targetInfo);
  if (!use)
    return defineResult(op, counts);
  Expr columns = counts[use->k.front()];
  explain("writes its scales in the order of the tensor cores");
  return tensors[op].emplace_back(Buffer::inChunks(
      op.getType().getScaleType(), counts, use->batch, use->n, columns,
      [&](Expr bytes) {
        Expr memory = b(host::WorkspaceOp::create(b, Value(bytes)));
        // A stray NaN past the last block would spoil its row.
        b.when(notEqual(columns % kChunkScales, 0),
               [&] { host::MemsetOp::create(b, memory, bytes, /*value=*/0); });
        return memory;
      }));
}

void FunctionLowering::carryOver(const Buffer &source, const Buffer &target,
                                 bool isTied) {
  Builder &b = runBuilder;
  auto addressOf = [&](const Buffer &buffer) {
    return b(host::AddressOp::create(b, buffer.pointer));
  };
  b.when(isTied ? notEqual(addressOf(source), addressOf(target)) : b.i1(true),
         [&] {
           if (isTied)
             noteSlowPath(
                 b, "an argument marked lowp.inplace is copied, since its "
                    "result was given other memory; give it the argument's");
           emitCopy(b, kernelName("copy"), source, target);
         });
}

Buffers FunctionLowering::defineUpdate(OpResult value, bool overwrites) {
  bool tied = isTied(value), reuses = reusesUpdate(value);
  if (!overwrites && !tied && !reuses)
    emitRemark(value.getLoc())
        << "this op copies all of what it updates; make that an argument "
           "marked {lowp.inplace = N}, and return the update as result N";
  for (const Buffer &part : buffers(findUpdated(value)->get())) {
    if (reuses)
      defineAlias(value, part);
    else if (Buffer target = defineResult(value, part.sizes); !overwrites)
      carryOver(part, target, tied);
  }
  return buffers(value);
}

void FunctionLowering::defineAlias(Value value, Buffer source) {
  host::PartAttr part = hostParts(value.getType())[tensors[value].size()];
  // Kernels know how a qtensor's parts are stored, but ask a plain tensor.
  if (isa<QTensorType>(value.getType()) && part.getStorageBits() != source.bits)
    return emitCopy(runBuilder, kernelName("repack"), source,
                    defineResult(value, source.sizes));
  source.sizes = conformSizes(runBuilder, part.getType(), source.sizes);
  tensors[value].push_back(source);
}

std::optional<Buffer> FunctionLowering::claimResult(Value value,
                                                    unsigned part) {
  unsigned index = part;
  for (Value returned : function.front().back().getOperands()) {
    if (returned == value && !filled.contains(index))
      return resultBuffer(index, buffers(value)[part].sizes);
    index += hostParts(returned.getType()).size();
  }
  return std::nullopt;
}

void FunctionLowering::defineScalar(Value value, Expr host) {
  scalars[value] = host;
}

void FunctionLowering::finish() {
  Operation &terminator = function.front().back();
  runBuilder.setLoc(terminator.getLoc());
  unsigned index = 0;
  for (Value returned : terminator.getOperands())
    for (const Buffer &part : buffers(returned)) {
      if (!filled.contains(index))
        carryOver(part, resultBuffer(index, part.sizes),
                  findTiedPart(function, entry, index).has_value());
      ++index;
    }
}

} // namespace lowp
