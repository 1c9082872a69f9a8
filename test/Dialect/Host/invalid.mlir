// RUN: lowp-opt %s --split-input-file --verify-diagnostics

#x = #lowp_host.part<tensor<4xf32>, tensor of 0, plain>
lowp_host.entry "no_such_part" arguments [#x] results [] run {
  // expected-error @+1 {{names part 1, but the entry has 1}}
  %x:3 = lowp_host.argument 1 rank 1
} prepare {} unprepare {}

// -----

#x = #lowp_host.part<tensor<4xf32>, tensor of 0, plain>
lowp_host.entry "wrong_rank" arguments [] results [#x] run {
  // expected-error @+1 {{has rank 0, but part 0 has rank 1}}
  %y = lowp_host.result 0 sizes []
} prepare {} unprepare {}

// -----

#x = #lowp_host.part<tensor<4xf32>, tensor of 0, plain>
lowp_host.entry "prepare_reads_activation" arguments [#x] results [] run {} prepare {
  // expected-error @+1 {{names a plain part, which only the run region has}}
  %x:3 = lowp_host.argument 0 rank 1
} unprepare {}

// -----

// expected-error @+1 {{has a result that is not plain}}
lowp_host.entry "weight_result" arguments []
    results [#lowp_host.part<tensor<4xf32>, tensor of 0, weight>] run {} prepare {} unprepare {}

// -----

lowp_host.entry "prepare_takes_workspace" arguments [] results [] run {} prepare {
  %bytes = arith.constant 4 : i64
  // expected-error @+1 {{must be inside the run region of an entry}}
  %scratch = lowp_host.workspace %bytes
} unprepare {}

// -----

lowp_host.entry "sub_byte_constant" arguments [] results [] run {
  // expected-error @+1 {{needs dense elements that are whole bytes}}
  %codes = lowp_host.constant dense<1> : tensor<4xi4>
} prepare {} unprepare {}

// -----

lowp_host.entry "missing_slot" arguments [] results [] run {
  %sms = lowp_host.sm_count
  // expected-error @+1 {{has no slot for value 1}}
  lowp_host.note "only {0}" (%sms, %sms)
} prepare {} unprepare {}

// -----

lowp_host.entry "missing_kernel" arguments [] results [] run {
  %sms = lowp_host.sm_count
  // expected-error @+1 {{names no kernel: @kernels::@gone}}
  lowp_host.launch @kernels::@gone blocks %sms
} prepare {} unprepare {}

// -----

lowp_host.entry "wrong_parameters" arguments [] results [] run {
  %sms = lowp_host.sm_count
  // expected-error @+1 {{passes ('i64') to a kernel that takes ('i32')}}
  lowp_host.launch @kernels::@narrow blocks %sms (%sms : i64)
} prepare {} unprepare {}
module @kernels {
  llvm.func @narrow(%n: i32) attributes {nvvm.kernel} {
    llvm.return
  }
}
