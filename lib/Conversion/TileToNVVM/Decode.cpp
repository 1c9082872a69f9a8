//===- Decode.cpp - Integer codes to floats, by bit tricks ----------------===//
//
// A float whose last place is worth 1 holds a small integer in its low mantissa
// bits: 1024 + q in f16, 128 + q in bf16, 2^23 + q in f32. So ORing a code into
// that float and subtracting the same float with the zero point in it gives
// q - z exactly, two at a time, with no conversion instruction.
//
//===----------------------------------------------------------------------===//

#include "Thread.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <map>

using namespace mlir;

namespace lowp::tile {

namespace {

class PairDecoder {
public:
  PairDecoder(Thread &thread, Type codeType, Type resultType)
      : thread(thread), b(thread.b), codeType(codeType),
        pairType(VectorType::get(2, resultType)), isF16(resultType.isF16()) {}

  /// Returns the two results as one word.
  Expr decode(ArrayRef<Element> codes, ArrayRef<Element> zeros) {
    if (elementBits(codeType) == 4)
      return decodeNibbles(codes, zeros);
    if (isF16)
      return subtract(underHighByte(codes, kF16Unit), biasedZeros(zeros, 0));
    return decodeBytesThroughF32(codes, zeros);
  }

private:
  /// The high bytes of the floats whose last place is 1, and of -64 in f16.
  static constexpr int64_t kF16Unit = 0x64, kBF16Unit = 0x43, kF32Unit = 0x4B;
  static constexpr int64_t kF16Minus64 = 0xD4;

  Expr decodeNibbles(ArrayRef<Element> codes, ArrayRef<Element> zeros) {
    auto [word, bit] = inBothHalves(codes);
    // f16's mantissa has room for the second nibble too, which saves a shift.
    int nibble = isF16 ? bit % 8 : 0;
    Expr mask = b.i32(0x000F000F << nibble);
    Expr unit = b.i32((isF16 ? kF16Unit : kBF16Unit) * 0x01000100);
    // (a & b) | c. ptxas would make two instructions of it, for two constants.
    Expr biased = thread
                      .ptx("lop3.b32 $0, $1, $2, $3, 0xEA;", "=r,r,n,n", 1,
                           {word >> (bit - nibble), mask, unit},
                           /*hasEffects=*/false)
                      .front();
    if (nibble == 0)
      return subtract(biased, biasedZeros(zeros, 0));
    // (1024 + 16q) / 16 - (64 + z)
    Value result =
        LLVM::FMAOp::create(b, asPair(biased), asPair(b.i32(0x2C002C00)),
                            asPair(biasedZeros(zeros, nibble)));
    return thread.bitcast(result, b.getI32Type());
  }

  /// bf16's mantissa cannot hold a byte. The differences have at most eight
  /// significant bits, so the high halves of their f32 forms are exact.
  Expr decodeBytesThroughF32(ArrayRef<Element> codes, ArrayRef<Element> zeros) {
    auto biased = [&](Element element) {
      auto [word, byte] = byteOf(element);
      return thread.permute(word, b.i32(kF32Unit << 24), 0x7440 | byte)
          .bitcast(b.getF32Type());
    };
    auto difference = [&](int half) {
      return (biased(codes[half]) - biased(zeros[half]))
          .bitcast(b.getI32Type());
    };
    Expr low = difference(0);
    return thread.permute(low, difference(1), 0x7632);
  }

  /// What to subtract from codes in the low nibble, or add to those above it.
  Expr biasedZeros(ArrayRef<Element> zeros, int nibble) {
    Expr &word = zeroWords[{zeros[0], zeros[1], nibble}];
    if (!word)
      word = nibble != 0 ? underHighByte(zeros, kF16Minus64, nibble)
                         : underHighByte(zeros, isF16 ? kF16Unit : kBF16Unit);
    return word;
  }

  /// Two halves, each one of `bytes`, shifted left, below the byte `high`.
  Expr underHighByte(ArrayRef<Element> bytes, int64_t high, int shift = 0) {
    auto [word, first] = byteOf(bytes[0]);
    auto [otherWord, second] = byteOf(bytes[1]);
    if (Value(word) != Value(otherWord)) {
      word = thread.permute(word, otherWord, (4 + second) << 4 | first);
      first = 0;
      second = 1;
    }
    // The mask keeps a neighbouring byte from shifting in.
    if (shift != 0)
      word = (word << shift) & (0xFF << shift & 0xFF) * int64_t{0x01010101};
    return thread.permute(word, b.i32(high), 0x4040 | second << 8 | first);
  }

  std::pair<Expr, int> byteOf(Element element) {
    if (element.isPacked())
      return {b(element.value), element.bit / 8};
    Expr &word = widened[element];
    if (!word)
      word = b(element.value).unsignedTo(b.getI32Type());
    return {word, 0};
  }

  /// A word with the two codes at one position in its halves, and that
  /// position.
  std::pair<Expr, int> inBothHalves(ArrayRef<Element> codes) {
    if (codes[0].isPacked() &&
        codes[1] == Element{codes[0].value, codes[0].bit + 16})
      return {b(codes[0].value), codes[0].bit};
    Expr low = thread.scalar(codes[0], codeType).unsignedTo(b.getI32Type());
    Expr high = thread.scalar(codes[1], codeType).unsignedTo(b.getI32Type());
    return {low | (high << 16), 0};
  }

  Value asPair(Expr word) { return thread.bitcast(word, pairType); }
  Expr subtract(Expr lhs, Expr rhs) {
    Value left = asPair(lhs);
    return thread.bitcast(LLVM::FSubOp::create(b, left, asPair(rhs)),
                          b.getI32Type());
  }

  Thread &thread;
  Builder &b;
  Type codeType, pairType;
  bool isF16;
  std::map<std::tuple<Element, Element, int>, Expr> zeroWords;
  std::map<Element, Expr> widened;
};

} // namespace

void lower(Thread &thread, DecodeOp op) {
  Type type = op.getType().getElementType();
  PairDecoder decoder(thread, getElementTypeOrSelf(op.getCodes()), type);
  ArrayRef<Element> codes = thread.elementsOf(op.getCodes());
  ArrayRef<Element> zeros = thread.elementsOf(op.getZeros());
  Elements result;
  for (size_t reg = 0; reg < codes.size(); reg += 2)
    thread.unpack(decoder.decode(codes.slice(reg, 2), zeros.slice(reg, 2)), 2,
                  type, result);
  thread.define(op.getResult(), std::move(result));
}

} // namespace lowp::tile
