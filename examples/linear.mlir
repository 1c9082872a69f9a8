// A linear layer with int4 weights, for any number of rows. {lowp.weight} says
// that %w is the same on every call, so it is repacked only once.

!weights = !lowp.qtensor<4096x4096xui4, block = [1, 128], scale = f16, zero = ui4>

func.func @main(%x: tensor<?x4096xf16>, %w: !weights {lowp.weight}) -> tensor<?x4096xf16> {
  %y = lowp.einsum "mk,nk->mn" %x, %w : (tensor<?x4096xf16>, !weights) -> tensor<?x4096xf16>
  return %y : tensor<?x4096xf16>
}
