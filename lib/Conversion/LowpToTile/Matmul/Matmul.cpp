//===- Matmul.cpp - The host side of a matmul -----------------------------===//

#include "Matmul.h"
#include "../Contract/Grouped.h"
#include "../Views/Views.h"
#include "../Weights/WeightViews.h"
#include "PackedWeights.h"
#include "lowp/Dialect/Plan/IR/CpuSchedule.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace lowp::matmul {

static std::unique_ptr<Weights> packWeights(const plan::WeightSource &source,
                                            FunctionLowering &lowering,
                                            const Packing &packing) {
  return std::make_unique<PackedWeights>(packInPrepare(
      source.value, lowering, [&](Builder &b, const Buffers &parts) {
        return PackedWeights(b, source, packing, parts);
      }));
}

static void remarkOnUnpacked(plan::MatmulOp op,
                             const plan::WeightFormat &format) {
  Operation *producer = plan::WeightSource(op).value.getDefiningOp();
  if (format.code != format.compute)
    emitRemark(op.getLoc())
        << "the weights are "
        << (format.code.getIntOrFloatBitWidth() == 6
                ? "first copied to a byte each"
                : "read as they lie")
        << ", which takes more instructions; if they do not change, "
        << (isa_and_present<QuantizeOp>(producer) ? "quantize them once and "
                                                  : "")
        << "pass them as an argument marked {lowp.weight}"
        << (isa_and_present<SliceOp, ReshapeOp, TransposeOp>(producer)
                ? ", and keep the sizes and offsets of its views static"
                : "");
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
  for (auto [xAxis, wAxis] : llvm::zip_equal(op.getXK(), op.getWK()))
    unify(xAxis, wAxis, "contracted");
  for (auto [xAxis, wAxis] : llvm::zip(op.getXBatch(), op.getWBatch()))
    unify(xAxis, wAxis, "batch");
}

static Exprs resultSizes(plan::MatmulOp op, FunctionLowering &lowering,
                         const Buffer &x, const Buffer &w) {
  Exprs sizes(op.getType().getRank());
  auto sizesOf = [](const Buffer &buffer, ArrayRef<int64_t> axes) {
    return llvm::map_to_vector(
        axes, [&](int64_t axis) { return buffer.sizes[axis]; });
  };
  auto copy = [&](ArrayRef<int64_t> to, ArrayRef<Expr> from) {
    for (auto [axis, size] : llvm::zip_equal(to, from.take_back(to.size())))
      sizes[axis] = size;
  };
  Exprs rows = sizesOf(x, op.getXM());
  if (op.getGroups())
    rows = requireGroupSizes(lowering.buffer(op.getGroups()),
                             op.getGrouping() == plan::Grouping::ById, rows,
                             w.sizes[op.getWBatch().front()]);
  copy(op.getOutBatch(), sizesOf(x, op.getXBatch()));
  copy(op.getOutM(), rows);
  copy(op.getOutN(), sizesOf(w, op.getWN()));
  return sizes;
}

Expr findWeightBatch(plan::MatmulOp op, FunctionLowering &lowering,
                     Expr batch) {
  plan::WeightSource source(op);
  GatherOp gather = source.gather;
  if (!gather)
    return batch;
  Builder &b = lowering.run();
  Buffer gathered = lowering.buffer(gather);
  Exprs coords(gathered.rank());
  Axes(b, gathered, op.getWBatch()).delinearize(batch, coords);
  return Axes(b, lowering.buffer(gather.getInput()), source.batch)
      .linearize(coordsBeforeGather(gather, lowering, gather.getAxis(), coords,
                                    Expr()));
}

/// Launches the schedule whose range holds M. Ranges may share a kernel.
static void switchOnM(const Call &call,
                      ArrayRef<plan::ScheduleAttr> schedules) {
  Builder &b = call.lowering.run();
  llvm::MapVector<plan::ScheduleAttr, std::pair<Expr, int64_t>> kernels;
  Expr untaken = b.i1(true);
  Expr m = call.groups ? call.groups->typicalM() : call.results.ms.total;
  for (plan::ScheduleAttr schedule : schedules) {
    int64_t maxM = schedule.getMaxM();
    Expr taken = maxM ? untaken & (m <= maxM) : untaken;
    untaken = untaken & ~taken;
    auto &[condition, largest] = kernels[schedule.withMaxM(0)];
    condition = condition ? condition | taken : taken;
    largest = maxM;
  }
  for (auto &kernel : kernels)
    b.when(kernel.second.first,
           [&] { launchMatmul(call, kernel.first, kernel.second.second); });
}

static bool isComplete(plan::MatmulOp op, const TargetInfo &target,
                       plan::ScheduleAttr schedule) {
  if (target.cpu)
    return plan::getCpuDot(op) == plan::CpuDot::Floats ||
           plan::getCpuDot(op) == plan::chooseCpuDot(op, *target.cpu);
  plan::PairFormat pair(op, target, schedule.isByGroup());
  bool xIsA = schedule.takesXAsA();
  return schedule.getMma() && schedule.getResident() != 0 &&
         llvm::is_contained({pair.instruction(xIsA), pair.laneInstruction(),
                             plan::ScaledFormat(op, target).instruction(xIsA)},
                            schedule.getMma());
}

static LogicalResult lower(plan::MatmulOp op, FunctionLowering &lowering) {
  SmallVector<plan::ScheduleAttr> schedules = plan::getSchedules(op);
  const TargetInfo &target = lowering.target();
  if (failed(plan::checkSuitsTensorCores(op, target.cpu != nullptr)))
    return failure();
  if (schedules.empty() || schedules.back().getMaxM() != 0 ||
      !llvm::all_of(schedules, [&](plan::ScheduleAttr schedule) {
        return isComplete(op, target, schedule);
      }))
    return op.emitOpError(
        "has no complete schedule; run --lowp-schedule first");

  Builder &b = lowering.run();
  Buffers xParts = lowering.buffers(op.getX());
  Buffer w = lowering.buffer(op.getW());
  unifySizes(op, xParts.front(), w);
  if (op.getSecondW())
    for (auto [axis, size] :
         llvm::enumerate(lowering.buffer(op.getSecondW()).sizes))
      requireEqual(
          w.sizes[axis], size,
          "the weights of two einsums that are combined have sizes {0} "
          "and {1} along axis " +
              Twine(axis));
  Results results(op, lowering, resultSizes(op, lowering, xParts.front(), w));
  if (target.cpu) {
    launchOnCpu(op, lowering, xParts, results);
    return success();
  }

  plan::PairFormat pair(op, target, /*byGroup=*/false);
  plan::WeightFormat format =
      op.hasHalfX() ? plan::WeightFormat::ofWeights(op, target) : pair.w;
  bool byBoxes = llvm::any_of(schedules, [](plan::ScheduleAttr schedule) {
    return schedule.hasProducers();
  });
  // An x that is read along its rows comes a vector of them at a time.
  bool holdsVectors = llvm::all_of(schedules, [](plan::ScheduleAttr schedule) {
    return schedule.getTileSize().m * 16 >= tile::kMaxVectorBits;
  });
  Reading reading{op.hasHalfX() && !byBoxes && !op.getGroups() && holdsVectors,
                  byBoxes,
                  /*widensFp6=*/!op.hasHalfX()};
  bool isScaled = schedules.front().isScaled();
  reading.spreads = isScaled && schedules.front().getMma()->operandBits() == 8;
  plan::WeightSource xSource = plan::WeightSource::ofX(op);
  WeightsInPlace x(b, xSource, pair.x, xParts);
  if (op.hasHalfX())
    x.codes.align(lowering, "activations", reading);
  else
    x.codes.alignOnce(lowering, op.getX(), "activations", reading);
  std::optional<Groups> groups;
  if (op.getGroups())
    groups.emplace(op, lowering, results.ms.total,
                   w.sizes[op.getWBatch().front()], x.codes.rows.total);

  // The weights refer to these.
  SmallVector<plan::WeightSource, 2> sources;
  for (unsigned index : llvm::seq(op.getNumSums()))
    sources.emplace_back(op, index);
  std::optional<Packing> packing;
  if (format.packed)
    packing.emplace(format,
                    *tile::lookupMma(schedules.front().getInstruction()),
                    schedules);
  else if (op.hasHalfX())
    remarkOnUnpacked(op, format);
  SmallVector<std::unique_ptr<Weights>, 2> owned;
  SmallVector<const Weights *, 2> weights;
  for (const plan::WeightSource &source : sources) {
    owned.push_back(
        packing ? packWeights(source, lowering, *packing)
                : std::make_unique<WeightsInPlace>(
                      b, source, format, lowering.buffers(source.value)));
    weights.push_back(owned.back().get());
  }
  SmallVector<BlockScales, 3> scales;
  if (isScaled) {
    plan::ScaledFormat scaled(op, target);
    scales.emplace_back(lowering, scaled, xSource, x, "activations");
    for (auto [source, each] : llvm::zip_equal(sources, weights))
      scales.emplace_back(lowering, scaled, source, *each, "weights");
  }

  auto multiply = [&] {
    switchOnM({op, lowering, x, weights, results, groups ? &*groups : nullptr,
               b.asParameter(results.ms.total.i32()), scales},
              schedules);
  };

  reading.transposes = op.hasHalfX() && !byBoxes;
  if (!packing && reading.transposes && owned.size() == 1) {
    owned.front()->codes.alignEitherWay(lowering, "weights", multiply);
    return success();
  }
  if (!packing)
    for (auto [source, each] : llvm::zip_equal(sources, owned))
      each->codes.alignOnce(lowering, source.value, "weights", reading);
  multiply();
  return success();
}

} // namespace lowp::matmul

LogicalResult lowp::lowerMatmul(plan::MatmulOp op, FunctionLowering &lowering) {
  return matmul::lower(op, lowering);
}
