//===- Source.cpp - Reading a user's MLIR file ----------------------------===//

#include "lowp/Support/Source.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "llvm/Support/ConvertUTF.h"

using namespace llvm;

/// MLIR's parser recurses once per bracket, with no limit of its own.
static constexpr int kMaxNesting = 200;

/// Decodes UTF-16, which Windows PowerShell writes for `> file`, and drops a
/// byte order mark.
static Expected<std::string> decodeText(StringRef bytes, StringRef path) {
  if (!hasUTF16ByteOrderMark(ArrayRef(bytes.data(), bytes.size()))) {
    bytes.consume_front("\xEF\xBB\xBF");
    return bytes.str();
  }
  std::string text;
  if (!convertUTF16ToUTF8String(ArrayRef(bytes.data(), bytes.size()), text))
    return createStringError(path + " starts as UTF-16 but is not valid "
                                    "UTF-16; save it as UTF-8");
  return text;
}

/// Makes each line end LF, and each no-break space outside a string a space. A
/// lone CR would otherwise put all later lines into the first comment's line.
Expected<std::string> lowp::cleanText(StringRef bytes, StringRef path,
                                      StringRef whatBinaryIs) {
  Expected<std::string> decoded = decodeText(bytes, path);
  if (!decoded)
    return decoded;
  StringRef text = *decoded;
  std::string clean;
  clean.reserve(text.size());
  int64_t line = 1;
  int depth = 0;
  bool inString = false, inComment = false;
  auto refuse = [&](const Twine &why) {
    return createStringError(path + ":" + Twine(line) + ": " + why);
  };
  while (!text.empty()) {
    if (text.consume_front("\r\n") || text.consume_front("\r") ||
        text.consume_front("\n")) {
      clean += '\n';
      ++line;
      inString = inComment = false;
      continue;
    }
    if (!inString && text.consume_front("\xC2\xA0")) {
      clean += ' ';
      continue;
    }
    size_t length = 1;
    if (text.front() == '\0')
      return refuse("a NUL byte; this is " + whatBinaryIs);
    if (inString) {
      inString = text.front() != '"';
      length += text.starts_with("\\\"") || text.starts_with("\\\\");
    } else if (inComment || text.starts_with("//")) {
      inComment = true;
    } else if (text.starts_with("->") || text.starts_with("<=") ||
               text.starts_with(">=")) {
      length = 2;
    } else if (StringRef("([{<").contains(text.front())) {
      if (++depth > kMaxNesting)
        return refuse("brackets nest deeper than the limit of " +
                      Twine(kMaxNesting));
    } else if (StringRef(")]}>").contains(text.front())) {
      depth = std::max(depth - 1, 0);
    } else {
      inString = text.front() == '"';
    }
    clean += text.take_front(length);
    text = text.drop_front(length);
  }
  return clean;
}

Expected<std::unique_ptr<MemoryBuffer>> lowp::loadSource(StringRef path) {
  ErrorOr<std::unique_ptr<MemoryBuffer>> file =
      MemoryBuffer::getFileOrSTDIN(path);
  if (!file)
    return createStringError("cannot read " + path + ": " +
                             file.getError().message());
  return cleanSource(std::move(*file));
}

Expected<std::unique_ptr<MemoryBuffer>>
lowp::cleanSource(std::unique_ptr<MemoryBuffer> file) {
  if (mlir::isBytecode(*file))
    return file;
  StringRef name = file->getBufferIdentifier();
  Expected<std::string> clean = cleanText(
      file->getBuffer(), name, "neither MLIR text in UTF-8 nor MLIR bytecode");
  if (!clean)
    return clean.takeError();
  return MemoryBuffer::getMemBufferCopy(*clean, name);
}
