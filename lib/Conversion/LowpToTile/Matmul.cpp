//===- Matmul.cpp - The host side of a matmul -----------------------------===//

#include "Matmul.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace lowp::matmul {

/// Packs the weights, once if they are marked as such, and says where they are.
static PackedWeights packWeights(plan::MatmulOp op, FunctionLowering &lowering,
                                 const Packing &packing) {
  Value w = op.getW();
  PackedWeights packed(lowering.run(), packing, op, lowering.buffers(w));
  if (!lowering.isWeight(w)) {
    emitRemark(op.getLoc())
        << "the weights are repacked on every call, which takes several times "
           "longer than the product at small M; if they do not change, pass "
           "them as an argument marked {lowp.weight}";
    packed.placeAt(
        packed.b(host::WorkspaceOp::create(packed.b, packed.bytes())));
    packed.pack(lowering.kernelName("pack"));
    return packed;
  }
  PackedWeights forward(lowering.prepare(), packing, op,
                        lowering.prepareBuffers(w));
  PackedWeights back(lowering.unprepare(), packing, op,
                     lowering.unprepareBuffers(w));
  for (PackedWeights *in : {&packed, &forward, &back})
    in->placeAt(
        in->b(host::PreparedOp::create(in->b, in->bytes(), packing.tag())));
  forward.pack(lowering.kernelName("pack"));
  back.unpack(lowering.kernelName("unpack"));
  return packed;
}

/// Gives `x` as 16-byte copies can read it, which may take a copy of its own.
/// That is far smaller than the product, so every layout of x gets the one fast
/// kernel where a general one would be slow at every step.
static Buffer alignRows(plan::MatmulOp op, FunctionLowering &lowering,
                        Buffer x) {
  Builder &b = lowering.run();
  int64_t vector = tile::kMaxVectorBits / x.bits, kAxis = op.getXK().front();
  Expr k = x.sizes[kAxis], multiples = k, empty = equal(k, 0);
  for (int64_t axis : llvm::concat<const int64_t>(op.getXBatch(), op.getXM())) {
    multiples =
        multiples | select(x.sizes[axis] > 1, x.strides[axis], b.i64(0));
    empty = empty | equal(x.sizes[axis], 0);
  }
  Expr address = b(host::AddressOp::create(b, x.pointer));
  Expr fits = equal(x.strides[kAxis], 1) & equal(multiples % vector, 0) &
              equal(address % (tile::kMaxVectorBits / 8), 0);
  ArrayRef<int64_t> ms = op.getXM();
  for (size_t i = 1; i < ms.size(); ++i)
    fits = fits &
           (equal(x.sizes[ms[i - 1]], 1) |
            equal(x.strides[ms[i - 1]],
                  x.strides[ms.back()] * Axes(b, x, ms.drop_front(i)).total));

  auto describe = [](const Buffer &buffer) {
    Exprs values = buffer.strides;
    values.push_back(buffer.pointer);
    return values;
  };
  Exprs chosen = b.choose(
      fits | empty, [&] { return describe(x); },
      [&] {
        host::NoteOp::create(
            b,
            "the einsum first copies its activations, which costs a launch; it "
            "reads them in place if K ({0}) is a multiple of 8 and rows are "
            "contiguous, evenly spaced and aligned to 16 bytes",
            ValueRange{Value(k)});
        Buffer copy = x;
        copy.sizes[kAxis] = ceilDiv(k, vector) * vector;
        Expr elements = b.i64(1);
        for (int64_t axis :
             llvm::reverse(llvm::to_vector(llvm::concat<const int64_t>(
                 op.getXBatch(), ms, op.getXK())))) {
          copy.strides[axis] = elements;
          elements = elements * copy.sizes[axis];
        }
        copy.pointer = b(host::WorkspaceOp::create(b, elements * (x.bits / 8)));
        emitMap(b, lowering.kernelName("align"), copy,
                [&](Coords coords, Expr mask) {
                  return loadElements(b, x, coords, mask & (coords[kAxis] < k));
                });
        return describe(copy);
      });
  x.pointer = chosen.pop_back_val();
  x.strides = chosen;
  return x;
}

/// Makes the sizes that x and w share one value, static if either is.
static void unifySizes(plan::MatmulOp op, Buffer &x, const Buffer &w) {
  auto unify = [&](int64_t xAxis, int64_t wAxis, StringRef role) {
    x.sizes[xAxis] = requireEqual(
        x.sizes[xAxis], w.sizes[wAxis],
        "the einsum's " + role +
            " axis has size {0} in the activations (axis " + Twine(xAxis) +
            ") but {1} in the weights (axis " + Twine(wAxis) + ")");
  };
  unify(op.getXK().front(), op.getWK().front(), "contracted");
  for (auto [xAxis, wAxis] : llvm::zip_equal(op.getXBatch(), op.getWBatch()))
    unify(xAxis, wAxis, "batch");
}

static Exprs resultSizes(plan::MatmulOp op, const Buffer &x, const Buffer &w) {
  Exprs sizes(op.getType().getRank());
  auto copy = [&](ArrayRef<int64_t> to, const Buffer &buffer,
                  ArrayRef<int64_t> from) {
    for (auto [outAxis, axis] : llvm::zip_equal(to, from))
      sizes[outAxis] = buffer.sizes[axis];
  };
  copy(op.getOutBatch(), x, op.getXBatch());
  copy(op.getOutM(), x, op.getXM());
  copy(op.getOutN(), w, op.getWN());
  return sizes;
}

/// Launches the schedule whose range holds M. Ranges may share a kernel.
static void switchOnM(const Call &call,
                      ArrayRef<plan::ScheduleAttr> schedules) {
  Builder &b = call.lowering.run();
  llvm::MapVector<plan::ScheduleAttr, std::pair<Expr, int64_t>> kernels;
  Expr untaken = b.i1(true);
  for (plan::ScheduleAttr schedule : schedules) {
    int64_t maxM = schedule.getMaxM();
    Expr taken = maxM ? untaken & (call.ms.total <= maxM) : untaken;
    untaken = untaken & ~taken;
    auto &[condition, largest] = kernels[schedule.withMaxM(0)];
    condition = condition ? condition | taken : taken;
    largest = maxM;
  }
  for (auto &kernel : kernels)
    b.when(kernel.second.first,
           [&] { launchMatmul(call, kernel.first, kernel.second.second); });
}

static LogicalResult lower(plan::MatmulOp op, FunctionLowering &lowering) {
  SmallVector<plan::ScheduleAttr> schedules = plan::getSchedules(op);
  StringAttr name =
      schedules.empty() ? StringAttr() : schedules.front().getInstruction();
  const tile::MmaInstruction *instruction =
      name ? tile::lookupMma(name) : nullptr;
  Type xType = getElementTypeOrSelf(op.getX());
  if (!instruction ||
      !instruction->takes(xType, xType, Float32Type::get(op.getContext())) ||
      schedules.back().getMaxM() != 0 ||
      llvm::any_of(schedules, [](plan::ScheduleAttr schedule) {
        return schedule.getResident() == 0;
      }))
    return op.emitOpError(
        "has no complete schedule; run --lowp-schedule first");
  FailureOr<plan::WeightFormat> format = plan::WeightFormat::of(op);
  if (failed(format))
    return failure();

  Builder &b = lowering.run();
  Buffer x = lowering.buffer(op.getX()), w = lowering.buffer(op.getW());
  unifySizes(op, x, w);
  Buffer y = lowering.defineResult(op.getResult(), resultSizes(op, x, w));
  Axes ms(b, y, op.getOutM());
  constexpr int64_t kMaxRows = (int64_t{1} << 31) - 1024;
  require(ms.total <= kMaxRows,
          "the einsum's activations have more than {0} rows; split them",
          {b.i64(kMaxRows)});

  Packing packing(*format, *instruction, schedules);
  PackedWeights packed = packWeights(op, lowering, packing);
  x = alignRows(op, lowering, x);
  Expr rowStride = op.getXM().empty() ? b.i64(0) : x.strides[op.getXM().back()];
  switchOnM({op, lowering, packed, x, rowStride, x.sizes[op.getXK().front()], y,
             Axes(b, y, op.getOutBatch()), ms, Axes(b, y, op.getOutN()),
             b.asParameter(ms.total.i32())},
            schedules);
  return success();
}

} // namespace lowp::matmul

LogicalResult lowp::lowerMatmul(plan::MatmulOp op, FunctionLowering &lowering) {
  return matmul::lower(op, lowering);
}
