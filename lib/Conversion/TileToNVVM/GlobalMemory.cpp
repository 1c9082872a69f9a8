//===- GlobalMemory.cpp - Loads, stores and counters ----------------------===//
//
// LLVM can only guard an access with a branch, and a tile has hundreds of them,
// so these are predicated PTX instructions.
//
//===----------------------------------------------------------------------===//

#include "Thread.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

#include <map>

using namespace mlir;

namespace lowp::tile {

namespace {
/// How PTX spells an access of some width, whose data is in 32-bit registers.
struct AccessForm {
  explicit AccessForm(int64_t bits)
      : words(llvm::divideCeil(bits, kWordBits)),
        suffix(words > 1 ? "v" + std::to_string(words) + ".b32"
                         : "b" + std::to_string(std::max<int64_t>(bits, 8))) {
    for (unsigned i = 0; i < words; ++i)
      data += (i == 0 ? "$" : ", $") + std::to_string(i);
    if (words > 1)
      data = "{" + data + "}";
  }

  std::string repeated(StringRef constraint) const {
    return llvm::join(SmallVector<StringRef>(words, constraint), ",");
  }
  /// The operands that follow the data are the address, then any predicate.
  std::string guard() const { return "@$" + std::to_string(words + 1) + " "; }

  unsigned words;
  std::string suffix, data;
};
} // namespace

Address globalAddress(Thread &thread, Value base, Expr offset,
                      int64_t bitsPerElement) {
  Builder &b = thread.b;
  Terms bytes = separateTerms(bytesOf(offset, bitsPerElement));
  // The hardware's immediates have 24 bits.
  auto immediate = static_cast<int64_t>(bytes.constant % (1U << 23));
  Expr rest = bytes.scaled + static_cast<int64_t>(bytes.constant - immediate);
  return {b.advance(b.advance(b(base), bytes.common), rest), immediate};
}

static Exprs loadWords(Thread &thread, LoadOp op, const AccessForm &form,
                       const Address &address, Value mask) {
  std::string text = (op.getCoherent() ? "ld.global.cg." : "ld.global.") +
                     form.suffix + " " + form.data + ", " +
                     address.asOperand(form.words) + ";";
  std::string constraints = form.repeated("=r") + ",l";
  SmallVector<Value> operands = {address.pointer};
  if (mask) {
    // Each result is tied to an operand of zero, which it keeps if masked.
    text = form.guard() + text;
    constraints += ",b";
    operands.push_back(mask);
    for (unsigned i = 0; i < form.words; ++i) {
      constraints += "," + std::to_string(i);
      operands.push_back(thread.b.i32(0));
    }
  }
  return thread.ptx(text, constraints, form.words, operands, op.getCoherent());
}

void lower(Thread &thread, LoadOp op) {
  Type type = op.getType().getElementType();
  int64_t width = elementBits(type), vector = op.getVector();
  AccessForm form(width * vector);
  const Elements &offsets = thread.elementsOf(op.getOffsets());
  // A broadcast repeats offsets, and each needs loading only once.
  std::map<std::pair<Element, Element>, Exprs> loaded;
  Elements result;
  for (int64_t reg = 0; reg < std::ssize(offsets); reg += vector) {
    Element mask =
        op.getMask() ? thread.elementsOf(op.getMask())[reg] : Element();
    Exprs &words = loaded[{offsets[reg], mask}];
    if (words.empty()) {
      Expr offset = thread.scalar(op.getOffsets(), reg);
      words = loadWords(thread, op, form,
                        globalAddress(thread, op.getBase(), offset, width),
                        mask.value);
      if (width * vector < 8)
        words[0] = words[0] >> ((offset.i32() & 1) * width);
    }
    thread.unpack(words, vector, type, result);
  }
  thread.define(op.getResult(), std::move(result));
}

void lower(Thread &thread, StoreOp op) {
  Type type = op.getValue().getType().getElementType();
  int64_t width = elementBits(type), vector = op.getVector();
  AccessForm form(width * vector);
  ArrayRef<Element> elements = thread.elementsOf(op.getValue());
  Expr owner = thread.isOwner(layoutOf(op.getValue()));
  for (int64_t reg = 0; reg < std::ssize(elements); reg += vector) {
    Exprs words = thread.pack(elements.slice(reg, vector), type);
    SmallVector<Value> operands(words.begin(), words.end());
    Address address = globalAddress(thread, op.getBase(),
                                    thread.scalar(op.getOffsets(), reg), width);
    operands.push_back(address.pointer);
    operands.push_back(op.getMask() ? owner & thread.scalar(op.getMask(), reg)
                                    : owner);
    thread.ptx(form.guard() + "st.global." + form.suffix + " " +
                   address.asOperand(form.words) + ", " + form.data + ";",
               form.repeated("r") + ",l,b", 0, operands, /*hasEffects=*/true);
  }
}

/// The first barrier puts every thread's stores before thread 0's release, and
/// the second puts its acquire before every thread's loads.
void lower(Thread &thread, ArriveOp op) {
  Builder &b = thread.b;
  Address start = thread.buffers.lookup(op.getScratch());
  Value scratch =
      thread.sharedPointer({b(thread.sharedBase) + start.pointer, start.bytes});
  NVVM::Barrier0Op::create(b);
  b.when(equal(thread.id(), 0), [&] {
    Exprs earlier = thread.ptx("atom.global.gpu.acq_rel.add.u32 $0, [$1], 1;",
                               "=r,l,~{memory}", 1, op.getCounter(),
                               /*hasEffects=*/true);
    LLVM::StoreOp::create(b, earlier.front(), scratch);
  });
  NVVM::Barrier0Op::create(b);
  op.replaceAllUsesWith(
      LLVM::LoadOp::create(b, b.getI32Type(), scratch).getResult());
}

} // namespace lowp::tile
