//===- GlobalMemory.cpp - Loads, stores and counters ----------------------===//
//
// LLVM can only guard an access with a branch, and a tile has hundreds of them,
// so these are predicated PTX instructions.
//
//===----------------------------------------------------------------------===//

#include "Thread.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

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
  if (op.getByOwners())
    if (Expr owner = thread.isOwner(layoutOf(op.getResult()));
        !owner.constant())
      mask = mask ? owner & thread.b(mask) : owner;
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

static Address shifted(Address address, int64_t bytes) {
  return {address.pointer, address.bytes + bytes};
}

/// The mask of one of the three accesses of the vector of i6 at `reg`.
static Value maskOfThird(Thread &thread, Value mask, int64_t reg,
                         int64_t vector, int64_t third) {
  if (!mask)
    return {};
  return thread.scalar(mask, vector == 4 ? reg + third : reg);
}

/// An element's second byte is read only if it has bits there.
static Expr loadOneSixBit(Thread &thread, LoadOp op, Expr offset,
                          const Address &address, Value mask) {
  Expr shift = (offset.i32() * 6) & 7, straddles = shift > 2;
  if (mask)
    straddles = straddles & thread.b(mask);
  AccessForm form(8);
  Expr low = loadWords(thread, op, form, address, mask)[0];
  Expr high = loadWords(thread, op, form, shifted(address, 1), straddles)[0];
  return (low | (high << 8)) >> shift;
}

static Exprs loadSixBits(Thread &thread, LoadOp op, int64_t reg) {
  int64_t vector = op.getVector(), bits = 2 * vector;
  Expr offset = thread.scalar(op.getOffsets(), reg);
  Address address = globalAddress(thread, op.getBase(), offset, 6);
  auto mask = [&](int64_t third) {
    return maskOfThird(thread, op.getMask(), reg, vector, third);
  };
  if (vector == 1)
    return {loadOneSixBit(thread, op, offset, address, mask(0))};
  Exprs words;
  for (int64_t third = 0; third < 3; ++third) {
    Exprs part = loadWords(thread, op, AccessForm(bits),
                           shifted(address, third * bits / 8), mask(third));
    if (int64_t shift = third * bits % kWordBits)
      words.back() = words.back() | (part[0] << shift);
    else
      words.append(part);
  }
  return words;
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
    if (width == 6) {
      if (words.empty() || vector == 4)
        words = loadSixBits(thread, op, reg);
    } else if (words.empty()) {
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

static void storeWords(Thread &thread, const AccessForm &form,
                       const Address &address, ArrayRef<Expr> words,
                       Value guard) {
  SmallVector<Value> operands(words.begin(), words.end());
  operands.append({address.pointer, guard});
  thread.ptx(form.guard() + "st.global." + form.suffix + " " +
                 address.asOperand(form.words) + ", " + form.data + ";",
             form.repeated("r") + ",l,b", 0, operands, /*hasEffects=*/true);
}

void lower(Thread &thread, StoreOp op) {
  Type type = op.getValue().getType().getElementType();
  int64_t width = elementBits(type), vector = op.getVector();
  int64_t accesses = width == 6 ? 3 : 1, bits = width * vector / accesses;
  AccessForm form(bits);
  ArrayRef<Element> elements = thread.elementsOf(op.getValue());
  Expr owner = thread.isOwner(layoutOf(op.getValue()));
  for (int64_t reg = 0; reg < std::ssize(elements); reg += vector) {
    Exprs words = thread.pack(elements.slice(reg, vector), type);
    Address address = globalAddress(thread, op.getBase(),
                                    thread.scalar(op.getOffsets(), reg), width);
    for (int64_t access = 0; access < accesses; ++access) {
      int64_t first = access * bits;
      Exprs part(ArrayRef(words).slice(first / kWordBits, form.words));
      part[0] = part[0] >> (first % kWordBits);
      Value mask = maskOfThird(thread, op.getMask(), reg, vector, access);
      storeWords(thread, form, shifted(address, first / 8), part,
                 mask ? owner & thread.b(mask) : owner);
    }
  }
}

void lower(Thread &thread, TrapOp op) {
  Expr any = thread.b.i1(false);
  for (int64_t reg : llvm::seq(std::ssize(thread.elementsOf(op.getMask()))))
    any = any | thread.scalar(op.getMask(), reg);
  thread.ptx("@$0 trap;", "b", 0, Value(any), /*hasEffects=*/true);
}

void lower(Thread &thread, AtomicOp op) {
  Expr owner = thread.isOwner(layoutOf(op.getValue()));
  std::string form =
      (".global." + stringifyCombiner(op.getCombiner()) + ".s32 ").str();
  Elements result;
  for (int64_t reg : llvm::seq(layoutOf(op.getValue()).numRegisters())) {
    Address address = globalAddress(
        thread, op.getBase(), thread.scalar(op.getOffsets(), reg), kWordBits);
    Value guard =
        op.getMask() ? owner & thread.scalar(op.getMask(), reg) : owner;
    Value value = thread.scalar(op.getValue(), reg);
    if (op.getOld().use_empty())
      thread.ptx("@$2 red" + form + address.asOperand(0) + ", $1;", "l,r,b", 0,
                 {address.pointer, value, guard}, /*hasEffects=*/true);
    else
      value = thread.ptx(
          "@$3 atom" + form + "$0, " + address.asOperand(1) + ", $2;",
          "=r,l,r,b,0", 1, {address.pointer, value, guard, thread.b.i32(0)},
          /*hasEffects=*/true)[0];
    result.push_back({value});
  }
  thread.define(op.getOld(), std::move(result));
}

/// The first barrier puts every thread's stores before thread 0's release, and
/// the second puts its acquire before every thread's loads.
void lower(Thread &thread, ArriveOp op) {
  Builder &b = thread.b;
  Address start = thread.buffers.lookup(op.getScratch());
  Value scratch =
      thread.sharedPointer({b(thread.sharedBase) + start.pointer, start.bytes});
  thread.barrier();
  b.when(equal(thread.id(), 0), [&] {
    Exprs earlier = thread.ptx("atom.global.gpu.acq_rel.add.u32 $0, [$1], 1;",
                               "=r,l", 1, op.getCounter(),
                               /*hasEffects=*/true);
    LLVM::StoreOp::create(b, earlier.front(), scratch);
  });
  thread.barrier();
  op.replaceAllUsesWith(
      LLVM::LoadOp::create(b, b.getI32Type(), scratch).getResult());
}

} // namespace lowp::tile
