//===- Types.cpp - Fuzzes the parser of qtensor types ---------------------===//
//
// The input follows `!lowp.qtensor<`. What parses must print and parse back.
//
//===----------------------------------------------------------------------===//

#include "Fuzzer.h"
#include "lowp/Support/Source.h"
#include "mlir/AsmParser/AsmParser.h"

using namespace mlir;
using namespace lowp;

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  const std::optional<std::string> text = llvm::expectedToOptional(
      cleanText("!lowp.qtensor<" + std::string(data, size), "input", "binary"));
  MLIRContext &context = fuzz::context();
  auto type = dyn_cast_if_present<QTensorType>(text ? parseType(*text, &context)
                                                    : Type());
  if (!type)
    return 0;
  std::string printed;
  llvm::raw_string_ostream(printed) << type;
  if (parseType(printed, &context) != type)
    llvm::report_fatal_error("the type does not parse back: " + Twine(printed));
  for (const auto &part : type.getParts())
    if (!part.type)
      llvm::report_fatal_error("a part has no type");
  return 0;
}
