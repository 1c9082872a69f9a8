//===- lowp-compile.cpp - Compiles a module for a target ------------------===//

#include "Header.h"
#include "OutputFile.h"
#include "Tool.h"
#include "lowp/Driver/Explain.h"
#include "lowp/Target/CpuCode.h"
#include "lowp/Target/HostCode.h"
#include "lowp/Target/Hsaco.h"
#include "lowp/Target/Targets.h"

#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"

#include <filesystem>

using namespace mlir;
using namespace lowp;
namespace cl = llvm::cl;

namespace {
struct CompileOptions {
  cl::OptionCategory category{"Options"};
  cl::opt<std::string> source{cl::Positional, cl::Required,
                              cl::desc("<file.mlir>"), cl::cat(category)};
  cl::opt<std::string> target{
      "target", cl::value_desc("name"),
      cl::desc("A GPU such as sm_80, or cpu. --emit so takes a list"),
      cl::cat(category)};
  cl::opt<std::string> emit{
      "emit", cl::init("ptx"), cl::value_desc("kind"),
      cl::desc("ptx (default) or cubin for NVIDIA, asm (default) or hsaco for "
               "AMD, asm for a CPU; llvm (the kernels' LLVM IR); or so (a "
               "library for the runtime)"),
      cl::cat(category)};
  cl::opt<std::string> output{"o", cl::init("-"), cl::value_desc("file"),
                              cl::desc("The output (default: stdout)"),
                              cl::cat(category)};
  cl::opt<std::string> header{
      "header", cl::value_desc("file"),
      cl::desc(
          "With --emit so, the C header (default: the output's name, with .h)"),
      cl::cat(category)};
  cl::opt<std::string> name{"name", cl::value_desc("prefix"),
                            cl::desc("With --emit so, what the header's names "
                                     "start with (default: the output's name)"),
                            cl::cat(category)};
  cl::opt<std::string> entry{"entry", cl::value_desc("name"),
                             cl::desc("Compile only this function"),
                             cl::cat(category)};
  cl::opt<std::string> ptxas{"ptxas", cl::value_desc("path"),
                             cl::desc("The ptxas to use"), cl::cat(category)};
  cl::opt<std::string> tuning{"tuning", cl::value_desc("file"),
                              cl::desc("Schedules from `lowp tune`"),
                              cl::cat(category)};
  cl::opt<bool> noCubin{"no-cubin",
                        cl::desc("With --emit so, embed only PTX or LLVM IR, "
                                 "which needs no assembler"),
                        cl::cat(category)};
  cl::opt<bool> explain{
      "explain",
      cl::desc("Print the kernels, what fused into each and why not, in place "
               "of code"),
      cl::cat(category)};
  cl::opt<bool> verbose{"v",
                        cl::desc("Print each kernel's registers and spills"),
                        cl::cat(category)};
  cl::opt<std::string> passes{
      "llvm-passes", cl::init(kKernelPasses.str()), cl::value_desc("list"),
      cl::desc("The LLVM passes to run on kernels, as opt spells them"),
      cl::cat(category)};
  RaiseFlags raise{category};
};

/// The bytes of the output, and the header of a library.
struct Compiled {
  std::string bytes;
  std::string header;
};
} // namespace

static SmallVector<std::string> listTargets(const CompileOptions &options) {
  SmallVector<StringRef> targets;
  StringRef(options.target).split(targets, ',');
  return llvm::to_vector_of<std::string>(targets);
}

static std::string getLibraryName(const CompileOptions &options) {
  if (!options.name.empty())
    return options.name;
  StringRef stem = llvm::sys::path::filename(options.output).split('.').first;
  stem.consume_front("lib");
  return options.output == "-" || stem.empty() ? "lowp_library"
                                               : toIdentifier(stem);
}

/// Neither need exist.
static bool isSameFile(StringRef one, StringRef other) {
  auto resolve = [](StringRef path) {
    std::error_code ignored;
    return std::filesystem::weakly_canonical(
        std::filesystem::absolute(path.str(), ignored), ignored);
  };
  return resolve(one) == resolve(other);
}

/// "" for none. A header that lowp did not write is replaced only on request.
static std::string chooseHeaderPath(const CompileOptions &options) {
  namespace fs = llvm::sys::fs;
  if (!options.header.empty() || options.emit != "so" ||
      options.output == "-" ||
      (fs::exists(options.output) && !fs::is_regular_file(options.output)))
    return options.header;
  SmallString<128> path(options.output);
  llvm::sys::path::replace_extension(path, "h");
  if (path == options.output)
    return "";
  if (!fs::exists(path))
    return path.str().str();
  if (fs::is_regular_file(path))
    if (auto old = llvm::MemoryBuffer::getFile(path);
        old && (*old)->getBuffer().starts_with(kHeaderMark))
      return path.str().str();
  llvm::errs() << "warning: " << path
               << " is not a header of lowp's, so it stays as it is; pass "
                  "--header FILE\n";
  return "";
}

static LogicalResult checkOptions(const CompileOptions &options) {
  const StringRef emit = options.emit;
  const SmallVector<std::string> targets = listTargets(options);

  for (const std::string &target : targets) {
    if (failed(checkTarget(target)))
      return failure();
    if (llvm::count(targets, target) > 1)
      return reportError("--target lists " + target + " twice");
  }
  if (targets.size() > 1 && emit != "so")
    return reportError("only --emit so takes several targets; pass one");
  if ((!options.header.empty() || !options.name.empty()) && emit != "so")
    return reportError("--header and --name apply only to --emit so");
  if (!options.header.empty() && (isSameFile(options.header, options.output) ||
                                  isSameFile(options.header, options.source)))
    return reportError(
        "--header names the output or the source; give it a file of its own");
  if (!options.name.empty() && options.name != toIdentifier(options.name))
    return reportError("--name must be an identifier of C, such as " +
                       toIdentifier(options.name));
  if (options.explain &&
      (options.emit.getNumOccurrences() > 0 || options.verbose))
    return reportError("--explain prints text in place of code; leave out "
                       "--emit and -v");
  const bool isAmd = lookupTarget(targets.front())->isAmd();
  if (emit == "hsaco" && !isAmd)
    return reportError("--emit hsaco is for AMD targets, and " +
                       options.target + " is not one; use --emit cubin");
  const bool isCpu = lookupCpu(targets.front()) != nullptr;
  SmallVector<StringRef> kinds = {isCpu || isAmd ? "asm" : "ptx"};
  if (!isCpu)
    kinds.push_back(isAmd ? "hsaco" : "cubin");
  kinds.append({"llvm", "so"});
  if (options.emit.getNumOccurrences() > 0 && !llvm::is_contained(kinds, emit))
    return reportError("cannot emit '" + emit + "'; pass --emit with one of " +
                       llvm::join(kinds, ", "));
  if (options.verbose && isCpu && targets.size() == 1)
    return reportError("-v reports on ptxas, which a CPU does not need");
  auto isForeign = [](StringRef target) {
    const CpuInfo *cpu = lookupCpu(target);
    return cpu && !cpu->architecture.empty() &&
           cpu->architecture != hostCpu().architecture;
  };
  if (!llvm::all_equal(llvm::map_range(targets, isForeign)))
    return reportError("a library is for one architecture of processor, so "
                       "compile " +
                       *llvm::find_if(targets, isForeign) + " apart");
  if (options.noCubin && emit != "so")
    return reportError("--no-cubin applies only to --emit so");
  if (options.verbose && emit == "llvm")
    return reportError("-v reports on ptxas, which --emit llvm does not run");
  if ((emit == "cubin" || emit == "hsaco" || emit == "so") &&
      options.output == "-" && llvm::sys::Process::StandardOutIsDisplayed())
    return reportError("--emit " + emit + " is binary; pass -o FILE");
  return success();
}

static FailureOr<std::string> assemble(StringRef ptx, StringRef target,
                                       const CompileOptions &options) {
  FailureOr<Cubin> cubin = makeCubin(ptx, target, options.ptxas);
  if (failed(cubin))
    return failure();
  if (options.verbose)
    llvm::errs() << cubin->report;
  return std::move(cubin->bytes);
}

static FailureOr<std::string> explainModule(ModuleOp module,
                                            const CompileOptions &options) {
  if (!options.entry.empty())
    if (llvm::Error error =
            findEntry(module, options.entry, "--entry").takeError())
      return reportError(std::move(error));
  // This only checks the target of a lowered module.
  if (isLowered(module) && failed(lowerForTarget(module, options.target)))
    return failure();
  return explain(module, options.target, options.entry);
}

static FailureOr<std::string> compileKernels(ModuleOp module,
                                             const CompileOptions &options) {
  if (failed(lowerForTarget(module, options.target)))
    return failure();
  const StringRef emit = options.emit;
  if (lookupCpu(options.target))
    return printCpuKernels(module, emit != "llvm",
                           options.passes.getNumOccurrences() > 0
                               ? StringRef(options.passes)
                               : StringRef(kCpuKernelPasses));
  FailureOr<std::string> text = translateKernels(
      module, emit == "llvm" ? KernelFormat::LlvmIr : KernelFormat::Embedded,
      options.passes);
  if (failed(text) || emit == "llvm")
    return text;
  if (const bool isBinary = emit == "cubin" || emit == "hsaco";
      isBinary || options.verbose)
    if (FailureOr<std::string> binary =
            assemble(*text, options.target, options);
        failed(binary) || isBinary)
      return binary;
  if (!lookupTarget(options.target)->isAmd())
    return text;
  llvm::Expected<std::string> assembly =
      printAmdAssembly(*text, options.target);
  if (!assembly)
    return reportError(assembly.takeError());
  return std::move(*assembly);
}

static FailureOr<Compiled> compileLibrary(ModuleOp source,
                                          const CompileOptions &options) {
  const std::string name = getLibraryName(options);
  const SmallVector<std::string> targets = listTargets(options);
  SmallVector<std::string> objects;
  std::string header;
  for (const std::string &target : targets) {
    OwningOpRef<ModuleOp> module = source.clone();
    if (failed(lowerForTarget(*module, target)))
      return failure();
    const bool isCpu = lookupCpu(target) != nullptr;
    const FailureOr<std::string> ptx =
        isCpu
            ? std::string()
            : translateKernels(*module, KernelFormat::Embedded, options.passes);
    if (failed(ptx))
      return failure();
    FailureOr<std::string> cubin = std::string();
    if (!isCpu && (!options.noCubin || options.verbose))
      cubin = assemble(*ptx, target, options);
    if (failed(cubin))
      return failure();
    SmallVector<std::string> symbols = {getTargetSymbol(name, target)};
    if (objects.empty()) {
      symbols.emplace_back(LOWP_DESCRIPTOR_SYMBOL);
      header = writeHeader(*module, name, targets);
    }
    FailureOr<std::string> object =
        emitHostObject(std::move(module),
                       {*ptx, options.noCubin ? StringRef() : *cubin}, symbols);
    if (failed(object))
      return failure();
    objects.push_back(std::move(*object));
  }
  llvm::Expected<std::string> library =
      linkObjects(llvm::to_vector_of<StringRef>(objects));
  if (!library)
    return reportError(library.takeError());
  return Compiled{std::move(*library), header};
}

static FailureOr<Compiled> compile(ModuleOp module,
                                   const CompileOptions &options) {
  if (failed(options.raise.apply(module)) ||
      failed(useTuning(module, options.tuning)) ||
      (!options.explain && !options.entry.empty() &&
       failed(keepOnlyEntry(module, options.entry))))
    return failure();
  if (options.emit == "so")
    return compileLibrary(module, options);
  FailureOr<std::string> text = options.explain
                                    ? explainModule(module, options)
                                    : compileKernels(module, options);
  if (failed(text))
    return failure();
  return Compiled{std::move(*text), ""};
}

static LogicalResult compileFile(const CompileOptions &options) {
  if (failed(checkOptions(options)))
    return failure();
  SmallVector<std::string, 2> paths = {options.output};
  if (std::string header = chooseHeaderPath(options); !header.empty())
    paths.push_back(header);
  SmallVector<std::unique_ptr<OutputFile>, 2> files;
  for (const std::string &path : paths) {
    auto file = OutputFile::open(path);
    if (!file)
      return reportError(file.takeError());
    files.push_back(std::move(*file));
  }
  Source source;
  const OwningOpRef<ModuleOp> module = source.load(options.source);
  if (!module)
    return failure();
  const FailureOr<Compiled> compiled = compile(*module, options);
  if (failed(compiled))
    return failure();
  for (const auto &file : files) {
    file->stream() << (file == files.front() ? compiled->bytes
                                             : compiled->header);
    if (llvm::Error error = file->finish())
      return reportError(std::move(error));
  }
  for (const auto &file : files)
    if (llvm::Error error = file->commit())
      return reportError(std::move(error));
  return success();
}

int main(int argc, char **argv) {
  initializeTool();
  CompileOptions options;
  if (failed(parseOptions(argc, argv, options.category,
                          "Compiles lowp functions to kernels\n")))
    return 1;
  return failed(compileFile(options)) ? 1 : 0;
}
