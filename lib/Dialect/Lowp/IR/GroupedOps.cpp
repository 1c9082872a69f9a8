//===- GroupedOps.cpp - Matmuls whose rows pick weights -------------------===//

#include "LabelSizes.h"
#include "Shared.h"

#include "lowp/Dialect/Lowp/IR/Promotion.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace lowp;

namespace {
/// The terms of a grouped einsum's equation, without spaces.
struct GroupedTerms {
  explicit GroupedTerms(GroupedEinsumOp op) {
    std::string text = op.getEquation().str();
    llvm::erase(text, ' ');
    auto [inputs, output] = StringRef(text).split("->");
    x = inputs.split(',').first;
    w = inputs.split(',').second;
    result = output;
  }

  std::string x, w, result;
};
} // namespace

//===----------------------------------------------------------------------===//
// Grouped einsum
//===----------------------------------------------------------------------===//

/// Renames the labels in order of first occurrence, so equal forms are equal.
static std::string normalizeLabels(StringRef text) {
  std::string seen, renamed;
  for (char label : text) {
    if (!llvm::isAlpha(label)) {
      renamed.push_back(label);
      continue;
    }
    if (!llvm::is_contained(seen, label))
      seen.push_back(label);
    renamed.push_back(static_cast<char>('A' + seen.find(label)));
  }
  return renamed;
}

static LogicalResult verifyGroupedForm(GroupedEinsumOp op) {
  using Form = std::pair<std::string, std::string>;
  SmallVector<Form> forms = {{"mk", "mn"}};
  if (op.getSizes())
    forms.push_back({"gmk", "gmn"});
  else
    forms.append({{"tk", "tjn"}, {"tjk", "tjn"}});
  GroupedTerms terms(op);
  std::string written =
      normalizeLabels(terms.x + "," + terms.w + "->" + terms.result);
  SmallVector<std::string> shown;
  for (const Form &form : forms) {
    auto spell = [&](const char *w) {
      return form.first + "," + w + "->" + form.second;
    };
    if (written == normalizeLabels(spell("gnk")) ||
        written == normalizeLabels(spell("gkn")))
      return success();
    shown.push_back("'" + spell("gnk") + "'");
  }
  return op.emitOpError()
         << "has an equation that is no form with "
         << (op.getSizes() ? "sizes" : "ids")
         << "(...) (grouped_einsum_c1); write " << llvm::join(shown, " or ")
         << ", in any letters, with 'gnk' or 'gkn' for the weights";
}

bool GroupedEinsumOp::isMasked() {
  return getSizes() && getType().getRank() == 3;
}

int64_t GroupedEinsumOp::getWKAxis() {
  GroupedTerms terms(*this);
  return terms.w[1] == terms.x.back() ? 1 : 2;
}

static FailureOr<LabelSizes>
gatherSizes(GroupedEinsumOp op, const GroupedTerms &terms, ArrayRef<int64_t> x,
            ArrayRef<int64_t> w, ArrayRef<int64_t> groups) {
  LabelSizes sizes(op, "grouped_einsum_c3", "grouped_einsum_c4");
  if (failed(sizes.add("x", terms.x, x)) ||
      failed(sizes.add("w", terms.w, w)) ||
      failed(
          op.getSizes()
              ? sizes.add("sizes", StringRef(terms.w).take_front(), groups)
              : sizes.add("ids", StringRef(terms.result).drop_back(), groups)))
    return failure();
  return sizes;
}

FailureOr<SmallVector<int64_t>>
GroupedEinsumOp::inferShape(ArrayRef<int64_t> x, ArrayRef<int64_t> w,
                            ArrayRef<int64_t> groups) {
  GroupedTerms terms(*this);
  FailureOr<LabelSizes> sizes = gatherSizes(*this, terms, x, w, groups);
  if (failed(sizes) ||
      failed(sizes->add("the result", terms.result, getType().getShape())))
    return failure();
  return sizes->getShape(terms.result);
}

LogicalResult GroupedEinsumOp::verify() {
  if (!getSizes() == !getIds())
    return emitOpError() << "needs exactly one of sizes(...) and ids(...) "
                            "(grouped_einsum_c2)";
  RankedTensorType groups = getGroups().getType();
  if (!isIndexElement(groups.getElementType()))
    return emitOpError() << (getSizes() ? "sizes" : "ids")
                         << " has elements of type " << groups.getElementType()
                         << " (grouped_einsum_c2); use i32 or i64";
  SmallVector<Type, 2> types = {getX().getType(), getW().getType()};
  if (failed(verifyGroupedForm(*this)) ||
      failed(inferShape(getTensorShape(types[0]), getTensorShape(types[1]),
                        groups.getShape())) ||
      failed(verifyEinsumOperands(types, "grouped_einsum_c5",
                                  [&] { return emitOpError(); })))
    return failure();
  Type result = getType().getElementType();
  if (isScaleType(result) ||
      (result.isInteger() && result == getAccumulatorType(types)))
    return success();
  return emitOpError() << "result has elements of type " << result
                       << " (grouped_einsum_c6); use f16, bf16 or f32, or i32 "
                          "if both operands are plain integers";
}

//===----------------------------------------------------------------------===//
// Mixture of experts
//===----------------------------------------------------------------------===//

static FailureOr<LabelSizes> gatherSizes(MoeOp op) {
  LabelSizes sizes(op, "moe_c1", "moe_c1");
  auto add = [&](StringRef name, StringRef labels, Type type) {
    return succeeded(sizes.add(name, labels, getTensorShape(type)));
  };
  auto hidden =
      dyn_cast_if_present<QTensorType>(op.getHidden().value_or(Type()));
  if (add("x", "TK", op.getX().getType()) &&
      add("gate", "GHK", op.getGate().getType()) &&
      add("up", "GHK", op.getUp().getType()) &&
      add("down", "GNH", op.getDown().getType()) &&
      add("ids", "TJ", op.getIds().getType()) &&
      add("weights", "TJ", op.getWeights().getType()) &&
      add("the result", "TN", op.getType()) &&
      (!hidden || add("the hidden type", "TJH", hidden)))
    return sizes;
  return failure();
}

SmallVector<int64_t> MoeOp::getHiddenShape() {
  return gatherSizes(*this)->getShape("TJH");
}

static LogicalResult verifyHiddenType(MoeOp op) {
  Type hidden = op.getHidden().value_or(op.getType().getElementType());
  auto quantized = dyn_cast<QTensorType>(hidden);
  std::optional<Rule> rule = op.getRule();
  if (!quantized && !isScaleType(hidden))
    return op.emitOpError()
           << "has the hidden type " << hidden
           << " (moe_c3); use f16, bf16, f32 or a qtensor type";
  if (rule.has_value() != static_cast<bool>(quantized))
    return op.emitOpError() << "needs a rule(...) exactly if its hidden type "
                               "is a qtensor type (moe_c3)";
  if (!rule)
    return success();
  if (op.getBatchInvariant() &&
      (quantized.getBlock()[0] != 1 ||
       (quantized.getGlobalType() &&
        !llvm::is_contained(quantized.getGlobalAxes(), 0))))
    return op.emitOpError()
           << "is batch_invariant, but tokens share the scales of its hidden "
              "type (moe_c4); give its first axis a block of 1, and make that "
              "a global axis if there is a global scale";
  return verifyRuleFits(op, quantized, *rule);
}

LogicalResult MoeOp::verify() {
  if (failed(gatherSizes(*this)) ||
      failed(verifyEinsumOperands(TypeRange(getOperands().take_front(4)),
                                  "moe_c2", [&] { return emitOpError(); })))
    return failure();
  if (Type ids = getIds().getType().getElementType(); !isIndexElement(ids))
    return emitOpError() << "ids has elements of type " << ids
                         << " (moe_c2); use i32 or i64";
  for (auto [name, type] : {std::pair("weights", getWeights().getType()),
                            std::pair("result", getType())})
    if (!isScaleType(type.getElementType()))
      return emitOpError() << name << " has elements of type "
                           << type.getElementType()
                           << " (moe_c2); use f16, bf16 or f32";
  return verifyHiddenType(*this);
}
