//===- OutputFile.cpp - A file that appears whole or not at all -----------===//

#include "OutputFile.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Signals.h"

using namespace llvm;
using namespace lowp;

static Error describeWriteError(StringRef path, std::error_code error) {
  if (!error)
    return Error::success();
  return createStringError("cannot write " + path + ": " + error.message());
}

Expected<std::unique_ptr<OutputFile>> OutputFile::open(StringRef path) {
  std::unique_ptr<OutputFile> output(new OutputFile);
  output->path = path;
  std::error_code error;
  if (path.empty())
    return createStringError("an output's file name is empty");
  if (path == "-" ||
      (sys::fs::exists(path) && !sys::fs::is_regular_file(path))) {
    output->file = std::make_unique<raw_fd_ostream>(path, error);
    if (error)
      return describeWriteError(path, error);
    return output;
  }

  // A symbolic link stays, and its target is replaced.
  if (SmallString<256> real; !sys::fs::real_path(path, real))
    output->path = real.str();
  // Not createUniqueFile, which would take a '%' in the path as a pattern.
  for (int attempt = 0; attempt == 0 || error == std::errc::file_exists;
       ++attempt) {
    output->temporary = output->path + ".part" + std::to_string(attempt);
    output->file = std::make_unique<raw_fd_ostream>(output->temporary, error,
                                                    sys::fs::CD_CreateNew);
  }
  if (error) {
    output->temporary.clear();
    return describeWriteError(path, error);
  }
  sys::RemoveFileOnSignal(output->temporary);
  return output;
}

OutputFile::~OutputFile() {
  if (file) {
    file->flush();
    file->clear_error();
  }
  if (!temporary.empty()) {
    std::ignore = sys::fs::remove(temporary);
    sys::DontRemoveFileOnSignal(temporary);
  }
}

Error OutputFile::finish() {
  file->flush();
  return describeWriteError(path, file->error());
}

Error OutputFile::commit() {
  if (Error error = finish(); error || temporary.empty())
    return error;
  if (const std::error_code error = sys::fs::rename(temporary, path))
    return describeWriteError(path, error);
  sys::DontRemoveFileOnSignal(temporary);
  temporary.clear();
  return Error::success();
}
