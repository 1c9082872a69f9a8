//===- TokenTile.h - Tokens of one head, rotated as they load ---*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_ATTENTION_TOKENTILE_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_ATTENTION_TOKENTILE_H

#include "Operand.h"

namespace lowp::attention {

/// One of q, k and v of a `lowp.prepare_attention`, as host values.
struct Tokens {
  char tokenLabel() const { return input.term.labels[input.tokenAxis()]; }
  char headLabel() const { return tokenLabel() == 's' ? 'h' : 'g'; }
  char channelLabel() const { return input.term.labels.back(); }
  int64_t channels() const {
    return getTensorShape(input.term.value.getType()).back();
  }

  Operand input, positions, cos, sin;
  bool interleaved = false, hadamard = false;
  /// Of the blocks that work on it.
  int64_t warps = 4;
};

/// Inside a kernel: some tokens by all their channels, padded with zeros.
class TokenTile {
public:
  static constexpr int64_t kRows = 32, kVector = 8;

  /// As many lanes as there are warps share a token, so few steps of a rotation
  /// leave a thread.
  static tile::Layout layoutFor(const Tokens &tokens);

  /// `head` has the sequence and the head. Row i is token `first + i * step`.
  TokenTile(const Tokens &tokens, Point head, Expr first, int64_t step,
            Expr count);

  /// Where the elements of `layout` lie, with one channel if it has only one.
  Point locate(const tile::Layout &layout) const;
  /// Whether they are in the tensor.
  Expr contains(const tile::Layout &layout) const;
  /// In f32, after all steps but smoothing.
  Expr load() const;

  const tile::Layout layout;
  /// For each row: whether it is a token that is not absent.
  Expr isPresent;

private:
  Expr loadChannels(const Operand &operand, Point point, Expr channels,
                    Expr mask, int64_t vector) const;
  Expr turnPairs(Expr x) const;
  Expr mixChannels(Expr x) const;

  const Tokens &tokens;
  Builder &b;
  Point head;
  Expr first, count, positions;
  int64_t step;
};

} // namespace lowp::attention

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_ATTENTION_TOKENTILE_H
