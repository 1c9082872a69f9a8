//===- Producers.cpp - The ops that a box computes as it loads ------------===//
//
// Every member is computed in the layout in which the floats are loaded, or in
// that layout with one element for each row. So the order of a row's sum
// follows from that layout alone.
//
//===----------------------------------------------------------------------===//

#include "Producers.h"

#include "../Common/Diagnostics.h"
#include "../Function/Explain.h"
#include "../Generic/Reduce.h"
#include "../Ops.h"
#include "Variants.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp::quantize {

/// Vectors are sized for floats. Narrower elements take narrower accesses.
static constexpr int64_t kNarrowestFloatBits = 16;

//===----------------------------------------------------------------------===//
// Host code
//===----------------------------------------------------------------------===//

Producers::Producers(FunctionLowering &lowering,
                     const plan::ProducerGroup &group)
    : lowering(lowering), b(lowering.run()), group(group) {
  for (linalg::GenericOp op : group.getMembers()) {
    OpResult result = op->getResult(0);
    GenericCall call(op, lowering, [&](Value read) { return bufferOf(read); });
    Buffer buffer = call.operands.back();
    buffer.sizes = call.resultSizes(result);
    results[result] = group.isStored(result)
                          ? lowering.defineResult(result, buffer.sizes)
                          : buffer;
  }
}

Buffer Producers::bufferOf(Value value) const {
  auto found = results.find(value);
  return found == results.end() ? lowering.buffer(value) : found->second;
}

Producers::View Producers::viewOf(Value value, const Axes &axes) const {
  Buffer source = bufferOf(value), view = source;
  view.sizes = bufferOf(group.getValue()).sizes;
  view.strides.assign(view.rank(), b.i64(0));
  int64_t innermost = plan::ProducerGroup::kNoAxis;
  for (auto [axis, stride] : llvm::zip_equal(axes, source.strides))
    if (axis != plan::ProducerGroup::kNoAxis) {
      // A diagonal has several axes along one.
      view.strides[axis] = view.strides[axis] + stride;
      innermost = axis;
    }
  int64_t width = view.element.getIntOrFloatBitWidth();
  bool hasRuns = innermost + 1 == view.rank() && width >= 8 && width <= 32 &&
                 view.strides.back().constant().value_or(1) == 1;
  return {exchange.apply(view), group.followsLastAxis(axes), hasRuns};
}

SmallVector<Producers::View> Producers::inputViews() const {
  SmallVector<View> views;
  for (linalg::GenericOp op : group.getMembers())
    for (OpOperand &operand : op->getOpOperands())
      if (const Axes *axes = group.findAxes(operand);
          axes && !results.contains(operand.get()))
        views.push_back(viewOf(operand.get(), *axes));
  return views;
}

Buffer Producers::sample() const {
  for (const View &view : inputViews())
    if (view.isFull)
      return view.buffer;
  return exchange.apply(bufferOf(group.getValue()));
}

void Producers::adapt(BoxRequest &request) const {
  if (group.hasRows())
    request.holdRows();
}

Expr Producers::vectorize(BoxRequest &request) const {
  SmallVector<View> views = inputViews();
  // A value that is stored has no say here, so that returning one changes no
  // bit of the others.
  int64_t bits = 2 * kNarrowestFloatBits;
  for (const View &view : views)
    if (view.hasRuns && view.buffer.bits <= kNarrowestFloatBits)
      bits = kNarrowestFloatBits;
  unsigned last = request.lastAxis();
  request.vector = longestRun(request.sizes[last], bits, request.period(last));

  for (linalg::GenericOp op : group.getMembers())
    if (Value result = op.getResult(0); group.isStored(result))
      views.push_back(viewOf(result, group.getAxes(result)));
  Exprs conditions{isMadeOfRuns(request.sizes[last], request.vector)};
  for (const View &view : views)
    if (view.hasRuns)
      conditions.push_back(
          hasVectors(view.buffer, last, request.floatRun(view.buffer.bits)));
  return allOf(conditions);
}

Buffer Producers::emitUnfused() const {
  DenseMap<Value, Buffer> filled;
  Location all = b.getLoc();
  for (linalg::GenericOp op : group.getMembers()) {
    b.setLoc(locateOps(op.getOperation()));
    OpResult result = op->getResult(0);
    Buffer target = results.at(result);
    if (!group.isStored(result))
      target = lowering.allocate(target.element, target.bits, target.sizes);
    GenericCall(op, lowering, [&](Value read) {
      return filled.contains(read) ? filled.at(read) : lowering.buffer(read);
    }).emit(result, target);
    filled[result] = target;
  }
  b.setLoc(all);
  return exchange.apply(filled.at(group.getValue()));
}

void Producers::noteUnfused(const BoxRequest &request) const {
  Expr size = request.sizes.back();
  b.when(hasElements(sample()), [&] {
    noteSlowPath(
        b,
        "the ops on rows of {0} elements take a kernel each; they fuse if the "
        "rows are contiguous, aligned to 16 bytes and a multiple of 32 "
        "elements long, up to " +
            Twine(request.longestRow()),
        size);
  });
}

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

Expr Producers::tileOf(Box &box, Value value, const Axes &axes,
                       Tiles &known) const {
  for (const Tile &tile : known)
    if (tile.value == value && tile.axes == axes)
      return tile.elements;
  View view = viewOf(value, axes);
  known.push_back({value, axes,
                   view.hasRuns ? box.loadFloats(view.buffer)
                                : box.gather(view.buffer, view.isFull)});
  return known.back().elements;
}

Expr Producers::emitMember(Box &box, linalg::GenericOp op, Tiles &known) const {
  Value result = op.getResult(0);
  std::optional<plan::Reduction> reduction = plan::Reduction::match(op);
  Layout own = group.followsLastAxis(group.getAxes(result)) ? box.floatLayout()
                                                            : box.rowLayout();
  Layout terms = reduction ? box.floatLayout() : own;
  Exprs tiles(op->getNumOperands());
  for (auto [operand, tile] : llvm::zip_equal(op->getOpOperands(), tiles))
    if (const Axes *axes = group.findAxes(operand))
      tile = b.broadcast(tileOf(box, operand.get(), *axes, known),
                         op.isDpsInit(&operand) ? own : terms);
  if (!reduction)
    return b.broadcast(emitGenericValues(op, lowering, tiles,
                                         op.getBody()->back().getOperands())[0],
                       own);

  Expr init = std::exchange(tiles.back(), Expr());
  ReductionKeys keys(b, reduction->combiner, reduction->term.getType());
  Expr term = emitGenericValues(op, lowering, tiles, reduction->term)[0];
  Expr total = box.reduceRows(
      keys.combiner(),
      box.fillOutside(b.broadcast(keys.keyOf(term), terms), keys.neutral()));
  return keys.finish(init ? init : constantInit(b, *reduction), total);
}

Expr Producers::emit(Box &box) const {
  Tiles known;
  for (linalg::GenericOp op : group.getMembers()) {
    Value result = op.getResult(0);
    Expr elements = emitMember(box, op, known);
    known.push_back({result, group.getAxes(result), elements});
    if (!group.isStored(result))
      continue;
    View view = viewOf(result, group.getAxes(result));
    if (view.hasRuns)
      box.storeFloats(view.buffer, elements);
    else
      box.scatter(view.buffer, view.isFull, elements);
  }
  // The last member gives the group's value.
  Expr value = known.back().elements;
  return box.fillOutside(value, b.integer(value.element(), 0));
}

/// The kernels of a group that ends in no quantize.
static void launchRows(FunctionLowering &lowering, Producers &producers) {
  Builder &b = lowering.run();
  producers.exchange = findExchange({}, producers.sample());
  Buffer sample = producers.sample();
  SmallVector<int64_t> single(sample.rank(), 1);
  BoxRequest scalars(sample.sizes, {{single, sample.rank() - 1}});
  producers.adapt(scalars);
  BoxRequest vectors = scalars;
  Expr hasVectors = producers.vectorize(vectors);
  vectors.uses.front().run = vectors.vector;

  auto launch = [&](const Twine &name, const BoxRequest &request) {
    Box box(b, request);
    box.launch(name, [&] { producers.emit(box); });
  };
  std::string name = lowering.kernelName("rows");
  if (scalars.fits())
    return emitVariants(
        hasVectors, name, "a fused reduction", sample,
        [&](const std::string &variant) { launch(variant, vectors); },
        [&](const std::string &variant) { launch(variant, scalars); });
  emitForRowSizes(hasVectors, name, vectors, launch, [&] {
    producers.noteUnfused(vectors);
    producers.emitUnfused();
  });
}

} // namespace lowp::quantize

LogicalResult lowp::lowerProducerGroup(Operation *root,
                                       FunctionLowering &lowering) {
  Attribute name = root->getAttr(plan::kGroupAttrName);
  auto isInGroup = [&](Operation *op) {
    return op && op->getAttr(plan::kGroupAttrName) == name;
  };
  if (isInGroup(root->getNextNode()))
    return success();
  auto misplaced = [&](Operation *op, StringRef obstacle) {
    return op->emitOpError()
           << "cannot have '" << plan::kGroupAttrName << "': " << obstacle
           << "; leave that attribute to --lowp-fuse-producers";
  };
  auto quantize = dyn_cast<QuantizeOp>(root);
  if (!quantize && (!isa<linalg::GenericOp>(root) || !root->getNumResults()))
    return misplaced(root, "it is no quantize and no linalg.generic");

  plan::ProducerGroup group(root);
  SmallVector<Operation *> ops{root};
  Operation *op = quantize ? root->getPrevNode() : root;
  for (; isInGroup(op); op = op->getPrevNode()) {
    auto member = dyn_cast<linalg::GenericOp>(op);
    if (!member)
      return misplaced(op, "it is no linalg.generic");
    if (failed(checkGeneric(member)))
      return failure();
    if (std::optional<StringRef> obstacle = group.add(member))
      return misplaced(op, *obstacle);
    ops.push_back(op);
  }
  if (!llvm::is_contained(ops, group.getValue().getDefiningOp()))
    return misplaced(root, "the op that gives its input lacks it");

  lowering.run().setLoc(locateOps(ops));
  quantize::Producers producers(lowering, group);
  if (quantize)
    quantize::lowerFused(quantize, lowering, producers);
  else
    quantize::launchRows(lowering, producers);
  return success();
}
