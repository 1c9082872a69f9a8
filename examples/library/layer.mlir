!w = !lowp.qtensor<64x128xui4, block = [1, 128], scale = f32>
func.func @forward(%x: tensor<?x128xf16>, %w: !w {lowp.weight}) -> tensor<?x64xf32> {
  %y = lowp.einsum "mk,nk->mn" %x, %w : (tensor<?x128xf16>, !w) -> tensor<?x64xf32>
  return %y : tensor<?x64xf32>
}
