//===- Job.cpp - Quantize ops that read one tensor ------------------------===//

#include "Job.h"

#include "lowp/Dialect/Plan/IR/ProducerGroup.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp::quantize {

/// The rows of a usual box with vectors.
static constexpr int64_t kEnoughRows = 16;

Exprs AxisExchange::apply(Exprs values) const {
  Exprs now = sizes;
  for (unsigned axis : outer) {
    Expr longer = now[inner] < min(now[axis], kEnoughRows);
    for (Exprs *list : {&now, &values}) {
      Expr &near = (*list)[inner], &far = (*list)[axis];
      std::tie(near, far) =
          std::pair(select(longer, far, near), select(longer, near, far));
    }
  }
  return values;
}

Buffer AxisExchange::apply(Buffer buffer) const {
  buffer.sizes = apply(buffer.sizes);
  buffer.strides = apply(buffer.strides);
  return buffer;
}

AxisExchange findExchange(ArrayRef<Job> jobs, const Buffer &source) {
  AxisExchange exchange{source.sizes, 0, {}};
  bool hasInner = false;
  for (unsigned axis = source.rank(); axis-- > 0;) {
    if (axis + 1 == source.rank() || llvm::any_of(jobs, [&](const Job &job) {
          return job.order.back() == axis;
        }))
      continue;
    std::optional<int64_t> size = source.sizes[axis].constant();
    // A static axis becomes dynamic, so no block may depend on its size.
    auto isAlike = [&](const Job &job) {
      return job.block[axis] == job.block[exchange.inner] &&
             job.globalBlock[axis] == job.globalBlock[exchange.inner] &&
             (!size || (*size > 1 && job.block[axis] == 1));
    };
    if (!hasInner) {
      exchange.inner = axis;
      hasInner = !size;
    } else if (llvm::all_of(jobs, isAlike)) {
      exchange.outer.push_back(axis);
    }
  }
  return exchange;
}

Job::Job(QuantizeOp op)
    : op(op), source(op.getInput()),
      order(llvm::to_vector(llvm::seq(op.getType().getRank()))) {
  if (auto generic = source.getDefiningOp<linalg::GenericOp>())
    if (auto permutation = linalg::isaTransposeOpInterface(generic);
        permutation && !order.empty()) {
      source = generic.getInputs().front();
      order = *permutation;
    }
  block = bySource(type().getBlock());
  globalBlock = bySource<int64_t>(lowp::globalBlock(type()));
}

Buffer Job::bySource(Buffer buffer) const {
  buffer.sizes = bySource<Expr>(buffer.sizes);
  buffer.strides = bySource<Expr>(buffer.strides);
  return exchange.apply(buffer);
}

bool Job::computesGlobal() const {
  return type().getGlobalType() && !QuantizeOp(op).getGlobal();
}

Exprs Job::indexStrides() const {
  Exprs strides(order.size());
  Expr stride = codes.pointer.getBuilder().i64(1);
  for (size_t axis = order.size(); axis-- > 0;) {
    strides[order[axis]] = stride;
    stride = stride * parts.front().sizes[axis];
  }
  return exchange.apply(strides);
}

void Job::define(FunctionLowering &lowering) {
  Exprs sizes = llvm::map_to_vector(
      order, [&](int64_t axis) { return exchange.sizes[axis]; });
  parts = {lowering.defineResult(op, sizes)};
  sizes = parts.front().sizes;
  bool hasShift = type().getZeroType() || type().getOffsetType();
  if (op.getRule()) {
    parts.push_back(lowering.defineScales(op, sizes));
    if (hasShift)
      parts.push_back(lowering.defineResult(op, parts.back().sizes));
  }
  if (computesGlobal())
    parts.push_back(lowering.defineResult(
        op, llvm::map_to_vector(type().getGlobalAxes(),
                                [&](int64_t axis) { return sizes[axis]; })));
  size_t computed = parts.size();
  for (Value given : std::array<Value, 4>{op.getScale(), op.getZero(),
                                          op.getOffset(), op.getGlobal()})
    if (given)
      parts.push_back(lowering.buffer(given));
  requireBlockCounts(type(), parts, "lowp.quantize");
  for (size_t index = computed; index < parts.size(); ++index) {
    Buffer &part = parts[index];
    // A plain tensor packs 4-bit zero points, but a qtensor gives each a byte.
    if (part.bits < 8) {
      copies.push_back({index, bySource(part),
                        bySource(lowering.defineResult(op, part.sizes)),
                        block});
      continue;
    }
    lowering.defineAlias(op, part);
    part = lowering.buffers(op).back();
  }

  codes = bySource(parts[0]);
  scale = bySource(parts[1]);
  if (hasShift)
    shift = bySource(parts[2]);
  if (type().getGlobalType())
    global = bySource(spreadGlobal(type(), parts.back()));
  for (size_t part = computed; part < parts.size(); ++part) {
    std::optional<Buffer> result = lowering.claimResult(op, part);
    if (result && op.getGlobal() && part + 1 == parts.size())
      copies.push_back(
          {part, global, bySource(spreadGlobal(type(), *result)), globalBlock});
    else if (result)
      copies.push_back({part, bySource(parts[part]), bySource(*result), block});
  }
}

BoxRequest requestFor(ArrayRef<Job> jobs, const Buffer &source,
                      bool wholeBlocks) {
  BoxRequest request(source.sizes, {}, wholeBlocks);
  for (const Job &job : jobs) {
    unsigned bits = job.type().getCodeType().getIntOrFloatBitWidth();
    unsigned axis = job.order.empty() ? 0 : job.order.back();
    // One counter gives the random bits of eight elements.
    request.uses.push_back({job.block, axis, packSizeOf(bits),
                            QuantizeOp(job.op).getSeed() ? 8 : 2});
  }
  return request;
}

//===----------------------------------------------------------------------===//
// Jobs that share their kernels
//===----------------------------------------------------------------------===//

/// Each quantize that shares a kernel lengthens it and takes registers.
static constexpr size_t kMaxSharing = 4;

static bool canShareKernel(Jobs sharers, Job next, const Buffer &source) {
  QuantizeOp first = sharers.front().op;
  auto isReady = [&](Value operand) {
    Operation *definition = operand.getDefiningOp();
    return !definition || definition->isBeforeInBlock(first);
  };
  sharers.push_back(next);
  return sharers.size() <= kMaxSharing && first.getRule() &&
         next.op.getRule() &&
         llvm::all_of(next.op->getOperands().drop_front(), isReady) &&
         requestFor(sharers, source, /*wholeBlocks=*/true).fits();
}

Jobs findSharers(QuantizeOp op, FunctionLowering &lowering) {
  Value source = Job(op).source;
  Jobs readers;
  for (QuantizeOp other : op->getBlock()->getOps<QuantizeOp>())
    if (Job job(other); job.source == source &&
                        !other->hasAttr(plan::kFusedAttrName) &&
                        !other->hasAttr(plan::kGroupAttrName))
      readers.push_back(job);
  for (;;) {
    Jobs sharers, rest;
    for (const Job &job : readers)
      (sharers.empty() || canShareKernel(sharers, job, lowering.buffer(source))
           ? sharers
           : rest)
          .push_back(job);
    if (llvm::any_of(sharers, [&](const Job &job) { return job.op == op; }))
      return sharers;
    readers = std::move(rest);
  }
}

} // namespace lowp::quantize
