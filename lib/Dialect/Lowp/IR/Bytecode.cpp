//===- Bytecode.cpp - Versioned bytecode ----------------------------------===//
//
// Files that an older lowp wrote must always read. So a number below never
// changes its meaning, and any change to what is written raises the version.
//
//   qtensor  kind, shape, code type, block, scale type, count, then for each
//            further part its tag and its element type; after a global
//            scale's, its axes
//   an enum  kind, the enumerator
//   einsum   its properties: the equation, then each option or null
//
// Version 2 added the global scale, float codes and the rules after `minmax`.
// Version 3 added an einsum's options, `grouped_einsum`, `moe`,
// `update_scale` and `attention`.
// Version 4 added `prepare_attention`, `append` and `lowp.inplace`.
//
//===----------------------------------------------------------------------===//

#include "lowp/Dialect/Lowp/IR/LowpDialect.h"

#include "mlir/Bytecode/BytecodeImplementation.h"

using namespace mlir;
using namespace lowp;

namespace {
constexpr uint64_t kBytecodeVersion = 4;
constexpr uint64_t kQTensorKind = 0;
constexpr uint64_t kRuleKind = 0;
constexpr uint64_t kAccumulateKind = 1;
constexpr uint64_t kActivationKind = 2;
constexpr uint64_t kMaskKind = 3;
constexpr uint64_t kTokenLayoutKind = 4;
constexpr uint64_t kZeroTag = 0;
constexpr uint64_t kOffsetTag = 1;
constexpr uint64_t kGlobalTag = 2;

struct LowpVersion : DialectVersion {
  explicit LowpVersion(uint64_t number) : number(number) {}
  uint64_t number;
};
} // namespace

/// Upstream's list reader would reserve whatever length a damaged file claims.
static LogicalResult readAxes(DialectBytecodeReader &reader,
                              SmallVectorImpl<int64_t> &axes) {
  uint64_t rank = 0;
  if (failed(reader.readVarInt(rank)))
    return failure();
  if (rank > kMaxRank)
    return reader.emitError() << "damaged bytecode: a qtensor of rank " << rank;
  axes.resize(rank);
  for (int64_t &axis : axes)
    if (failed(reader.readSignedVarInt(axis)))
      return failure();
  return success();
}

static Type readQTensor(DialectBytecodeReader &reader) {
  SmallVector<int64_t> shape, block, globalAxes;
  Type code, scale, zero, offset, global;
  uint64_t count = 0;
  if (failed(readAxes(reader, shape)) || failed(reader.readType(code)) ||
      failed(readAxes(reader, block)) || failed(reader.readType(scale)) ||
      failed(reader.readVarInt(count)))
    return {};
  for (uint64_t i = 0; i < count; ++i) {
    uint64_t tag = 0;
    if (failed(reader.readVarInt(tag)))
      return {};
    if (tag == kGlobalTag) {
      if (failed(reader.readType(global)) ||
          failed(readAxes(reader, globalAxes)))
        return {};
      continue;
    }
    if (tag != kZeroTag && tag != kOffsetTag) {
      reader.emitError() << "damaged bytecode: unknown qtensor part " << tag;
      return {};
    }
    if (failed(reader.readType(tag == kZeroTag ? zero : offset)))
      return {};
  }
  return QTensorType::getChecked(
      [&] { return reader.emitError(); }, reader.getContext(), ArrayRef(shape),
      code, ArrayRef(block), scale, zero, offset, global, ArrayRef(globalAxes));
}

namespace {
struct LowpBytecode : BytecodeDialectInterface {
  explicit LowpBytecode(Dialect *dialect) : BytecodeDialectInterface(dialect) {}

  void writeVersion(DialectBytecodeWriter &writer) const final {
    writer.writeVarInt(kBytecodeVersion);
  }

  std::unique_ptr<DialectVersion>
  readVersion(DialectBytecodeReader &reader) const final {
    uint64_t number = 0;
    if (failed(reader.readVarInt(number)))
      return nullptr;
    if (number <= kBytecodeVersion)
      return std::make_unique<LowpVersion>(number);
    reader.emitError() << "this bytecode has version " << number
                       << " of the lowp dialect, but this lowp reads up to "
                       << "version " << kBytecodeVersion
                       << "; use a newer lowp";
    return nullptr;
  }

  LogicalResult writeType(Type type,
                          DialectBytecodeWriter &writer) const final {
    auto qtensor = cast<QTensorType>(type);
    writer.writeVarInt(kQTensorKind);
    writer.writeSignedVarInts(qtensor.getShape());
    writer.writeType(qtensor.getCodeType());
    writer.writeSignedVarInts(qtensor.getBlock());
    writer.writeType(qtensor.getScaleType());
    SmallVector<Part, 3> parts = qtensor.getParts();
    writer.writeList(ArrayRef(parts).drop_front(2), [&](const Part &part) {
      if (part.role == PartRole::Global) {
        writer.writeVarInt(kGlobalTag);
        writer.writeType(qtensor.getGlobalType());
        writer.writeSignedVarInts(qtensor.getGlobalAxes());
        return;
      }
      writer.writeVarInt(part.role == PartRole::Zero ? kZeroTag : kOffsetTag);
      writer.writeType(part.type.getElementType());
    });
    return success();
  }

  Type readType(DialectBytecodeReader &reader) const final {
    uint64_t kind = 0;
    if (failed(reader.readVarInt(kind)))
      return {};
    if (kind == kQTensorKind)
      return readQTensor(reader);
    reader.emitError() << "damaged bytecode: unknown lowp type " << kind;
    return {};
  }

  LogicalResult writeAttribute(Attribute attr,
                               DialectBytecodeWriter &writer) const final {
    auto write = [&](uint64_t kind, auto enumerator) {
      writer.writeVarInt(kind);
      writer.writeVarInt(static_cast<uint64_t>(enumerator));
    };
    if (auto rule = dyn_cast<RuleAttr>(attr))
      write(kRuleKind, rule.getValue());
    else if (auto accumulate = dyn_cast<AccumulateAttr>(attr))
      write(kAccumulateKind, accumulate.getValue());
    else if (auto mask = dyn_cast<MaskAttr>(attr))
      write(kMaskKind, mask.getValue());
    else if (auto layout = dyn_cast<TokenLayoutAttr>(attr))
      write(kTokenLayoutKind, layout.getValue());
    else
      write(kActivationKind, cast<ActivationAttr>(attr).getValue());
    return success();
  }

  Attribute readAttribute(DialectBytecodeReader &reader) const final {
    uint64_t kind = 0, value = 0;
    if (failed(reader.readVarInt(kind)) || failed(reader.readVarInt(value)))
      return {};
    if (kind == kRuleKind && value <= getMaxEnumValForRule())
      return RuleAttr::get(getContext(), static_cast<Rule>(value));
    if (kind == kAccumulateKind && value <= getMaxEnumValForAccumulate())
      return AccumulateAttr::get(getContext(), static_cast<Accumulate>(value));
    if (kind == kActivationKind && value <= getMaxEnumValForActivation())
      return ActivationAttr::get(getContext(), static_cast<Activation>(value));
    if (kind == kMaskKind && value <= getMaxEnumValForMask())
      return MaskAttr::get(getContext(), static_cast<Mask>(value));
    if (kind == kTokenLayoutKind && value <= getMaxEnumValForTokenLayout())
      return TokenLayoutAttr::get(getContext(),
                                  static_cast<TokenLayout>(value));
    reader.emitError() << "damaged bytecode: unknown lowp attribute " << kind
                       << " with value " << value;
    return {};
  }
};
} // namespace

LogicalResult EinsumOp::readProperties(DialectBytecodeReader &reader,
                                       OperationState &state) {
  auto &properties = state.getOrAddProperties<Properties>();
  if (failed(reader.readAttribute(properties.equation)))
    return failure();
  FailureOr<const DialectVersion *> version =
      reader.getDialectVersion<LowpDialect>();
  if (succeeded(version) &&
      static_cast<const LowpVersion *>(*version)->number < 3)
    return success();
  return success(
      succeeded(reader.readOptionalAttribute(properties.accumulate)) &&
      succeeded(reader.readOptionalAttribute(properties.batch_invariant)));
}

void EinsumOp::writeProperties(DialectBytecodeWriter &writer) {
  writer.writeAttribute(getEquationAttr());
  writer.writeOptionalAttribute(getAccumulateAttr());
  writer.writeOptionalAttribute(getBatchInvariantAttr());
}

void LowpDialect::registerBytecode() { addInterfaces<LowpBytecode>(); }
