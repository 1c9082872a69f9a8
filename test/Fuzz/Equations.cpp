//===- Equations.cpp - Fuzzes the parser of einsum equations --------------===//
//
// The input is an equation, `;`, and shapes with a character for each size:
// `mk,nk->mn;?8,48`.
//
//===----------------------------------------------------------------------===//

#include "Fuzzer.h"
#include "lowp/Dialect/Lowp/IR/Equation.h"

using namespace mlir;
using namespace lowp;

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  auto [text, listed] = StringRef(data, size).split(';');
  SmallVector<SmallVector<int64_t>> shapes(1);
  for (const char each : listed)
    if (each == ',')
      shapes.emplace_back();
    else
      shapes.back().push_back(llvm::isDigit(each) ? each - '0'
                              : each == '?'       ? ShapedType::kDynamic
                                                  : INT64_MAX);
  const auto views = llvm::to_vector_of<Equation::Shape>(shapes);
  const Location loc = UnknownLoc::get(&fuzz::context());
  const FailureOr<Equation> equation =
      Equation::parse(text, views, [&] { return emitError(loc); });
  if (failed(equation))
    return 0;
  for (auto [operand, shape] : llvm::enumerate(shapes))
    for (auto [axis, label, own] :
         llvm::enumerate(equation->getOperandLabels(operand), shape))
      if (own != equation->getSize(label) && ShapedType::isStatic(own) &&
          !equation->isBroadcast(operand, axis))
        llvm::report_fatal_error("a label has two sizes");
  if (equation->getOutputShape().size() > kMaxRank)
    llvm::report_fatal_error("the result has too many axes");
  return 0;
}
