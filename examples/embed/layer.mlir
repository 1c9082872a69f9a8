// int8 weights with a scale for each 32 x 32 square, as a front end would write them.
!x = tensor<?x64xbf16>
!y = tensor<?x96xf32>
!wide = tensor<96x64xbf16>
func.func @layer(%x: !x, %codes: tensor<96x64xi8>, %scales: tensor<3x2xbf16>) -> !y
    attributes {llvm.emit_c_interface} {
  %empty = tensor.empty() : !wide
  %w = linalg.generic {
      indexing_maps = [affine_map<(n, k) -> (n, k)>,
                       affine_map<(n, k) -> (n floordiv 32, k floordiv 32)>,
                       affine_map<(n, k) -> (n, k)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%codes, %scales : tensor<96x64xi8>, tensor<3x2xbf16>) outs(%empty : !wide) {
  ^bb0(%code: i8, %scale: bf16, %unused: bf16):
    %real = arith.sitofp %code : i8 to bf16
    %scaled = arith.mulf %real, %scale : bf16
    linalg.yield %scaled : bf16
  } -> !wide

  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %x, %c0 : !x
  %sums = tensor.empty(%rows) : !y
  %start = linalg.fill ins(%zero : f32) outs(%sums : !y) -> !y
  %y = linalg.matmul
      indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
                       affine_map<(m, n, k) -> (m, n)>]
      ins(%x, %w : !x, !wide) outs(%start : !y) -> !y
  return %y : !y
}
