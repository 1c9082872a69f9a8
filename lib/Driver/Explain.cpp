//===- Explain.cpp - What a module compiles to, in words ------------------===//

#include "lowp/Driver/Explain.h"

#include "lowp/Conversion/LowpToTile/Explanation.h"
#include "lowp/Dialect/Host/IR/HostDialect.h"
#include "lowp/Dialect/Lowp/IR/LowpDialect.h"
#include "lowp/Driver/Steps.h"
#include "lowp/Pipeline/Pipeline.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Regex.h"

using namespace mlir;
using namespace lowp;

static std::string describeLocation(Location loc) {
  auto place = loc->findInstanceOf<FileLineColLoc>();
  if (!place)
    return "an unknown place";
  return llvm::formatv("{0}:{1}:{2}", place.getFilename().getValue(),
                       place.getLine(), place.getColumn());
}

static void splitFusedLocation(Location loc, DenseSet<Location> &parts) {
  if (auto fused = dyn_cast<FusedLoc>(loc))
    for (Location part : fused.getLocations())
      splitFusedLocation(part, parts);
  else if (auto call = dyn_cast<CallSiteLoc>(loc))
    splitFusedLocation(call.getCallee(), parts);
  else if (!isa<UnknownLoc>(loc))
    parts.insert(loc);
}

namespace {
/// An op as the user wrote it, which outlives the op.
struct SourceOp {
  std::string description;
  /// Its own, and those of the ops in it.
  DenseSet<Location> locations;
};

/// Prints the launches in host code.
class LaunchPrinter {
public:
  LaunchPrinter(raw_ostream &out, ArrayRef<SourceOp> sources)
      : out(out), sources(sources) {}

  void printEntry(host::EntryOp entry, StringRef target) {
    out << "function @" << entry.getFunctionName() << ", for " << target
        << '\n';
    if (launches(entry.getPrepare()))
      printUnder(1, "once, to prepare its weights:", entry.getPrepare());
    if (launches(entry.getRun()))
      printUnder(1, "on each call:", entry.getRun());
    else
      line(1) << "it launches no kernel\n";
  }

private:
  static bool launches(Region &region) {
    return region.walk([](host::LaunchOp) { return WalkResult::interrupt(); })
        .wasInterrupted();
  }

  /// The ops of a region that launch kernels.
  static SmallVector<Operation *> listSteps(Region &region) {
    SmallVector<Operation *> steps;
    for (Operation &op : region.getOps())
      if (isa<host::LaunchOp>(op) || llvm::any_of(op.getRegions(), launches))
        steps.push_back(&op);
    return steps;
  }

  /// The notes of a region, but not of those of its branches that launch.
  static void listNotes(Region &region, SmallVectorImpl<std::string> &notes) {
    const llvm::Regex slot("\\{[0-9]+\\}");
    for (Operation &op : region.getOps()) {
      for (Region &inner : op.getRegions())
        if (!launches(inner))
          listNotes(inner, notes);
      auto note = dyn_cast<host::NoteOp>(op);
      if (!note)
        continue;
      notes.push_back(note.getMessage().str());
      while (slot.match(notes.back()))
        notes.back() = slot.sub("?", notes.back());
    }
  }

  /// Flattens branches that hold only another choice.
  static void listChoices(scf::IfOp op, SmallVectorImpl<Region *> &choices) {
    for (Region &branch : op->getRegions()) {
      SmallVector<Operation *> steps = listSteps(branch);
      SmallVector<std::string> notes;
      listNotes(branch, notes);
      if (steps.size() == 1 && isa<scf::IfOp>(steps[0]) && notes.empty())
        listChoices(cast<scf::IfOp>(steps[0]), choices);
      else if (!steps.empty())
        choices.push_back(&branch);
    }
  }

  raw_ostream &line(unsigned depth) { return out.indent(2 * depth); }

  void printUnder(unsigned depth, StringRef heading, Region &region) {
    line(depth) << heading << '\n';
    SmallVector<std::string> notes;
    listNotes(region, notes);
    for (const std::string &note : notes)
      line(depth + 1) << "a call may note: " << note << '\n';
    for (Operation *step : listSteps(region)) {
      if (auto launch = dyn_cast<host::LaunchOp>(step))
        printKernel(depth + 1, launch);
      else if (auto branch = dyn_cast<scf::IfOp>(step))
        printChoices(depth + 1, branch);
      else
        for (Region &body : step->getRegions())
          printUnder(depth + 1, "repeatedly:", body);
    }
  }

  void printChoices(unsigned depth, scf::IfOp op) {
    SmallVector<Region *> choices;
    listChoices(op, choices);
    StringRef heading = choices.size() == 1 ? "in some calls:" : "either:";
    for (Region *choice : choices)
      printUnder(depth, std::exchange(heading, "or:"), *choice);
  }

  void printKernel(unsigned depth, host::LaunchOp launch) {
    Operation *kernel = symbols.lookupSymbolIn(
        launch->getParentOfType<ModuleOp>(), launch.getKernel());
    // A launch of another op's kernel describes itself.
    Operation *described = launch->hasAttr(kExplainAttrName) ? launch : kernel;
    line(depth) << "kernel " << launch.getKernel().getLeafReference().getValue()
                << '\n';
    DenseSet<Location> locations;
    splitFusedLocation(described->getLoc(), locations);
    SmallVector<StringRef> ops;
    for (const SourceOp &source : sources)
      if (llvm::any_of(source.locations,
                       [&](Location loc) { return locations.contains(loc); }) &&
          !llvm::is_contained(ops, source.description))
        ops.push_back(source.description);
    if (ops.size() > 1 && ops == previousOps)
      line(depth + 1) << "for the same ops\n";
    else
      for (StringRef op : ops)
        line(depth + 1) << "for " << op << '\n';
    previousOps = ops;

    if (Attribute schedule = kernel->getAttr(LowpDialect::kScheduleAttrName))
      line(depth + 1) << "schedule: " << schedule << '\n';
    if (auto lines = described->getAttrOfType<ArrayAttr>(kExplainAttrName))
      for (Attribute text : lines)
        if (auto string = dyn_cast<StringAttr>(text))
          line(depth + 1) << string.getValue() << '\n';
  }

  raw_ostream &out;
  ArrayRef<SourceOp> sources;
  SmallVector<StringRef> previousOps;
  SymbolTableCollection symbols;
};
} // namespace

static SmallVector<SourceOp> listSourceOps(ModuleOp module) {
  SmallVector<SourceOp> sources;
  SmallVector<Operation *> ops;
  for (auto function : module.getOps<func::FuncOp>())
    llvm::append_range(ops, llvm::make_pointer_range(function.getOps()));
  for (Operation &op : llvm::make_pointee_range(ops)) {
    if (op.hasTrait<OpTrait::ConstantLike>() || isa<tensor::EmptyOp>(op))
      continue;
    SourceOp &source = sources.emplace_back();
    source.description =
        (op.getName().getStringRef() + " at " + describeLocation(op.getLoc()))
            .str();
    op.walk([&](Operation *inner) {
      // The body of a named op has no location, and is all that fusion keeps.
      if (isa<UnknownLoc>(inner->getLoc()))
        inner->setLoc(op.getLoc());
      splitFusedLocation(inner->getLoc(), source.locations);
    });
  }
  return sources;
}

static LogicalResult explainFunction(raw_ostream &out, ModuleOp module,
                                     StringRef name, StringRef target) {
  OwningOpRef<ModuleOp> copy = module.clone();
  SmallVector<SourceOp> sources = listSourceOps(*copy);
  if (failed(isolateEntry(*copy, name)))
    return failure();

  SmallVector<std::string> remarks;
  {
    const ScopedDiagnosticHandler handler(
        module.getContext(), [&](Diagnostic &diagnostic) {
          if (diagnostic.getSeverity() != DiagnosticSeverity::Remark)
            return failure();
          remarks.push_back(describeLocation(diagnostic.getLocation()) + ": " +
                            diagnostic.str());
          for (const Diagnostic &note : diagnostic.getNotes())
            remarks.back() += "; " + note.str();
          return success();
        });
    PassManager passes(module.getContext());
    buildPipeline(passes, {.target = target.str()});
    if (failed(passes.run(*copy)))
      return failure();
  }
  for (auto entry : copy->getOps<host::EntryOp>())
    LaunchPrinter(out, sources).printEntry(entry, target);
  out << (remarks.empty() ? "  no remarks\n" : "  remarks:\n");
  for (const std::string &remark : remarks)
    out << "    " << remark << '\n';
  return success();
}

FailureOr<std::string> lowp::explain(ModuleOp module, StringRef target,
                                     StringRef entry) {
  std::string text;
  llvm::raw_string_ostream out(text);
  if (isLowered(module)) {
    for (auto op : module.getOps<host::EntryOp>())
      if (entry.empty() || op.getFunctionName() == entry)
        LaunchPrinter(out, {}).printEntry(op, target);
    return text;
  }
  for (auto function : module.getOps<func::FuncOp>())
    if ((entry.empty() ? function.isPublic() : function.getName() == entry) &&
        failed(explainFunction(out, module, function.getName(), target)))
      return failure();
  if (text.empty())
    return emitError(module.getLoc())
           << "the module has no public function to compile";
  return text;
}
