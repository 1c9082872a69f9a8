//===- Tuned.cpp - Applies a tuning file ----------------------------------===//

#include "Tuned.h"

#include "Scheduler.h"
#include "lowp/Dialect/Plan/IR/CpuSchedule.h"
#include "lowp/Dialect/Plan/IR/WeightSource.h"
#include "lowp/Dialect/Plan/Transforms/Tuning.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/InterleavedRange.h"

using namespace mlir;

namespace lowp::plan {

static void ignoreTuning(Location loc, const Twine &reason) {
  emitWarning(loc) << "the tuning file " << reason
                   << "; it is ignored, so run `lowp tune` again";
}

void attachTuning(ModuleOp module, StringRef bytes, StringRef path,
                  StringRef device) {
  module->setAttr(
      kTuningAttrName,
      Builder(module.getContext()).getStrArrayAttr({bytes, path, device}));
}

void attachTuningFile(ModuleOp module, StringRef path, StringRef device) {
  if (llvm::Expected<std::string> bytes = readTuningFile(path))
    attachTuning(module, *bytes, path, device);
  else
    ignoreTuning(module.getLoc(), llvm::toString(bytes.takeError()));
}

std::string spell(ScheduleAttr schedule) {
  return llvm::formatv("{0}", Attribute(schedule));
}

std::string describeMatmul(MatmulOp op) {
  std::string text;
  llvm::raw_string_ostream out(text);
  auto operand = [&](Value value, ArrayRef<ArrayRef<int64_t>> roles) {
    out << value.getType();
    for (ArrayRef<int64_t> axes : roles)
      out << " [" << llvm::interleaved(axes) << ']';
  };
  operand(op.getX(), {op.getXBatch(), op.getXM(), op.getXK()});
  out << (op.getSecondW() ? " times two of " : " times ");
  operand(op.getW(), {op.getWBatch(), op.getWN(), op.getWK()});
  if (isPacked(op))
    out << ", packed";
  if (op.getGroups())
    out << ", groups " << stringifyEnum(*op.getGrouping()) << ' '
        << op.getGroups().getType();
  if (op.getAccumulate())
    out << ", accumulate(" << stringifyEnum(*op.getAccumulate()) << ')';
  if (op.getBatchInvariant())
    out << ", batch_invariant";
  if (widestFusedBlock(op) > 1)
    out << ", quantized in blocks of " << widestFusedBlock(op);
  return text;
}

SmallVector<ScheduleAttr> listRivals(MatmulOp op, const TargetInfo &target,
                                     ScheduleAttr chosen) {
  return target.cpu ? listCpuRivals(op, chosen)
                    : Scheduler(op, target).rivals(chosen);
}

TunedSchedules::TunedSchedules(ModuleOp module, const TargetInfo &target)
    : target(target) {
  auto attached =
      dyn_cast_if_present<ArrayAttr>(module->removeAttr(kTuningAttrName));
  if (!attached || attached.size() != 3 ||
      !llvm::all_of(attached, llvm::IsaPred<StringAttr>))
    return;
  auto field = [&](int at) {
    return cast<StringAttr>(attached[at]).getValue();
  };
  path = field(1);
  const StringRef device = field(2);
  llvm::Expected<Tuning> all = parseTuning(field(0), path);
  if (!all) {
    ignoreTuning(module.getLoc(), llvm::toString(all.takeError()));
    return;
  }
  llvm::copy_if(*all, std::back_inserter(entries),
                [&](const TunedSchedule &entry) {
                  return entry.target == target.name &&
                         (device.empty() || entry.device == device);
                });
  if (entries.empty() && !all->empty())
    ignoreTuning(module.getLoc(),
                 path + " is stale: it was measured for " + all->back().target +
                     " on " + all->back().device + ", and this is " +
                     target.name + (device.empty() ? "" : " on ") + device);
}

bool TunedSchedules::apply(MatmulOp op) {
  if (entries.empty())
    return false;
  const std::string matmul = describeMatmul(op);
  const SmallVector<ScheduleAttr> defaults = getSchedules(op);
  const SmallVector<std::string> spelled = llvm::map_to_vector(defaults, spell);
  SmallVector<ScheduleAttr> schedules = defaults;
  auto ignore = [&](const Twine &reason) {
    ignoreTuning(op.getLoc(), path + " is stale for this einsum: " + reason);
    return false;
  };
  bool isMeasured = false;
  for (const TunedSchedule &entry : entries) {
    if (entry.matmul != matmul)
      continue;
    const size_t at = llvm::find(spelled, entry.replaces) - spelled.begin();
    if (at == spelled.size())
      return ignore("it was measured against " + entry.replaces +
                    ", which is no longer a default");
    SmallVector<ScheduleAttr> allowed = listRivals(op, target, defaults[at]);
    allowed.push_back(defaults[at]);
    const auto *found = llvm::find_if(allowed, [&](ScheduleAttr schedule) {
      return spell(schedule) == entry.schedule;
    });
    if (found == allowed.end())
      return ignore(entry.schedule + " is not one of its candidates");
    schedules[at] = *found;
    isMeasured = true;
  }
  setSchedules(op, schedules);
  return isMeasured;
}

} // namespace lowp::plan
