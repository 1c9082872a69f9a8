//===- Append.cpp - Writes tokens to a paged cache ------------------------===//

#include "TokenOps.h"

#include "../Quantize/Quantize.h"

#include <cstring>

using namespace mlir;
using namespace lowp;
using namespace lowp::reference;

static llvm::Expected<Tensor> copyOf(const Tensor &source) {
  llvm::Expected<Tensor> copy =
      Tensor::create(source.getElementType(), source.getShape());
  if (copy && source.size() > 0)
    std::memcpy(copy->data(), source.data(),
                source.size() * source.getElementBytes());
  return copy;
}

/// Makes slot `to` of `target` token `from` of `source`.
static void copyToken(const Tensor &source, int64_t from, Tensor &target,
                      int64_t to) {
  int64_t bytes =
      source.size() / source.getShape()[0] * source.getElementBytes();
  if (bytes > 0)
    std::memcpy(target.data() + to * bytes, source.data() + from * bytes,
                bytes);
}

/// The cache's scale for each element of the tokens, in `slots` where those are
/// not -1.
static llvm::Expected<Tensor> gatherScales(QTensorType type, const Parts &cache,
                                           ArrayRef<int64_t> shape,
                                           ArrayRef<int64_t> slots) {
  llvm::Expected<Tensor> scales = Tensor::create(type.getScaleType(), shape);
  for (int64_t index = 0; scales && index < scales->size(); ++index) {
    SmallVector<int64_t> at = getCoordinates(index, shape);
    int64_t slot = slots[at[0]], rows = cache[0].getShape()[1], place = 0;
    if (slot < 0)
      continue;
    for (auto [coordinate, block, count] :
         llvm::zip_equal(std::array{slot / rows, slot % rows, at[1], at[2]},
                         type.getBlock(), cache[1].getShape()))
      place = place * count + findBlock(coordinate, block);
    scales->set(index, cache[1].get(place));
  }
  return scales;
}

/// The tokens as the cache's first parts hold them.
static llvm::Expected<Parts> encodeTokens(AppendOp op, const Tensor &tokens,
                                          const Parts &cache,
                                          ArrayRef<int64_t> slots) {
  auto type = dyn_cast<QTensorType>(op.getType());
  Tensor made;
  if (!type) {
    if (llvm::Error error =
            convertTensor(tokens, cache[0].getElementType()).moveInto(made))
      return error;
    return Parts{made};
  }
  auto format =
      QTensorType::get(op.getContext(), tokens.getShape(), type.getCodeType(),
                       {1, 1, op.getRule() ? QTensorType::kWholeAxis : 1},
                       type.getScaleType(), Type(), Type());
  if (op.getRule())
    return quantize(tokens, format, op.getRule(), {});
  if (llvm::Error error =
          gatherScales(type, cache, tokens.getShape(), slots).moveInto(made))
    return error;
  Parts parts;
  if (llvm::Error error =
          quantize(tokens, format, std::nullopt, made).moveInto(parts))
    return error;
  return Parts{parts.front()};
}

llvm::Expected<SmallVector<Parts>>
reference::evaluateTokenOp(AppendOp op, ArrayRef<Parts> operands) {
  const Tensor &tokens = operands[0][0], &given = operands[2][0];
  Parts cache = operands[1];
  int64_t room = cache[0].getShape()[0] * cache[0].getShape()[1];
  SmallVector<int64_t> slots;
  for (int64_t token = 0; token < given.size(); ++token) {
    auto slot = static_cast<int64_t>(given.get(token));
    slots.push_back(slot < room ? slot : -1);
  }
  Parts encoded;
  if (llvm::Error error =
          encodeTokens(op, tokens, cache, slots).moveInto(encoded))
    return error;
  for (auto [source, target] : llvm::zip(encoded, cache)) {
    if (llvm::Error error = copyOf(target).moveInto(target))
      return error;
    for (auto [token, slot] : llvm::enumerate(slots))
      if (slot >= 0)
        copyToken(source, static_cast<int64_t>(token), target, slot);
  }
  return SmallVector<Parts>{cache};
}
