//===- Header.cpp - The C header of a compiled library --------------------===//

#include "Header.h"

#include "lowp/Dialect/Host/IR/HostDialect.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace lowp;

std::string lowp::toIdentifier(StringRef text) {
  std::string identifier =
      text.empty() || llvm::isDigit(text.front()) ? "_" : "";
  for (const char character : text)
    identifier += llvm::isAlnum(character) ? character : '_';
  return identifier;
}

std::string lowp::getTargetSymbol(StringRef name, StringRef target) {
  return (name + "_module_" + target).str();
}

/// Writes a field for each part, and returns the name of the first.
static std::string writeFields(raw_ostream &out, StringRef side,
                               ArrayAttr parts) {
  std::string first;
  for (const host::PartAttr part : parts.getAsRange<host::PartAttr>()) {
    std::string field = (side + Twine(part.getOwner())).str();
    if (const StringRef role = stringifyRole(part.getRole()); role != "tensor")
      field += ("_" + role).str();
    out << "  struct LowpTensor " << field << "; /* ";
    for (const int64_t size : part.getType().getShape())
      out << (ShapedType::isDynamic(size) ? "?" : std::to_string(size))
          << " x ";
    out << part.getType().getElementType() << " */\n";
    if (first.empty())
      first = field;
  }
  return first;
}

static void writeFunction(raw_ostream &out, host::EntryOp entry,
                          size_t position, StringRef prefix) {
  out << "\n/* Function " << position << " of the module. */\nstruct " << prefix
      << "_tensors {\n";
  const std::string argument =
      writeFields(out, "argument", entry.getArgumentParts());
  const std::string result = writeFields(out, "result", entry.getResultParts());
  if (argument.empty() && result.empty())
    out << "  char unused;\n";
  out << "};\n\n"
      << "/* A call on `tensors`, which must outlive it. Its prepared buffer, "
         "workspace\n"
      << "   and stream are left for the caller to set. */\n"
      << llvm::formatv("static inline struct LowpCall\n{0}_call(const struct "
                       "{0}_tensors *tensors) {{\n",
                       prefix)
      << "  struct LowpCall call;\n  memset(&call, 0, sizeof call);\n  "
         "(void)tensors;\n"
      << "  call.entry = " << position << ";\n";
  for (const auto &[side, first, parts] :
       {std::tuple("argument", argument, entry.getArgumentParts()),
        std::tuple("result", result, entry.getResultParts())})
    if (!parts.empty())
      out << llvm::formatv(
          "  call.{0}Count = {1};\n  call.{0}s = &tensors->{2};\n", side,
          parts.size(), first);
  out << "  return call;\n}\n";
}

std::string lowp::writeHeader(ModuleOp module, StringRef name,
                              ArrayRef<std::string> targets) {
  std::string text;
  llvm::raw_string_ostream out(text);
  out << kHeaderMark
      << " lowp/Runtime/Runtime.h says how to make a call. */\n\n"
      << llvm::formatv("#ifndef LOWP_LIBRARY_{0}\n#define LOWP_LIBRARY_{0}\n\n",
                       name)
      << "#include \"lowp/Runtime/Runtime.h\"\n\n#include <string.h>\n\n"
      << "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n";
  for (const StringRef target : targets)
    out << "extern const struct LowpDescriptor "
        << getTargetSymbol(name, target) << ";\n";
  out << "\n/* Loads the code of the newest target that `device` can run. */\n"
      << "static inline enum LowpStatus\n"
      << name
      << "_load(const struct LowpDevice *device, struct LowpModule **module) "
         "{\n"
      << "  static const struct LowpDescriptor *const targets[] = {\n";
  for (const StringRef target : targets)
    out << "      &" << getTargetSymbol(name, target) << ",\n";
  out << "  };\n  return lowpLoadBest(device, targets, " << targets.size()
      << ", module);\n}\n";

  llvm::StringSet<> taken;
  for (auto [position, entry] :
       llvm::enumerate(module.getOps<host::EntryOp>())) {
    std::string prefix =
        toIdentifier((name + "_" + entry.getFunctionName()).str());
    while (!taken.insert(prefix).second)
      prefix += "_" + std::to_string(position);
    writeFunction(out, entry, position, prefix);
  }
  out << "\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n";
  return text;
}
