//===- Masks.cpp - Which keys a query sees --------------------------------===//

#include "Masks.h"

using namespace mlir;

namespace lowp::raising {

/// The most ops of a mask or a position that are followed.
static constexpr int kMaxMaskOps = 32;

/// The `c` of `select(c, a, b) == b` and its like, with the value that it has
/// where that test holds.
static std::optional<Condition> readTestOfSelect(Space &space, Node *test) {
  bool isEqual = false;
  if (auto reals = dyn_cast_if_present<arith::CmpFOp>(test->op))
    isEqual = reals.getPredicate() == arith::CmpFPredicate::OEQ;
  else if (auto integers = dyn_cast_if_present<arith::CmpIOp>(test->op))
    isEqual = integers.getPredicate() == arith::CmpIPredicate::eq;
  Node *select =
      isEqual ? space.open(space.unwiden(test->operands[0])) : nullptr;
  if (!select || !select->applies<arith::SelectOp>())
    return std::nullopt;
  std::optional<double> number = space.numberOf(test->operands[1]);
  std::optional<double> yes = space.numberOf(select->operands[1]),
                        no = space.numberOf(select->operands[2]);
  if (!number || !yes || !no || std::abs(*number) > 1 ||
      (yes == number) == (no == number))
    return std::nullopt;
  return Condition{select->operands[0], yes == number};
}

void addCondition(Space &space, SmallVectorImpl<Condition> &all,
                  Condition condition) {
  SmallVector<Condition> pending = {condition};
  for (int step = 0; !pending.empty(); ++step) {
    auto [node, value] = pending.pop_back_val();
    auto bitOf = [&](Node *other) -> std::optional<bool> {
      std::optional<double> number = space.numberOf(other);
      return number ? std::optional(*number != 0) : std::nullopt;
    };
    if (bitOf(node) == value)
      continue;
    Node *op = step < kMaxMaskOps ? space.open(node) : nullptr;
    if (op &&
        (value ? op->applies<arith::AndIOp>() : op->applies<arith::OrIOp>()))
      pending.append({{op->operands[0], value}, {op->operands[1], value}});
    else if (op && op->applies<arith::XOrIOp>() && bitOf(op->operands[1]))
      pending.push_back({op->operands[0], bitOf(op->operands[1]) != value});
    else if (op && op->applies<arith::SelectOp>() &&
             bitOf(op->operands[2]) == !value)
      pending.append({{op->operands[0], true}, {op->operands[1], value}});
    else if (op && op->applies<arith::SelectOp>() &&
             bitOf(op->operands[1]) == !value)
      pending.append({{op->operands[0], false}, {op->operands[2], value}});
    else if (std::optional<Condition> inner =
                 op ? readTestOfSelect(space, op) : std::nullopt)
      pending.push_back({inner->node, inner->value == value});
    else
      all.push_back({node, value});
  }
}

namespace {
/// A sum of positions with their signs, and of sizes.
struct Linear {
  SmallVector<std::pair<Digits, int>> positions;
  Polynomial rest;
};

/// A key is seen if `key - query` is at most `limit`, or at least that.
struct Diagonal {
  Digits queries;
  Polynomial limit;
  bool isUpper;
};
} // namespace

/// Positions are below 2^31, so none of these ops wraps.
static bool addLinear(Space &space, Linear &sum, Node *node, int sign,
                      int &budget) {
  node = space.open(node);
  if (--budget < 0 ||
      (!node->type.isIndex() && node->type.getIntOrFloatBitWidth() < 32))
    return false;
  if (node->kind == Node::Kind::Position) {
    sum.positions.emplace_back(node->index.front(), sign);
  } else if (node->kind == Node::Kind::Constant) {
    sum.rest = sum.rest + space.sizes.of(node->constant) * sign;
  } else if (node->kind == Node::Kind::Scalar) {
    sum.rest = sum.rest + space.sizes.of(node->value) * sign;
  } else if (node->applies<arith::AddIOp, arith::SubIOp>()) {
    return addLinear(space, sum, node->operands[0], sign, budget) &&
           addLinear(space, sum, node->operands[1],
                     node->applies<arith::AddIOp>() ? sign : -sign, budget);
  } else {
    bool keepsValue = node->applies<arith::IndexCastOp, arith::ExtSIOp>() ||
                      (node->applies<arith::MulIOp>() &&
                       space.numberOf(node->operands[1]) == 1);
    return keepsValue && addLinear(space, sum, node->operands[0], sign, budget);
  }
  return sum.rest.isSmall();
}

static std::optional<Diagonal> readDiagonal(Space &space, Condition condition,
                                            ArrayRef<Digit> keys) {
  Node *test = space.open(condition.node);
  if (!test->applies<arith::CmpIOp>())
    return std::nullopt;
  using enum arith::CmpIPredicate;
  arith::CmpIPredicate predicate = cast<arith::CmpIOp>(test->op).getPredicate();
  if (!condition.value)
    predicate = arith::invertPredicate(predicate);
  if (!llvm::is_contained({slt, sle, sgt, sge}, predicate))
    return std::nullopt;
  // As `sum <= 0`.
  int sign = predicate == slt || predicate == sle ? 1 : -1,
      budget = kMaxMaskOps;
  Linear sum{{}, predicate == slt || predicate == sgt ? 1 : 0};
  if (!addLinear(space, sum, test->operands[0], sign, budget) ||
      !addLinear(space, sum, test->operands[1], -sign, budget) ||
      sum.positions.size() != 2)
    return std::nullopt;
  for (unsigned side : {0, 1}) {
    auto [key, keySign] = sum.positions[side];
    auto [query, querySign] = sum.positions[1 - side];
    if (space.split(key) == space.split(keys) && keySign == -querySign &&
        !space.containsAny(keys, query))
      return Diagonal{space.split(query), sum.rest * -keySign, keySign > 0};
  }
  return std::nullopt;
}

std::optional<Band> takeBand(Space &space, SmallVectorImpl<Condition> &all,
                             ArrayRef<Digit> keys) {
  std::optional<Band> band;
  Polynomial base;
  llvm::erase_if(all, [&](Condition condition) {
    std::optional<Diagonal> edge = readDiagonal(space, condition, keys);
    if (band || !edge || !edge->isUpper)
      return false;
    Polynomial extra = space.sizeOf(keys) - space.sizeOf(edge->queries);
    if (edge->limit != extra && edge->limit != 0)
      return false;
    base = edge->limit;
    band = {.mask = base == extra ? Mask::Causal : Mask::CausalTopLeft,
            .queries = edge->queries,
            .leavesEachRowAKey = space.sizes.isNonNegative(base)};
    return true;
  });
  if (!band)
    return std::nullopt;
  llvm::erase_if(all, [&](Condition condition) {
    std::optional<Diagonal> edge = readDiagonal(space, condition, keys);
    if (band->left >= 0 || !edge || edge->isUpper ||
        edge->queries != band->queries)
      return false;
    band->left =
        std::max<int64_t>((base - edge->limit).constant().value_or(-1), -1);
    band->leavesEachRowAKey &= band->left < 0 || band->mask == Mask::Causal;
    return band->left >= 0;
  });
  return band;
}

} // namespace lowp::raising
