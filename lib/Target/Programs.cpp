//===- Programs.cpp - Runs ptxas and the linkers --------------------------===//

#include "lowp/Target/HostCode.h"
#include "lowp/Target/Ptx.h"

#include "Backend.h"
#include "lowp/Target/Hsaco.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Object/ObjectFile.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/Regex.h"
#include "llvm/TargetParser/Host.h"

using namespace llvm;
using namespace lowp;

namespace {
struct ProgramOutput {
  std::string file;
  std::string log;
};
} // namespace

static Expected<std::string> readWholeFile(const std::string &path) {
  auto buffer = MemoryBuffer::getFile(path);
  if (!buffer)
    return createFileError(path, buffer.getError());
  return (*buffer)->getBuffer().str();
}

/// Runs `program flags... INPUTS... -o OUTPUT` in a scratch folder, with no
/// shell.
static Expected<ProgramOutput> runOnBytes(StringRef program,
                                          ArrayRef<StringRef> flags,
                                          StringRef inputName,
                                          ArrayRef<StringRef> inputs) {
  SmallString<128> folder;
  if (const std::error_code error =
          sys::fs::createUniqueDirectory("lowp", folder))
    return createStringError("cannot make a temporary folder for " + program +
                             ": " + error.message());
  const scope_exit cleanup(
      [&] { std::ignore = sys::fs::remove_directories(folder); });
  const std::string outputPath = (folder + "/output").str();
  const std::string logPath = (folder + "/log").str();
  SmallVector<std::string> inputPaths;
  for (const auto [index, input] : llvm::enumerate(inputs)) {
    inputPaths.push_back(
        (folder + "/" + (index ? std::to_string(index) : "") + inputName)
            .str());
    std::error_code error;
    raw_fd_ostream stream(inputPaths.back(), error);
    if (!error) {
      stream << input;
      stream.close();
      error = stream.error();
      stream.clear_error();
    }
    if (error)
      return createFileError(inputPaths.back(), error);
  }

  SmallVector<StringRef> arguments{program};
  arguments.append(flags.begin(), flags.end());
  arguments.append(inputPaths.begin(), inputPaths.end());
  arguments.append({"-o", outputPath});
  std::string problem;
  const int status =
      sys::ExecuteAndWait(program, arguments, /*Env=*/std::nullopt,
                          {StringRef(), StringRef(logPath), StringRef(logPath)},
                          /*SecondsToWait=*/0, /*MemoryLimit=*/0, &problem);
  if (status < 0)
    return createStringError("cannot run " + program + ": " + problem);
  Expected<std::string> log = readWholeFile(logPath);
  if (!log)
    return log.takeError();
  if (status != 0 || !sys::fs::exists(outputPath))
    return createStringError(program + " failed with status " + Twine(status) +
                             ":\n" + StringRef(*log).rtrim());
  Expected<std::string> file = readWholeFile(outputPath);
  if (!file)
    return file.takeError();
  return ProgramOutput{std::move(*file), std::move(*log)};
}

/// The ptxas of NVIDIA's wheel, in the .venv beside the build folder, or "".
static std::string findPtxasInVenv() {
  SmallString<256> libraries(sys::fs::getMainExecutable(
      nullptr, reinterpret_cast<void *>(&findPtxasInVenv)));
  for (int level = 0; level < 3; ++level) // The tool, bin and build.
    sys::path::remove_filename(libraries);
  sys::path::append(libraries, ".venv", "lib");
  std::error_code error;
  for (sys::fs::directory_iterator python(libraries, error), end;
       !error && python != end; python.increment(error)) {
    std::string path = python->path() + "/site-packages/nvidia/cu13/bin/ptxas";
    if (sys::fs::can_execute(path))
      return path;
  }
  return "";
}

Expected<std::string> lowp::findPtxas(StringRef given) {
  if (!given.empty()) {
    const ErrorOr<std::string> path = sys::findProgramByName(given);
    if (path && sys::fs::can_execute(*path))
      return *path;
    return createStringError("--ptxas names '" + given +
                             "', which is not a program");
  }
  if (std::string path = findPtxasInVenv(); !path.empty())
    return path;
  if (const ErrorOr<std::string> path = sys::findProgramByName("ptxas"))
    return *path;
  if (const ErrorOr<std::string> path =
          sys::findProgramByName("ptxas", {"/usr/local/cuda/bin"}))
    return *path;
  return createStringError(
      "cannot find ptxas, which makes cubins; run scripts/build to install it, "
      "or install nvidia-cuda-nvcc with pip and pass --ptxas PATH");
}

/// Unless a kernel says how many blocks must fit on an SM, ptxas may spill so
/// that more do. This says 1 for each kernel that has spilled. It returns
/// whether there was one.
static bool allowAllRegisters(std::string &ptx, StringRef report) {
  bool changed = false;
  for (const Spill &spill : findSpills(report)) {
    const size_t entry = ptx.find(".entry " + spill.kernel + "(");
    const size_t body = ptx.find("\n{", entry);
    if (body == std::string::npos ||
        StringRef(ptx).slice(entry, body).contains(".minnctapersm"))
      continue;
    ptx.insert(body, "\n.minnctapersm 1");
    changed = true;
  }
  return changed;
}

SmallVector<Spill, 0> lowp::findSpills(StringRef report) {
  const Regex spill("Function properties for ([^\n]+)\n"
                    "[^\n]* ([1-9][0-9]*) bytes spill stores");
  SmallVector<Spill, 0> spills;
  for (SmallVector<StringRef> found; spill.match(report, &found);
       report = report.substr(found[0].end() - report.begin()))
    spills.push_back({found[1].str(), found[2].str()});
  return spills;
}

Expected<Cubin> lowp::assemblePtx(StringRef ptx, StringRef target,
                                  StringRef ptxas) {
  Expected<ProgramOutput> output = runOnBytes(
      ptxas, {"-arch", target, "-v", "--fmad=false", "--split-compile=0"},
      "kernels.ptx", ptx);
  if (!output)
    return output.takeError();
  if (std::string again = ptx.str(); allowAllRegisters(again, output->log))
    return assemblePtx(again, target, ptxas);
  return Cubin{std::move(output->file), std::move(output->log)};
}

Expected<std::string> lowp::linkSharedLibrary(StringRef object) {
  return linkObjects(object);
}

Expected<std::string> lowp::linkObjects(ArrayRef<StringRef> objects) {
  // GNU ld starts in a fraction of the time that lld takes to map LLVM.
  // But it knows only this machine's architecture.
  const Triple::ArchType own = Triple(sys::getProcessTriple()).getArch();
  const bool isForeign = any_of(objects, [&](StringRef bytes) {
    auto file = expectedToOptional(
        object::ObjectFile::createObjectFile(MemoryBufferRef(bytes, "")));
    return file && (*file)->getArch() != own;
  });
  for (const StringRef name : {"ld", "ld.lld-22", "ld.lld"}) {
    const ErrorOr<std::string> linker = sys::findProgramByName(name);
    if (!linker || (isForeign && name == "ld"))
      continue;
    Expected<ProgramOutput> output = runOnBytes(
        *linker, {"-shared", "-z", "noexecstack"}, "module.o", objects);
    if (!output)
      return output.takeError();
    return std::move(output->file);
  }
  return createStringError("cannot find a linker to make the shared library; "
                           "install binutils or lld-22");
}

static ErrorOr<std::string> findLld() {
  ErrorOr<std::string> linker = sys::findProgramByName("ld.lld-22");
  if (!linker)
    linker = sys::findProgramByName("ld.lld");
  if (!linker)
    linker = sys::findProgramByName("ld.lld", {"/opt/rocm/llvm/bin"});
  return linker;
}

bool lowp::canLinkCodeObjects() { return static_cast<bool>(findLld()); }

Expected<std::string> lowp::linkCodeObject(StringRef object) {
  const ErrorOr<std::string> linker = findLld();
  if (!linker)
    return createStringError(
        "cannot find ld.lld, which links code for AMD's GPUs; install lld");
  Expected<ProgramOutput> output =
      runOnBytes(*linker, {"-shared", "--no-undefined"}, "kernels.o", object);
  if (!output)
    return output.takeError();
  return std::move(output->file);
}
