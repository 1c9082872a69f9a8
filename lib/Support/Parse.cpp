//===- Parse.cpp - Parses a source, and holds bytecode to the limits ------===//

#include "Limits.h"
#include "lowp/Support/Source.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/IR/AffineMap.h"
#include "mlir/IR/IntegerSet.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/thread.h"

using namespace mlir;
using namespace lowp;

/// Sixteen times the usual, of which only what is used takes memory.
static constexpr unsigned kReaderStackBytes = 128 << 20;

/// MLIR's reader tries a deep attribute again and again, in quadratic time.
/// These many attempts are enough for several that are at the limit.
static constexpr size_t kSpareAttempts = 2 << 20, kAttemptsPerByte = 4;

static std::string describeDeepParts() {
  return "types or attributes nest deeper than the limit of " +
         std::to_string(kMaxDepth);
}

namespace {
/// Walks a module, but never deeper than the limits.
class NestingCheck {
public:
  explicit NestingCheck(size_t fileBytes)
      : longest(fileBytes + kMaxAliasGrowth) {}

  void visit(Operation *op, size_t regions = 0) {
    if (regions > kMaxBrackets)
      problem = "regions nest deeper than the limit of " +
                std::to_string(kMaxBrackets);
    if (!problem.empty())
      return;
    measure(mlir::Attribute(op->getLoc()), 0);
    measure(mlir::Attribute(op->getAttrDictionary()), 0);
    for (const mlir::Type type : op->getResultTypes())
      measure(type, 0);
    for (mlir::Region &region : op->getRegions())
      for (Block &block : region)
        visit(block, regions + 1);
  }

  /// Empty while all is within the limits.
  std::string problem;

private:
  void visit(Block &block, size_t regions) {
    for (const BlockArgument argument : block.getArguments()) {
      measure(argument.getType(), 0);
      measure(mlir::Attribute(argument.getLoc()), 0);
    }
    for (Operation &op : block)
      visit(&op, regions);
  }

  static void forEachPart(mlir::Type type, auto use) {
    type.walkImmediateSubElements(use, use);
  }

  static void forEachPart(mlir::Attribute attribute, auto use) {
    attribute.walkImmediateSubElements(use, use);
    if (auto map = dyn_cast<AffineMapAttr>(attribute))
      llvm::for_each(map.getValue().getResults(), use);
    if (auto set = dyn_cast<IntegerSetAttr>(attribute))
      llvm::for_each(set.getValue().getConstraints(), use);
  }

  static void forEachPart(AffineExpr expression, auto use) {
    if (auto binary = dyn_cast<AffineBinaryOpExpr>(expression)) {
      use(binary.getLHS());
      use(binary.getRHS());
    }
  }

  /// A part counts as one character. `above` is how deep this one lies.
  template <typename Node>
  Extent measure(Node node, size_t above) {
    if (!node || !problem.empty())
      return {};
    Extent extent = known.lookup(node.getAsOpaquePointer());
    if (extent.length == 0 && above <= kMaxDepth) {
      extent.length = 1;
      forEachPart(node, [&](auto part) -> void {
        const Extent inner = measure(part, above + 1);
        extent.depth = std::max(extent.depth, inner.depth + 1);
        extent.length += inner.length;
      });
      known[node.getAsOpaquePointer()] = extent;
    }
    if (above + extent.depth > kMaxDepth)
      problem = describeDeepParts();
    else if (extent.length > longest)
      problem = "written out, a type or an attribute is past the limit of " +
                std::to_string(kMaxAliasGrowth >> 20) +
                " MiB more than the file";
    return extent;
  }

  size_t longest;
  llvm::DenseMap<const void *, Extent> known;
};
} // namespace

/// The module is not verified. It is null if `problem` is set, or after a
/// diagnostic. MLIR recurses to read it and to free it.
static OwningOpRef<ModuleOp>
readWithinLimits(const std::shared_ptr<llvm::SourceMgr> &files,
                 MLIRContext &context, std::string &problem) {
  const llvm::MemoryBuffer &file =
      *files->getMemoryBuffer(files->getMainFileID());
  const ParserConfig config(&context, /*verifyAfterParse=*/false);
  size_t attempts = kSpareAttempts + (kAttemptsPerByte * file.getBufferSize());
  auto attempt = [&] {
    if (attempts == 0)
      problem = describeDeepParts() + ", or more than a few come near it";
    else
      --attempts;
    return success(problem.empty());
  };
  config.getBytecodeReaderConfig().attachAttributeCallback(
      [&](DialectBytecodeReader &, StringRef, mlir::Attribute &) {
        return attempt();
      });
  config.getBytecodeReaderConfig().attachTypeCallback(
      [&](DialectBytecodeReader &, StringRef, mlir::Type &) {
        return attempt();
      });

  OwningOpRef<ModuleOp> module;
  llvm::thread(std::optional(kReaderStackBytes), [&] {
    module = parseSourceFile<ModuleOp>(files, config);
    if (!module)
      return;
    NestingCheck check(file.getBufferSize());
    check.visit(*module);
    problem = check.problem;
    if (problem.empty())
      return;
    // From the inside out, or each level would walk all those in it again.
    (*module)->dropAllReferences();
    module.release()->walk([](Operation *op) { op->erase(); });
  }).join();
  if (!problem.empty())
    problem = (file.getBufferIdentifier() + ": " + problem).str();
  return module;
}

OwningOpRef<ModuleOp>
lowp::parseSource(const std::shared_ptr<llvm::SourceMgr> &files,
                  MLIRContext &context) {
  if (!isBytecode(*files->getMemoryBuffer(files->getMainFileID())))
    return parseSourceFile<ModuleOp>(files, &context);
  std::string problem;
  OwningOpRef<ModuleOp> module = readWithinLimits(files, context, problem);
  if (!problem.empty())
    emitError(UnknownLoc::get(&context), problem);
  if (module && failed(verify(*module)))
    return nullptr;
  return module;
}

llvm::Error lowp::rehearseBytecode(llvm::MemoryBufferRef file,
                                   const DialectRegistry &registry) {
  if (!isBytecode(file))
    return llvm::Error::success();
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.allowUnregisteredDialects();
  std::string firstError;
  context.getDiagEngine().registerHandler([&](Diagnostic &diagnostic) {
    if (firstError.empty() &&
        diagnostic.getSeverity() == mlir::DiagnosticSeverity::Error)
      firstError = diagnostic.str();
  });
  auto files = std::make_shared<llvm::SourceMgr>();
  files->AddNewSourceBuffer(
      llvm::MemoryBuffer::getMemBuffer(file, /*RequiresNullTerminator=*/false),
      {});
  std::string problem;
  const OwningOpRef<ModuleOp> module =
      readWithinLimits(files, context, problem);
  if (!module)
    return llvm::createStringError(
        problem.empty() ? (file.getBufferIdentifier() + ": " + firstError).str()
                        : problem);
  std::ignore = verify(*module);
  return llvm::Error::success();
}
