//===- TokenOps.cpp - Checks what makes an attention's operands -----------===//

#include "LabelSizes.h"
#include "Shared.h"

using namespace mlir;
using namespace lowp;

/// `shapes` are those of the first terms, and the rest have their types'.
static LogicalResult addTerms(LabelSizes &sizes, ArrayRef<LabelledValue> terms,
                              ArrayRef<ArrayRef<int64_t>> shapes) {
  for (auto [index, term] : llvm::enumerate(terms))
    if (failed(sizes.add(term.name, term.labels,
                         index < shapes.size()
                             ? shapes[index]
                             : getTensorShape(term.value.getType()))))
      return failure();
  return success();
}

static bool hasScaledBytes(QTensorType type) {
  Type code = type.getCodeType();
  return type.getParts().size() == 2 &&
         (isa<Float8E4M3FNType, Float8E5M2Type>(code) ||
          code.isSignlessInteger(8));
}

static bool scalesEachToken(QTensorType type) {
  return llvm::count(type.getBlock().drop_back(), 1) == type.getRank() - 1 &&
         type.getBlock().back() == QTensorType::kWholeAxis;
}

//===----------------------------------------------------------------------===//
// lowp.prepare_attention
//===----------------------------------------------------------------------===//

SmallVector<LabelledValue> PrepareAttentionOp::getTerms() {
  auto [queries, keys] = getTokenLabels(getLayout());
  std::string sequences = getLayout() == TokenLayout::Thd ? "" : "b";
  SmallVector<LabelledValue> terms = {
      {"q", getQ(), queries + 'd'},
      {"k", getK(), keys + 'd'},
      {"v", getV(), keys + 'e'},
      {"query_positions", getQueryPositions(), sequences + 's'},
      {"key_positions", getKeyPositions(), sequences + 'n'},
      {"cos", getCos(), "tf"},
      {"sin", getSin(), "tf"},
      {"the new q", getNewQ(), queries + 'd'},
      {"the new k", getNewK(), keys + 'd'},
      {"the new v", getNewV(), keys + 'e'},
      {"the mean", getMean(), sequences + "gd"}};
  llvm::erase_if(terms, [](const LabelledValue &term) { return !term.value; });
  return terms;
}

LogicalResult
PrepareAttentionOp::verifySizes(ArrayRef<ArrayRef<int64_t>> shapes) {
  LabelSizes sizes(*this, "prepare_attention_c1", "prepare_attention_c2");
  if (failed(addTerms(sizes, getTerms(), shapes)))
    return failure();
  auto lastOf = [](Value value) {
    return getTensorShape(value.getType()).back();
  };
  auto isUnusable = [&](Value value) { return value && lastOf(value) < 1; };
  StringRef fault;
  if (llvm::any_of(ArrayRef<Value>{getQ(), getK(), getV(), getCos(), getSin()},
                   isUnusable))
    fault = "needs a static last axis of at least 1 in q, k, v, cos and sin";
  else if (getCos() && lastOf(getCos()) > lastOf(getQ()) / 2)
    fault =
        "has more columns in cos and sin than a head has pairs of channels; "
        "give each angle once";
  else if (sizes.getShape("t").front() == 0)
    fault = "has no rows in cos and sin; give one for each position";
  if (fault.empty())
    return success();
  return emitOpError() << fault << " (prepare_attention_c3)";
}

static LogicalResult verifyPrepared(PrepareAttentionOp op,
                                    const LabelledValue &term) {
  auto type = dyn_cast<QTensorType>(term.value.getType());
  StringRef fault;
  if (!type) {
    if (term.value.getType() != op.getV().getType())
      fault = "is a plain tensor, so give it the type of v";
  } else if (!hasScaledBytes(type) || !type.getScaleType().isF32()) {
    fault = "needs f8E4M3FN, f8E5M2 or i8 codes, and f32 scales alone";
  } else if (!scalesEachToken(type) &&
             (type.getBlock()[term.labels.find_first_of("sn")] !=
                  QTensorType::kWholeAxis ||
              type.getBlock().back() > 1)) {
    fault = "needs a scale for each token of each head, or a block of * along "
            "the tokens that ends in * or 1";
  }
  if (fault.empty())
    return success();
  return op.emitOpError() << term.name << " " << fault
                          << " (prepare_attention_c5)";
}

LogicalResult PrepareAttentionOp::verify() {
  constexpr StringLiteral kRule = "prepare_attention_c4";
  if (!getCos() != !getSin() ||
      (getCos() && !(getQueryPositions() && getKeyPositions())))
    return emitOpError() << "has rope, so give it cos, sin, query_positions "
                            "and key_positions ("
                         << kRule << ")";
  if (getInterleaved() && !getCos())
    return emitOpError() << "is interleaved, but has no rope (" << kRule
                         << "); add that";
  if (failed(verifySizes({})))
    return failure();
  auto verifyTerm = [&](const LabelledValue &term) {
    Type element = getStoredElement(term.value.getType());
    if (term.value == getMean())
      return requireElement(*this, term, element.isF32(), kRule, "f32");
    if (term.value.getDefiningOp() == *this)
      return verifyPrepared(*this, term);
    if (term.name.ends_with("positions"))
      return requireElement(*this, term, element.isSignlessInteger(32), kRule,
                            "i32");
    return requireElement(*this, term, isScaleType(element), kRule,
                          "f16, bf16 or f32");
  };
  return success(llvm::all_of(getTerms(), [&](const LabelledValue &term) {
    return succeeded(verifyTerm(term));
  }));
}

//===----------------------------------------------------------------------===//
// lowp.append
//===----------------------------------------------------------------------===//

SmallVector<LabelledValue> AppendOp::getTerms() {
  return {{"tokens", getTokens(), "tgd"},
          {"cache", getCache(), "prgd"},
          {"slots", getSlots(), "t"}};
}

LogicalResult AppendOp::verifySizes(ArrayRef<ArrayRef<int64_t>> shapes) {
  LabelSizes sizes(*this, "append_c1", "append_c2");
  return addTerms(sizes, getTerms(), shapes);
}

LogicalResult AppendOp::verify() {
  SmallVector<LabelledValue> terms = getTerms();
  if (failed(verifySizes({})) ||
      failed(requireElement(*this, terms[0],
                            isScaleType(getTokens().getType().getElementType()),
                            "append_c3", "f16, bf16 or f32")) ||
      failed(requireElement(
          *this, terms[2],
          getSlots().getType().getElementType().isSignlessInteger(32),
          "append_c3", "i32")))
    return failure();
  auto type = dyn_cast<QTensorType>(getType());
  if (type ? !hasScaledBytes(type)
           : !isa<Float16Type, BFloat16Type>(getStoredElement(getType())))
    return emitOpError() << "cannot write to a " << getType()
                         << " (append_c4); use f16, bf16, or a qtensor of "
                            "f8E4M3FN, f8E5M2 or i8 with scales alone";
  if (getRule() &&
      (getRule() != Rule::AbsMax || !type || !scalesEachToken(type)))
    return emitOpError(
        "takes only rule(absmax), for a qtensor with the block [1, 1, 1, *] "
        "(append_c5); leave the rule out to use the cache's scales");
  return success();
}
