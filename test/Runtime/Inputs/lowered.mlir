// A module as the pipeline leaves it, small enough to read, that uses every
// host op: y[m, n] = x[m, n] * w[n] + 0.5, with w kept reversed when prepared.

module attributes {lowp.target = "sm_80"} {
  lowp_host.entry "scale"
      arguments [#lowp_host.part<tensor<?x?xf32>, tensor of 0, plain>,
                 #lowp_host.part<tensor<?xf32>, tensor of 1, prepared>]
      results [#lowp_host.part<tensor<?x?xf32>, tensor of 0, plain>]
  run {
    %zero = arith.constant 0 : i64
    %one = arith.constant 1 : i64
    %four = arith.constant 4 : i64
    %sixteen = arith.constant 16 : i64
    %threads = arith.constant 32 : i64
    %x, %size:2, %xs:2 = lowp_host.argument 0 rank 2
    %w, %n, %ws = lowp_host.argument 1 rank 1
    %same = arith.cmpi eq, %size#1, %n : i64
    lowp_host.require %same, "x has {0} columns, but w has {1}" (%size#1, %n)
    %y, %ys:2 = lowp_host.result 0 sizes [%size#0, %n]
    %row = arith.muli %n, %four : i64
    %packed = lowp_host.prepared %row, "reversed"
    %count = arith.muli %size#0, %n : i64
    %blocks = arith.ceildivsi %count, %threads : i64

    %address = lowp_host.address %x
    %rest = arith.remui %address, %sixteen : i64
    %aligned = arith.cmpi eq, %rest, %zero : i64
    %dense:3 = scf.if %aligned -> (!llvm.ptr<1>, i64, i64) {
      scf.yield %x, %xs#0, %xs#1 : !llvm.ptr<1>, i64, i64
    } else {
      lowp_host.note "x is {0} bytes off, so it is copied" (%rest)
      %bytes = arith.muli %count, %four : i64
      %copy = lowp_host.workspace %bytes
      lowp_host.launch @kernels::@copy blocks %blocks
          (%copy, %n, %one, %x, %xs#0, %xs#1, %n, %count
           : !llvm.ptr<1>, i64, i64, !llvm.ptr<1>, i64, i64, i64, i64)
      scf.yield %copy, %n, %one : !llvm.ptr<1>, i64, i64
    }
    %bias = lowp_host.constant dense<0.5> : tensor<4xf32>
    %columns = arith.trunci %n : i64 to i32
    lowp_host.launch @kernels::@scale blocks %blocks
        (%y, %ys#0, %ys#1, %dense#0, %dense#1, %dense#2, %columns, %count, %packed, %bias
         : !llvm.ptr<1>, i64, i64, !llvm.ptr<1>, i64, i64, i32, i64, !llvm.ptr<1>, !llvm.ptr<1>)
  } prepare {
    %back = arith.constant -1 : i64
    %four = arith.constant 4 : i64
    %threads = arith.constant 32 : i64
    %w, %n, %ws = lowp_host.argument 1 rank 1
    %row = arith.muli %n, %four : i64
    %packed = lowp_host.prepared %row, "reversed"
    %top = arith.addi %n, %back : i64
    %last = llvm.getelementptr %packed[%top] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, f32
    %blocks = arith.ceildivsi %n, %threads : i64
    lowp_host.launch @kernels::@copy blocks %blocks
        (%last, %n, %back, %w, %n, %ws, %n, %n
         : !llvm.ptr<1>, i64, i64, !llvm.ptr<1>, i64, i64, i64, i64)
  } unprepare {
    %back = arith.constant -1 : i64
    %four = arith.constant 4 : i64
    %threads = arith.constant 32 : i64
    %w, %n, %ws = lowp_host.argument 1 rank 1
    %row = arith.muli %n, %four : i64
    %packed = lowp_host.prepared %row, "reversed"
    %top = arith.addi %n, %back : i64
    %last = llvm.getelementptr %packed[%top] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, f32
    %blocks = arith.ceildivsi %n, %threads : i64
    lowp_host.launch @kernels::@copy blocks %blocks
        (%w, %n, %ws, %last, %n, %back, %n, %n
         : !llvm.ptr<1>, i64, i64, !llvm.ptr<1>, i64, i64, i64, i64)
  }

  // Reports what the runtime passes for a sub-byte part, and fills its result.
  lowp_host.entry "probe \22$(a)\22 {0}"
      arguments [#lowp_host.part<tensor<?x?xui4>, codes of 0, plain>,
                 #lowp_host.part<tensor<?x3xui4>, zero of 0, plain>]
      results [#lowp_host.part<tensor<?xui8>, tensor of 0, plain>]
  run {
    %codes, %size:2, %stride:2 = lowp_host.argument 0 rank 2
    %sms = lowp_host.sm_count
    lowp_host.note "strides {0} {1}" (%stride#0, %stride#1)
    %y, %ys = lowp_host.result 0 sizes [%sms]
    lowp_host.memset %y, %sms, 7
  } prepare {
  } unprepare {
  }

  module @kernels {
    llvm.func @copy(%to: !llvm.ptr<1>, %to0: i64, %to1: i64,
                    %from: !llvm.ptr<1>, %from0: i64, %from1: i64, %n: i64, %count: i64)
        attributes {nvvm.kernel, nvvm.reqntid = array<i32: 32>,
                    lowp_tile.threads = 32, lowp_tile.shared_bytes = 0} {
      %i = llvm.call @thread() : () -> i64
      %inside = llvm.icmp "slt" %i, %count : i64
      llvm.cond_br %inside, ^work, ^done
    ^work:
      %source = llvm.call @at(%from, %from0, %from1, %n, %i) : (!llvm.ptr<1>, i64, i64, i64, i64) -> !llvm.ptr<1>
      %target = llvm.call @at(%to, %to0, %to1, %n, %i) : (!llvm.ptr<1>, i64, i64, i64, i64) -> !llvm.ptr<1>
      %value = llvm.load %source : !llvm.ptr<1> -> f32
      llvm.store %value, %target : f32, !llvm.ptr<1>
      llvm.br ^done
    ^done:
      llvm.return
    }

    // It asks for more shared memory than a kernel has without opting in.
    llvm.func @scale(%y: !llvm.ptr<1>, %y0: i64, %y1: i64, %x: !llvm.ptr<1>, %x0: i64, %x1: i64,
                     %columns: i32, %count: i64, %packed: !llvm.ptr<1>, %bias: !llvm.ptr<1>)
        attributes {nvvm.kernel, nvvm.reqntid = array<i32: 32>, lowp.schedule = {warps = 1},
                    lowp_tile.threads = 32, lowp_tile.shared_bytes = 120000} {
      %i = llvm.call @thread() : () -> i64
      %inside = llvm.icmp "slt" %i, %count : i64
      llvm.cond_br %inside, ^work, ^done
    ^work:
      %zero = llvm.mlir.constant(0 : i64) : i64
      %back = llvm.mlir.constant(-1 : i64) : i64
      %n = llvm.zext %columns : i32 to i64
      %top = llvm.add %n, %back : i64
      %last = llvm.getelementptr %packed[%top] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, f32
      %xp = llvm.call @at(%x, %x0, %x1, %n, %i) : (!llvm.ptr<1>, i64, i64, i64, i64) -> !llvm.ptr<1>
      %wp = llvm.call @at(%last, %zero, %back, %n, %i) : (!llvm.ptr<1>, i64, i64, i64, i64) -> !llvm.ptr<1>
      %yp = llvm.call @at(%y, %y0, %y1, %n, %i) : (!llvm.ptr<1>, i64, i64, i64, i64) -> !llvm.ptr<1>
      %bp = llvm.getelementptr %bias[3] : (!llvm.ptr<1>) -> !llvm.ptr<1>, f32
      %a = llvm.load %xp : !llvm.ptr<1> -> f32
      %b = llvm.load %wp : !llvm.ptr<1> -> f32
      %c = llvm.load %bp : !llvm.ptr<1> -> f32
      %product = llvm.fmul %a, %b : f32
      %sum = llvm.fadd %product, %c : f32
      llvm.store %sum, %yp : f32, !llvm.ptr<1>
      llvm.br ^done
    ^done:
      llvm.return
    }

    llvm.func internal @thread() -> i64 attributes {always_inline} {
      %threads = llvm.mlir.constant(32 : i32) : i32
      %block = nvvm.read.ptx.sreg.ctaid.x : i32
      %thread = nvvm.read.ptx.sreg.tid.x : i32
      %first = llvm.mul %block, %threads : i32
      %index = llvm.add %first, %thread : i32
      %wide = llvm.zext %index : i32 to i64
      llvm.return %wide : i64
    }

    // Element i of a strided matrix of n columns.
    llvm.func internal @at(%base: !llvm.ptr<1>, %stride0: i64, %stride1: i64, %n: i64, %i: i64)
        -> !llvm.ptr<1> attributes {always_inline} {
      %row = llvm.udiv %i, %n : i64
      %column = llvm.urem %i, %n : i64
      %down = llvm.mul %row, %stride0 : i64
      %across = llvm.mul %column, %stride1 : i64
      %offset = llvm.add %down, %across : i64
      %element = llvm.getelementptr %base[%offset] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, f32
      llvm.return %element : !llvm.ptr<1>
    }
  }
}
