//===- Schedule.cpp - How a matmul is cut up ------------------------------===//

#include "lowp/Dialect/Plan/IR/Schedule.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;

#define GET_ATTRDEF_CLASSES
#include "lowp/Dialect/Plan/IR/Schedule.cpp.inc"

namespace lowp::plan {

void PlanDialect::registerAttributes() { addAttributes<ScheduleAttr>(); }

FailureOr<SmallVector<int64_t>> parseTriple(AsmParser &parser) {
  SmallVector<int64_t> values;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
        return parser.parseInteger(values.emplace_back());
      }))
    return failure();
  return values;
}

LogicalResult ScheduleAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                   int64_t maxM, ArrayRef<int64_t> tile,
                                   ArrayRef<int64_t> warps, int64_t stages,
                                   int64_t resident, int64_t split,
                                   StringAttr /*instruction*/) {
  auto isTriple = [](ArrayRef<int64_t> values, int64_t limit) {
    return values.size() == 3 && llvm::all_of(values, [&](int64_t value) {
             return value >= 1 && value <= limit;
           });
  };
  if (!isTriple(tile, 1024))
    return emitError() << "'tile' must be [m, n, k], each from 1 to 1024";
  if (!isTriple(warps, 32) || llvm::product_of(warps) > 32 ||
      !llvm::isPowerOf2_64(llvm::product_of(warps)))
    return emitError() << "'warps' must be [m, n, k], powers of two that "
                          "multiply to at most 32";
  const int64_t units[] = {8, kRecordRows, kRecordDepth};
  for (auto [side, size, count, unit] :
       llvm::zip_equal(StringRef("mnk"), tile, warps, units))
    if (size % (count * unit) != 0)
      return emitError() << "the tile's " << StringRef(&side, 1) << " is "
                         << size << ", but " << count << " warps of " << unit
                         << " each need a multiple of " << count * unit;
  if (!llvm::isPowerOf2_64(tile[2]))
    return emitError() << "the tile's k must be a power of two, so that steps "
                          "and groups line up";
  if (stages < 2 || stages > 16)
    return emitError() << "'stages' must be from 2 to 16";
  if (resident < 0 || resident > 8)
    return emitError() << "'resident' must be from 1 to 8, or left out";
  if (maxM < 0 || split < 0 || split > 1024)
    return emitError() << "'max_m' must be positive and 'split' from 1 to "
                          "1024, or left out";
  return success();
}

ScheduleAttr ScheduleAttr::withMaxM(int64_t maxM) const {
  return get(getContext(), maxM, getTile(), getWarps(), getStages(),
             getResident(), getSplit(), getInstruction());
}

SmallVector<ScheduleAttr> getSchedules(Operation *op) {
  Attribute attr = op->getDiscardableAttr(kScheduleAttrName);
  if (auto one = dyn_cast_if_present<ScheduleAttr>(attr))
    return {one};
  auto list = dyn_cast_if_present<ArrayAttr>(attr);
  if (!list || !llvm::all_of(list, llvm::IsaPred<ScheduleAttr>))
    return {};
  return llvm::to_vector(list.getAsRange<ScheduleAttr>());
}

FailureOr<WeightFormat> WeightFormat::of(MatmulOp op) {
  constexpr int64_t kMinGroup = 16; // The depth of one MMA.
  bool packed = isWeightArgument(op.getW());
  auto type = dyn_cast<QTensorType>(op.getW().getType());
  if (!type)
    return WeightFormat{.code = getElementTypeOrSelf(op.getW()),
                        .packed = packed};
  WeightFormat format{type.getCodeType(), type.getScaleType(),
                      type.getZeroType(), type.getOffsetType(),
                      /*group=*/0,        packed};
  int64_t axis = op.getWK().front(), block = type.getBlock()[axis];
  if (block == QTensorType::kWholeAxis ||
      (!type.isDynamicDim(axis) && type.getDimSize(axis) <= block))
    return format;
  format.group = std::gcd(block, kMaxGroup);
  if (format.group >= kMinGroup)
    return format;
  InFlightDiagnostic error =
      emitError(op.getLoc())
      << "the weights have blocks of " << block << " along axis " << axis
      << ", which is contracted, but a tensor-core kernel needs a multiple of "
      << kMinGroup << " or '*' there";
  error.attachNote() << "quantize in such blocks along that axis, or "
                        "lowp.dequantize the weights first";
  return error;
}

Type WeightFormat::shiftType() const {
  Type type = zero ? zero : offset;
  return isa<FloatType>(type) ? type : IntegerType::get(type.getContext(), 8);
}

int64_t WeightFormat::parameterBytes() const {
  int64_t bits = scale ? scale.getIntOrFloatBitWidth() : 0;
  bits += hasPivot() ? 8 : 0;
  bits += hasResidual() ? shiftType().getIntOrFloatBitWidth() : 0;
  return bits / 8;
}

} // namespace lowp::plan
