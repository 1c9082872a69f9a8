//===- CpuSchedule.cpp - How a matmul is cut up on a CPU ------------------===//

#include "lowp/Dialect/Plan/IR/CpuSchedule.h"

using namespace mlir;

namespace lowp::plan {

/// In the order of `CpuDot`.
static constexpr std::array<StringLiteral, 4> kCpuDotNames = {
    "cpu.fma", "cpu.vpmaddubsw", "cpu.vpdpbusd", "cpu.vdpbf16ps"};

static std::optional<CpuDot> lookupCpuDot(StringAttr name) {
  const auto *found = llvm::find(kCpuDotNames, name ? name.getValue() : "");
  if (found == kCpuDotNames.end())
    return std::nullopt;
  return static_cast<CpuDot>(found - kCpuDotNames.begin());
}

CpuDot chooseCpuDot(MatmulOp op, const CpuInfo &cpu) {
  const TargetInfo &target = *lookupTarget(cpu.name);
  auto x = WeightFormat::ofOperand(op.getX().getType(), op.getXM(), op.getXK(),
                                   target);
  auto w = WeightFormat::ofOperand(op.getW().getType(), op.getWN(), op.getWK(),
                                   target);
  bool hasWholeShift = !w.offset && !isa_and_present<FloatType>(w.zero);
  if (x.code.isInteger() && !x.code.isUnsignedInteger(8) && !x.hasPivot() &&
      w.code.isInteger() && hasWholeShift) {
    if (!cpu.instructions.bytes.empty())
      return CpuDot::Bytes;
    // A pair of products of two whole bytes could saturate.
    if (!cpu.instructions.bytePairs.empty() && w.code.isInteger(4))
      return CpuDot::BytePairs;
  }
  // A code less a zero point of its own type fits a bf16.
  if (!cpu.instructions.halves.empty() && x.code.isBF16() &&
      w.code.getIntOrFloatBitWidth() <= 8 && !w.hasResidual() &&
      !op.getBatchInvariant())
    return CpuDot::Halves;
  return CpuDot::Floats;
}

std::optional<CpuDot> getCpuDot(MatmulOp op) {
  SmallVector<ScheduleAttr> schedules = getSchedules(op);
  return schedules.size() == 1 ? lookupCpuDot(schedules[0].getInstruction())
                               : std::nullopt;
}

/// The op's own schedule, unless it has none or that is for another target.
static ScheduleAttr findPinned(MatmulOp op, CpuDot best) {
  SmallVector<ScheduleAttr> given = getSchedules(op);
  std::optional<CpuDot> named = getCpuDot(op);
  if (given.size() == 1 && given[0].getWarpGrid().volume() == 1 &&
      given[0].getMaxM() == 0 &&
      llvm::isPowerOf2_64(given[0].getTileSize().n) &&
      (!given[0].getInstruction() || named == best || named == CpuDot::Floats))
    return given[0];
  if (op->hasAttr(kScheduleAttrName))
    emitRemark(op.getLoc())
        << "this einsum's " << kScheduleAttrName
        << " is ignored; a CPU takes a single one with warps = [1, 1, 1], a "
           "tile whose n is a power of two, and no instruction or cpu.fma";
  return {};
}

LogicalResult scheduleForCpu(MatmulOp op, const CpuInfo &cpu) {
  if (failed(checkSuitsTensorCores(op, /*onCpu=*/true)))
    return failure();
  CpuDot dot = chooseCpuDot(op, cpu);
  // Floats are decoded once for a tile's rows. Bytes are decoded for every few,
  // and those rows should stay in the second cache.
  bool ofBytes = dot == CpuDot::Bytes || dot == CpuDot::BytePairs;
  Mnk tile = {ofBytes                 ? 32
              : dot == CpuDot::Halves ? 192
                                      : 96,
              std::max<int64_t>(64, widestFusedBlock(op)), kMaxGroup};
  // The steps by which a prefetch runs ahead: 4 KiB of 4-bit codes on x86.
  int64_t stages = cpu.lanes > 8 ? 2 : 4;
  if (ScheduleAttr pinned = findPinned(op, dot)) {
    tile = pinned.getTileSize();
    stages = pinned.getStages();
    dot = getCpuDot(op).value_or(dot);
  }
  MLIRContext *context = op.getContext();
  op->setDiscardableAttr(
      kScheduleAttrName,
      ScheduleAttr::get(
          context, /*maxM=*/0, {tile.m, tile.n, kMaxGroup}, {1, 1, 1}, stages,
          /*resident=*/0, /*split=*/0,
          StringAttr::get(context, kCpuDotNames[static_cast<size_t>(dot)])));
  return success();
}

SmallVector<ScheduleAttr> listCpuRivals(MatmulOp op, ScheduleAttr chosen) {
  MLIRContext *context = op.getContext();
  const Mnk tile = chosen.getTileSize();
  const StringAttr own = chosen.getInstruction();
  SmallVector<StringAttr, 2> dots = {own};
  if (lookupCpuDot(own) != CpuDot::Floats && !op.getBatchInvariant())
    dots.push_back(StringAttr::get(context, kCpuDotNames.front()));

  SmallVector<ScheduleAttr> rivals;
  for (StringAttr dot : dots)
    for (int64_t m : {tile.m, 2 * tile.m, tile.m / 2, 4 * tile.m})
      for (int64_t n : {64, 128, 256, 32})
        for (int64_t stages : {2, 4, 8})
          if (ScheduleAttr rival = ScheduleAttr::get(
                  context, /*maxM=*/0, {m, n, tile.k}, {1, 1, 1}, stages,
                  /*resident=*/0, /*split=*/0, dot);
              rival != chosen && n % widestFusedBlock(op) == 0)
            rivals.push_back(rival);
  auto changes = [&](ScheduleAttr rival) {
    return llvm::count(ArrayRef{rival.getTileSize().m != tile.m,
                                rival.getTileSize().n != tile.n,
                                rival.getStages() != chosen.getStages(),
                                rival.getInstruction() != own},
                       true);
  };
  SmallVector<ScheduleAttr> ordered;
  for (int64_t count : {1, 2, 3, 4})
    llvm::copy_if(rivals, std::back_inserter(ordered),
                  [&](ScheduleAttr rival) { return changes(rival) == count; });
  return ordered;
}

} // namespace lowp::plan
