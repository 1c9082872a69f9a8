//===- Source.cpp - Reading a user's MLIR file ----------------------------===//

#include "lowp/Support/Source.h"

#include "Limits.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/SmallVectorMemoryBuffer.h"

using namespace llvm;

static constexpr uint64_t kMaxSourceBytes = uint64_t{8} << 30;

/// Makes each line end LF, and each no-break space outside a string a space. A
/// lone CR would otherwise put all later lines into the first comment's line.
static std::string unifySpaces(StringRef text) {
  std::string clean;
  clean.reserve(text.size());
  bool inString = false, inComment = false;
  while (!text.empty()) {
    if (text.consume_front("\r\n") || text.consume_front("\r") ||
        text.consume_front("\n")) {
      clean += '\n';
      inString = inComment = false;
      continue;
    }
    if (!inString && text.consume_front("\xC2\xA0")) {
      clean += ' ';
      continue;
    }

    size_t length = 1;
    if (inString) {
      inString = text.front() != '"';
      length += text.starts_with("\\\"") || text.starts_with("\\\\");
    } else if (inComment || text.starts_with("//")) {
      inComment = true;
    } else {
      inString = text.front() == '"';
    }
    clean += text.take_front(length);
    text = text.drop_front(length);
  }
  return clean;
}

Expected<std::string> lowp::cleanText(StringRef bytes, StringRef path,
                                      StringRef whatBinaryIs) {
  // Windows PowerShell writes UTF-16 for `> file`.
  std::string decoded;
  if (const ArrayRef raw(bytes.data(), bytes.size());
      hasUTF16ByteOrderMark(raw)) {
    if (!convertUTF16ToUTF8String(raw, decoded))
      return createStringError(path + " starts as UTF-16 but is not valid "
                                      "UTF-16; save it as UTF-8");
    bytes = decoded;
  }
  bytes.consume_front("\xEF\xBB\xBF");
  const size_t nul = bytes.find('\0');
  std::string clean = unifySpaces(bytes.take_front(nul));
  if (nul != StringRef::npos)
    return createStringError(path + ":" + Twine(count(clean, '\n') + 1) +
                             ": a NUL byte; this is " + whatBinaryIs);
  if (Error error = checkTextLimits(clean, path))
    return error;
  return clean;
}

/// Stops past the limit, and at what can be neither text nor bytecode.
static ErrorOr<std::unique_ptr<MemoryBuffer>> readStream(StringRef path) {
  constexpr size_t kPiece = 1 << 16;
  int descriptor = 0;
  if (path != "-")
    if (const std::error_code error =
            sys::fs::openFileForRead(path, descriptor))
      return error;
  const scope_exit close([&] {
    if (path != "-")
      std::ignore = sys::fs::closeFile(descriptor);
  });
  SmallVector<char, 0> bytes;
  while (bytes.size() <= kMaxSourceBytes && (bytes.empty() || bytes[0] != 0)) {
    const size_t size = bytes.size();
    bytes.resize_for_overwrite(size + kPiece);
    Expected<size_t> read =
        sys::fs::readNativeFile(descriptor, {bytes.data() + size, kPiece});
    if (!read)
      return errorToErrorCode(read.takeError());
    bytes.truncate(size + *read);
    if (*read == 0)
      break;
  }
  return std::make_unique<SmallVectorMemoryBuffer>(
      std::move(bytes), path == "-" ? "<stdin>" : path);
}

static Error refuseLargeSource(StringRef name) {
  return createStringError(name + " is larger than the limit of " +
                           Twine(kMaxSourceBytes >> 30) +
                           " GiB; pass its weights as arguments");
}

Expected<std::unique_ptr<MemoryBuffer>> lowp::loadSource(StringRef path) {
  sys::fs::file_status status;
  const bool isFile = path != "-" && !sys::fs::status(path, status) &&
                      sys::fs::is_regular_file(status);
  if (isFile && status.getSize() > kMaxSourceBytes)
    return refuseLargeSource(path);
  ErrorOr<std::unique_ptr<MemoryBuffer>> file =
      isFile ? MemoryBuffer::getFile(path) : readStream(path);
  if (!file)
    return createStringError("cannot read " + path + ": " +
                             file.getError().message());
  return cleanSource(std::move(*file));
}

Expected<std::unique_ptr<MemoryBuffer>>
lowp::cleanSource(std::unique_ptr<MemoryBuffer> file) {
  const StringRef name = file->getBufferIdentifier();
  if (file->getBufferSize() > kMaxSourceBytes)
    return refuseLargeSource(name);
  if (mlir::isBytecode(*file))
    return file;
  Expected<std::string> clean = cleanText(
      file->getBuffer(), name, "neither MLIR text in UTF-8 nor MLIR bytecode");
  if (!clean)
    return clean.takeError();
  return MemoryBuffer::getMemBufferCopy(*clean, name);
}
