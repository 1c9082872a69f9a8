//===- Derived.cpp - Weights that prepare computes as it reads ------------===//
//
// `prepare` has no workspace. So a kernel there computes each element that it
// wants from the constants and arguments, through all the ops in between.
//
//===----------------------------------------------------------------------===//

#include "Derived.h"

#include "../Generic/Generic.h"
#include "../Views/Views.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

Buffers sizesOnly(Builder &b, Type type) {
  SmallVector<Part> parts;
  if (auto quantized = dyn_cast<QTensorType>(type))
    llvm::append_range(parts, quantized.getParts());
  else
    parts.push_back({PartRole::Codes, cast<RankedTensorType>(type)});
  Expr nowhere =
      b(LLVM::ZeroOp::create(b, host::getPointerType(b.getContext())));
  return llvm::map_to_vector<3>(parts, [&](const Part &part) {
    Type element = part.type.getElementType();
    int64_t least = part.role == PartRole::Zero ? 8 : 0;
    return Buffer{nowhere, element, std::max(plainBits(element), least),
                  staticSizesOf(b, part.type),
                  Exprs(part.type.getRank(), b.i64(0))};
  });
}

/// The tensors and scalars whose elements `op` reads.
static SetVector<Value> sourcesOf(Operation *op) {
  SetVector<Value> sources;
  auto generic = dyn_cast<linalg::GenericOp>(op);
  for (OpOperand &operand : op->getOpOperands())
    if (!generic || generic.payloadUsesValueFromOperand(&operand))
      sources.insert(operand.get());
  getUsedValuesDefinedAbove(op->getRegions(), sources);
  return sources;
}

using Sources = DenseMap<Value, Buffer>;

static Expr deriveFromGeneric(Builder &b, linalg::GenericOp op,
                              const Sources &sources, Coords coords,
                              Expr mask) {
  Exprs loops =
      applyMap(inversePermutation(op.getIndexingMapsArray().back()), coords);
  Exprs tiles(op->getNumOperands());
  for (auto [operand, tile] : llvm::zip_equal(op->getOpOperands(), tiles))
    if (op.isScalar(&operand))
      tile = emitArithmetic(b, operand.get().getDefiningOp(), {}).front();
    else if (op.payloadUsesValueFromOperand(&operand))
      tile = loadValues(b, sources.at(operand.get()),
                        applyMap(op.getMatchingIndexingMap(&operand), loops),
                        mask);
  return emitBodyAt(b, op.getRegion(), tiles,
                    op.getBody()->back().getOperands(),
                    {loops, mask, [&](Value read) { return sources.at(read); }})
      .front();
}

static Expr deriveFromConcat(Builder &b, tensor::ConcatOp op,
                             const Sources &sources, Coords coords, Expr mask) {
  Exprs at(coords);
  Expr &along = at[op.getDim()], values;
  for (Value input : op.getInputs()) {
    int64_t size = getTensorShape(input.getType())[op.getDim()];
    Expr inside = mask & (along >= 0) & (along < size);
    Expr own = loadValues(b, sources.at(input), at, inside);
    values = values ? select(inside, own, values) : own;
    along = along - size;
  }
  return values;
}

static Expr deriveElements(Builder &b, Operation *op, const Sources &sources,
                           Coords coords, Expr mask) {
  if (auto generic = dyn_cast<linalg::GenericOp>(op))
    return deriveFromGeneric(b, generic, sources, coords, mask);
  if (auto concat = dyn_cast<tensor::ConcatOp>(op))
    return deriveFromConcat(b, concat, sources, coords, mask);
  Type type = op->getResult(0).getType();
  Type element = computeType(getElementTypeOrSelf(type));
  if (isa<tensor::EmptyOp>(op))
    return b.integer(element, 0);
  const Buffer &source = sources.at(op->getOperand(0));
  if (isa<tensor::BitcastOp>(op))
    return loadValues(b, source, coords, mask).bitcast(element);
  auto slice = dyn_cast<tensor::ExtractSliceOp>(op);
  if (!slice)
    return loadValues(b, source,
                      coordsBeforeReshape(b, source.sizes,
                                          staticSizesOf(b, type),
                                          groupsOfReshape(op), coords),
                      mask);
  Exprs at;
  for (auto [axis, offset, step] :
       llvm::enumerate(slice.getMixedOffsets(), slice.getMixedStrides())) {
    at.push_back(b.i32(*getConstantIntValue(offset)));
    if (!slice.getDroppedDims()[axis])
      at.back() =
          coords.consume_front() * *getConstantIntValue(step) + at.back();
  }
  return loadValues(b, source, at, mask);
}

Buffers deriveWeight(Builder &b, Value value,
                     function_ref<Buffers(Value)> readArgument) {
  Operation *op = value.getDefiningOp();
  if (!op)
    return readArgument(value);
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return {constantBuffer(b, cast<DenseElementsAttr>(constant.getValue()))};
  auto sources = std::make_shared<Sources>();
  for (Value source : sourcesOf(op))
    if (isa<TensorType>(source.getType()))
      sources->try_emplace(source,
                           deriveWeight(b, source, readArgument).front());
  Buffers parts = sizesOnly(b, value.getType());
  for (auto [index, part] : llvm::enumerate(parts))
    part.compute = [&b, op, index, sources](Coords coords, Expr mask) {
      return isa<AssembleOp>(op)
                 ? loadValues(b, sources->at(op->getOperand(index)), coords,
                              mask)
                 : deriveElements(b, op, *sources, coords, mask);
    };
  return parts;
}

/// Writes all that decides the elements of `value`.
static void printDerivation(raw_ostream &out, Value value) {
  Operation *root = value.getDefiningOp();
  if (!root) {
    out << describeWeight(value);
    return;
  }
  SetVector<Value> values = sourcesOf(root);
  for (Value source : values)
    printDerivation(out, source);
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    out << op->getName();
    for (NamedAttribute attribute : op->getAttrDictionary())
      if (auto dense = dyn_cast<DenseIntOrFPElementsAttr>(attribute.getValue()))
        out << llvm::xxh3_64bits(
            StringRef(dense.getRawData().data(), dense.getRawData().size()));
      else
        out << attribute.getValue();
    for (Value operand : op->getOperands())
      out << ' ' << llvm::find(values, operand) - values.begin();
    for (Region &region : op->getRegions())
      values.insert_range(region.getArguments());
    values.insert_range(op->getResults());
    llvm::interleaveComma(op->getResultTypes(), out);
  });
}

std::string describeWeight(Value value) {
  std::string text, derivation;
  llvm::raw_string_ostream out(text), steps(derivation);
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    out << "weight "
        << llvm::count_if(argument.getOwner()->getArguments().take_front(
                              argument.getArgNumber()),
                          plan::isWeightArgument);
  } else {
    printDerivation(steps, value);
    out << "derived " << llvm::xxh3_64bits(derivation);
  }
  out << ", " << value.getType();
  return text;
}

} // namespace lowp
