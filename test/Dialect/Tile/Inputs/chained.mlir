// The skeleton of attention, with arithmetic that is exact on small integers.
// For each block of 32 keys:
//
//     s = q * k^T        p = s - max(s along the keys)        o += p * v^T
//
// The first product's sums feed the second from the registers they are in.

#a = #lowp_tile.layout<registers = [[0, 1], [8, 0], [0, 8], [0, 16]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = [[16, 0], [32, 0]], repeats = [1, 1]>
#b = #lowp_tile.layout<registers = [[0, 1], [0, 8], [0, 16], [8, 0], [16, 0]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = [[0, 0], [0, 0]], repeats = [1, 1]>
#rows = #lowp_tile.layout<registers = [[8, 0]], lanes = [[0, 0], [0, 0], [1, 0], [2, 0], [4, 0]], warps = [[16, 0], [32, 0]], repeats = [1, 1]>
#copy = #lowp_tile.layout<registers = [[0, 1], [0, 2], [0, 4]], lanes = [[0, 8], [0, 16], [1, 0], [2, 0], [4, 0]], warps = [[8, 0], [16, 0]], repeats = [1, 1]>
#swizzled = #lowp_tile.memory<offsets = [[0, 1], [0, 2], [0, 4], [0, 8], [0, 16], [1, 0], [2, 8], [4, 16], [8, 0], [16, 0]], strides = [0, 0]>

!half = tensor<64x32xf16, #a>
!sums = tensor<64x32xf32, #a>
!places = tensor<64x32xi32, #a>
!operand = tensor<32x32xf16, #b>
!offsets = tensor<32x32xi32, #copy>
!buffer = !lowp_tile.shared<32x32xf16, #swizzled>

module attributes {lowp.target = "sm_80"} {
  lowp_host.entry "main"
      arguments [#lowp_host.part<tensor<64x32xf16>, tensor of 0, plain>,
                 #lowp_host.part<tensor<?x32x32xf16>, tensor of 1, plain>,
                 #lowp_host.part<tensor<?x32x32xf16>, tensor of 2, plain>]
      results [#lowp_host.part<tensor<64x32xf32>, tensor of 0, plain>]
  run {
    %one = arith.constant 1 : i64
    %q, %size:2, %qs:2 = lowp_host.argument 0 rank 2
    %k, %keys:3, %ks:3 = lowp_host.argument 1 rank 3
    %v, %values:3, %vs:3 = lowp_host.argument 2 rank 3
    %o, %os:2 = lowp_host.result 0 sizes [%size#0, %size#1]
    lowp_host.launch @kernels::@chained blocks %one
        (%q, %k, %v, %o, %keys#0 : !llvm.ptr<1>, !llvm.ptr<1>, !llvm.ptr<1>, !llvm.ptr<1>, i64)
  } prepare {} unprepare {}

  module @kernels {
    func.func @chained(%q: !llvm.ptr<1>, %k: !llvm.ptr<1>, %v: !llvm.ptr<1>, %o: !llvm.ptr<1>, %blocks: i64)
        attributes {lowp_tile.threads = 128} {
      %zero = arith.constant 0 : i64
      %one = arith.constant 1 : i64
      %block_bytes = arith.constant 2048 : i64
      %zeros = arith.constant dense<0.0> : !sums

      %row = lowp_tile.iota 0 : !places
      %column = lowp_tile.iota 1 : !places
      %width = arith.constant dense<32> : !places
      %start = arith.muli %row, %width : !places
      %places = arith.addi %start, %column : !places
      %queries = lowp_tile.load %q[%places] {vector = 2 : i32} : !places -> !half

      %copy_row = lowp_tile.iota 0 : !offsets
      %copy_column = lowp_tile.iota 1 : !offsets
      %copy_width = arith.constant dense<32> : !offsets
      %copy_start = arith.muli %copy_row, %copy_width : !offsets
      %offsets = arith.addi %copy_start, %copy_column : !offsets

      %result = scf.for %i = %zero to %blocks step %one iter_args(%total = %zeros) -> !sums : i64 {
        %bytes = arith.muli %i, %block_bytes : i64
        %ki = llvm.getelementptr %k[%bytes] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
        %vi = llvm.getelementptr %v[%bytes] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
        %ks = lowp_tile.fetch %ki[%offsets] : !offsets -> !buffer
        %vs = lowp_tile.fetch %vi[%offsets] : !offsets -> !buffer
        %keys = lowp_tile.read %ks [0, 0] : !buffer -> !operand
        %s = lowp_tile.mma "mma.m16n8k16.f16" %queries, %keys, %zeros : !half, !operand, !sums
        %max = lowp_tile.reduce max %s along 1 : !sums -> tensor<64x1xf32, #rows>
        %maxes = lowp_tile.broadcast %max : tensor<64x1xf32, #rows> -> !sums
        %shifted = arith.subf %s, %maxes : !sums
        %p = arith.truncf %shifted : !sums to !half
        %values = lowp_tile.read %vs [0, 0] : !buffer -> !operand
        %next = lowp_tile.mma "mma.m16n8k16.f16" %p, %values, %total : !half, !operand, !sums
        scf.yield %next : !sums
      } {lowp_tile.stages = 3}
      lowp_tile.store %result, %o[%places] {vector = 2 : i32} : !sums, !places
      return
    }
  }
}
