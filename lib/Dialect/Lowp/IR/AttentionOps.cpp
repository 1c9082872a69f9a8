//===- AttentionOps.cpp - Checks an attention -----------------------------===//

#include "LabelSizes.h"
#include "Shared.h"

using namespace mlir;
using namespace lowp;

bool LabelledValue::scalesVaryAlong(StringRef axes) const {
  auto type = dyn_cast<QTensorType>(value.getType());
  if (!type)
    return false;
  for (auto [label, size, block] :
       llvm::zip_equal(labels, type.getShape(), type.getBlock()))
    if (axes.contains(label) && block != QTensorType::kWholeAxis &&
        (ShapedType::isDynamic(size) || size > block))
      return true;
  return false;
}

std::pair<std::string, std::string>
lowp::getTokenLabels(std::optional<TokenLayout> layout) {
  if (layout == TokenLayout::Bshd)
    return {"bsh", "bng"};
  if (layout == TokenLayout::Thd)
    return {"sh", "ng"};
  return {"bhs", "bgn"};
}

SmallVector<AttentionOp::Term> AttentionOp::getTerms() {
  auto [queries, keys] = getTokenLabels(getLayout());
  if (getPages())
    keys = "prg";
  std::string bias = "bhsn", starts(1, kStartsLabel);
  if (getBias() && getBias().getType().getRank() == std::ssize(bias))
    for (auto [label, size] : llvm::zip(bias, getBias().getType().getShape()))
      if (size == 1)
        label = kBroadcastLabel;

  SmallVector<Term> terms = {{"q", getQ(), queries + 'd'},
                             {"k", getK(), keys + 'd'},
                             {"v", getV(), keys + 'e'},
                             {"query_lengths", getQueryLengths(), "b"},
                             {"key_lengths", getKeyLengths(), "b"},
                             {"query_starts", getQueryStarts(), starts},
                             {"key_starts", getKeyStarts(), starts},
                             {"pages", getPages(), "bc"},
                             {"bias", getBias(), bias},
                             {"sinks", getSinks(), "h"},
                             {"the result", getOutput(), queries + 'e'},
                             {"lse", getLse(), isPacked() ? "hs" : "bhs"}};
  llvm::erase_if(terms, [](const Term &term) { return !term.value; });
  return terms;
}

static LogicalResult verifyHeads(AttentionOp op, const LabelSizes &sizes) {
  for (char label : {'g', 'd', 'e'})
    if (sizes.getShape({&label, 1}).front() == 0)
      return op.emitOpError()
             << "has size 0 for '" << label
             << "' (attention_c3); give it at least one key head, and heads of "
                "at least one element";
  SmallVector<int64_t> heads = sizes.getShape("hg");
  if (ShapedType::isStaticShape(heads) && heads[0] % heads[1] != 0)
    return op.emitOpError()
           << "has " << heads[0] << " query heads for " << heads[1]
           << " key heads (attention_c3); make them a multiple, or check the "
              "layout";
  return success();
}

FailureOr<SmallVector<SmallVector<int64_t>>>
AttentionOp::inferShapes(ArrayRef<ArrayRef<int64_t>> shapes) {
  LabelSizes sizes(*this, "attention_c1", "attention_c2");
  SmallVector<Term> terms = getTerms();
  for (auto [index, term] : llvm::enumerate(terms)) {
    SmallVector<int64_t> shape(index < shapes.size()
                                   ? shapes[index]
                                   : getTensorShape(term.value.getType()));
    StringRef labels = term.labels, name = term.name;
    if (labels.front() == kStartsLabel) {
      if (shape.size() != 1 || shape[0] == 0)
        return emitOpError() << name
                             << " needs one axis, with an entry for each "
                                "sequence and one more (attention_c1)";
      shape[0] -= ShapedType::isStatic(shape[0]);
      labels = "b";
      name = name == "key_starts" ? "key_starts, less one,"
                                  : "query_starts, less one,";
    }
    if (failed(sizes.add(name, labels, shape)))
      return failure();
  }
  if (failed(verifyHeads(*this, sizes)))
    return failure();
  return SmallVector<SmallVector<int64_t>>(llvm::map_range(
      ArrayRef(terms).take_back(getNumResults()),
      [&](const Term &term) { return sizes.getShape(term.labels); }));
}

static LogicalResult verifyFormat(AttentionOp op,
                                  const AttentionOp::Term &term) {
  auto quantized = dyn_cast<QTensorType>(term.value.getType());
  Type code = getStoredElement(term.value.getType());
  if (!isa<Float16Type, BFloat16Type, Float8E4M3FNType, Float8E5M2Type>(code) &&
      !code.isSignlessInteger(8))
    return op.emitOpError()
           << term.name << " has elements of type " << code
           << " (attention_c4); use f16, bf16, f8E4M3FN, f8E5M2 or i8";
  if (quantized && quantized.getParts().size() > 2)
    return op.emitOpError() << term.name
                            << " has a zero point, an offset or a global scale "
                               "(attention_c4); give it scales alone";
  if (term.scalesVaryAlong("d"))
    return op.emitOpError() << "the scales of " << term.name
                            << " vary along its last axis (attention_c5); end "
                               "its block in *";
  if (term.scalesVaryAlong("e") &&
      term.scalesVaryAlong(AttentionOp::kKeyLabels))
    return op.emitOpError("the scales of v vary along both its keys and its "
                          "last axis (attention_c5); make the block * along "
                          "one of them");
  return success();
}

static LogicalResult verifyClauses(AttentionOp op) {
  bool hasStarts = op.getQueryStarts() || op.getKeyStarts();
  StringRef fault;
  if (!op.isPacked() && hasStarts)
    fault = "has starts without layout(thd); add that, or give lengths";
  else if (op.isPacked() &&
           (!op.getQueryStarts() || !op.getKeyStarts() == !op.getPages()))
    fault = "has layout(thd), so give it query_starts, and either key_starts "
            "or pages";
  else if ((op.getQueryStarts() && op.getQueryLengths()) ||
           (op.getKeyStarts() && op.getKeyLengths()))
    fault = "has both starts and lengths for the same tokens; drop the lengths";
  else if (op.getPages() && !op.getKeyLengths())
    fault = "has pages, so give it key_lengths";
  else if (op.getBias() && (op.isPacked() || op.getPages()))
    fault = "has a bias with layout(thd) or pages; use a mask or a window, or "
            "pad the sequences";
  if (fault.empty())
    return success();
  return op.emitOpError() << fault << " (attention_c6)";
}

static LogicalResult verifyElement(AttentionOp op,
                                   const AttentionOp::Term &term) {
  Type type = getStoredElement(term.value.getType());
  auto require = [&](bool holds, StringRef choices) {
    return requireElement(op, term, holds, "attention_c7", choices);
  };
  if (term.name == "lse")
    return require(type.isF32(), "f32");
  if (term.name == "bias")
    return require(isScaleType(type) || type.isSignlessInteger(1),
                   "i1, f16, bf16 or f32");
  if (term.name == "sinks" || term.value == op.getOutput())
    return require(isScaleType(type), "f16, bf16 or f32");
  return require(type.isSignlessInteger(32), "i32");
}

static LogicalResult verifyOptions(AttentionOp op) {
  std::optional<APFloat> scale = op.getScale(), cap = op.getSoftcap();
  StringRef fault;
  if (scale && !scale->isFinite())
    fault = "needs a finite scale; leave it out for 1 / sqrt(d)";
  else if (cap && (cap->isNaN() || cap->convertToFloat() < 0x1p-32F ||
                   cap->convertToFloat() > 0x1p32F))
    fault = "needs a softcap from 2^-32 to 2^32; leave it out for none";
  else if (llvm::any_of(op.getWindow().value_or(ArrayRef<int64_t>()),
                        [](int64_t side) { return side < -1; }))
    fault = "has a side of its window below -1; use -1 for no limit";
  else if (op.getAccumulate() == Accumulate::Fast)
    fault = "always moves its sums to f32; leave out accumulate(fast)";
  if (fault.empty())
    return success();
  return op.emitOpError() << fault << " (attention_c8)";
}

LogicalResult AttentionOp::verify() {
  if (failed(verifyClauses(*this)) || failed(verifyOptions(*this)) ||
      failed(inferShapes({})))
    return failure();
  for (auto [index, term] : llvm::enumerate(getTerms()))
    if (failed((index < 3 ? verifyFormat : verifyElement)(*this, term)))
      return failure();
  return success();
}
