// CUTLASS's FP8 matmul for sm_90a with 1 x 128 and 128 x 128 scales, and a bf16
// result. Both operands have K as their unit-stride axis.

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

namespace gemm = cutlass::gemm;
using cutlass::arch::OpClassTensorOp, cutlass::arch::Sm90;
using cutlass::layout::ColumnMajor, cutlass::layout::RowMajor;

using Tile = cute::Shape<cute::_128, cute::_128, cute::_128>;
using Cluster = cute::Shape<cute::_1, cute::_2, cute::_1>;
using Scales = cutlass::detail::Sm90BlockwiseScaleConfig<1, 128, 128>;
using Code = cutlass::float_e4m3_t;

using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    Sm90, OpClassTensorOp, Tile, Cluster,
    cutlass::epilogue::collective::EpilogueTileAuto, float, float, void,
    RowMajor, 8, cutlass::bfloat16_t, RowMajor, 8,
    cutlass::epilogue::TmaWarpSpecializedCooperative>::CollectiveOp;

using Mainloop = gemm::collective::CollectiveBuilder<
    Sm90, OpClassTensorOp, Code,
    cute::tuple<RowMajor, decltype(Scales::deduce_layoutSFA())>, 16, Code,
    cute::tuple<ColumnMajor, decltype(Scales::deduce_layoutSFB())>, 16, float,
    Tile, Cluster,
    gemm::collective::StageCountAutoCarveout<sizeof(Epilogue::SharedStorage)>,
    gemm::KernelTmaWarpSpecializedCooperativeFP8Blockwise>::CollectiveOp;

using Matmul = gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>,
                                           Mainloop, Epilogue>;

extern "C" __global__ __launch_bounds__(Matmul::MaxThreadsPerBlock, 1) void
cutlass_matmul(const __grid_constant__ Matmul::Params params) {
  extern __shared__ char pool[];
  Matmul()(params, pool);
}
