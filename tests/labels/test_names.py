import pytest

from tracegen.labels import names, operators
from tracegen.labels.call import Call
from tracegen.labels.names import class_of_name
from tracegen.labels.operators import label_calls
from tracegen.labels.taxonomy import L1, L2

ATTENTION = "attention_scaled_dot_product"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ampere_sgemm_128x64_nn", "matmul"),
        ("nvjet_tst_128x256_64x4_2x1_v_bz_bias_TNT", "matmul"),
        ("void cutlass::Kernel2<cutlass_80_tensorop_bf16_s16816gemm_relu_bf16_64x64_tn_align8>(Params)", "matmul"),
        ("sm80_xmma_fprop_implicit_gemm_indexed_tf32f32", "conv"),
        ("cudnn_volta_scudnn_128x64_relu_small_nn_v1", "conv"),
        ("void cudnn::bn_fw_tr_1C11_kernel_NCHW<float>(float)", "normalization_batchnorm"),
        ("void cutlass::device_kernel<flash::FlashAttnFwdSm90<cutlass::gemm::Shape>>(Params)", ATTENTION),
        ("void flashinfer::BatchDecodeWithPagedKVCacheKernel<1, half>(Params)", ATTENTION),
        ("void flashinfer::norm::FusedAddRMSNormKernel<8, half>(half*)", "normalization_rmsnorm"),
        ("void flashinfer::activation::act_and_mul_kernel<half, &silu>(half*)", "activation"),
        ("void tensorrt_llm::kernels::mmha::masked_multihead_attention_kernel<half>(Params)", ATTENTION),
        ("void tensorrt_llm::kernels::quantize_with_block_size<0>(int)", "elementwise_cast"),
        ("void at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<float>>(int)", "memory_movement"),
        ("void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float, MeanOps<float>>>(Op)", "reduction"),
        ("triton_poi_fused_add_mul_0", "elementwise"),
        ("triton_poi_fused_addmm_gelu_3", "activation"),
        ("triton_per_fused_add_native_layer_norm_1", "normalization"),
        ("triton_tem_fused_mm_relu_0", "matmul"),
        ("_attn_fwd", ATTENTION),
        ("post_attention_layernorm", "normalization"),
        ("matmul_kernel", "matmul"),
        ("ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)", "communication"),
        ("_ZN2my13softmax_naiveEPfi", "softmax"),
        ("void convert_layout<Conv>(float*)", "elementwise_cast"),
        ("void my_kernel<Pool, Loss>(float* norm)", None),
        ("gemma_rms_norm_kernel", "normalization_rmsnorm"),
        ("void axpy_kernel_val<float, float>(cublasAxpyParamsVal<float, float, float>)", "elementwise"),
        ("void doActivationKernel<half>(half*, TmaWarpSpecializedGroupedGemmInput)", "activation"),
        ("triton_poi_fused_clone_transpose_view_3", "memory_movement"),
        ("small_reduce_kernel", "reduction"),
        # The function's own name comes first.
        ("void gemm_utils::softmax_kernel<cutlass::gemm::Shape>(flash::Params)", "softmax"),
        ("void fbgemm_gpu::kernel<float>(fbgemm_gpu::Divisor)", None),
        ("void mine<RMSNorm>(DropoutParams, ncclComm*)", None),
        ("_ZN4gemm11relu_kernelI4GemmEEvPf", "activation"),
        ("void deep_ep::intranode::dispatch<8>(int)", "communication"),
        ("void softmax_kernel<float>(float*) [clone .kd]", "softmax"),
        # A namespace decides where the own name says nothing.
        ("void at::native::mbtopk::radixFindKthValues<float, unsigned int, 1>(int)", "reduction"),
        ("void layer_norm::ln_parallel_residual_fwd_kernel<Kernel_traits<float>>(FwdParams)", "normalization"),
        ("void rms_norm::fwd_kernel<128>(float*)", "normalization_rmsnorm"),
        ("void softmax::run<128>(float*)", "softmax"),
        ("void flashinfer::sampling::TopPRenormProbKernel<1024u>(float*)", "other_misc"),
        ("void deep_gemm::sm90_fp8_mqa_logits<64u>(float*)", "matmul"),
        ("cudnn::maxwell::gemm::prepare(int)", "conv"),
        # Library kernels with a misleading word, or with none
        ("void cudnn::fusion::compute_dot_do_o_specialized<true, 128>(void const*)", ATTENTION),
        ("void tensorrt_llm::kernels::applyBiasRopeUpdateKVCacheV2<__half, 256>(int)", "elementwise"),
        ("void cuComputeGradInput<float, float, float>(float const*)", "normalization"),
        ("void Compute1dBackwardFusedParamsCUDAKernel<float>(long)", "normalization"),
        # A fused kernel takes the class of its heaviest operation.
        ("triton_red_fused__to_copy_add_mean_mul_pow_rsqrt_0", "normalization"),
        ("triton_per_fused_pow_mean_add_rsqrt_mul_1", "normalization"),
        ("triton_poi_fused_mean_pow_rsqrt_2", "normalization"),
        ("fused_mean_pow_rsqrt_kernel", "normalization"),
        ("triton_red_fused_mean_pow_sqrt_0", "reduction"),
        ("rmsnorm_matmul_kernel", "matmul"),
        ("fusedLinearCrossEntropy", "matmul"),
        ("conv2d_batch_norm_max_pool_kernel", "conv"),
        ("softmax_dropout_kernel", "softmax"),
        ("bias_gelu_dropout_kernel", "activation"),
        ("grouped_gemm_wgrad_kernel", "matmul_bmm"),
        # Words inside other words
        ("upsample_linear1d_out_frame", "other_misc"),
        ("rotary_embedding_forward", "elementwise"),
        ("prefill_kernel", None),
        ("nonlinear_step", None),
        ("diffTime", None),
        ("", None),
    ],
)
def test_names(name, expected):
    assert class_of_name(name) == expected


@pytest.mark.parametrize(
    ("operators", "expected"),
    [
        ("_C::fused_add_rms_norm", "normalization_rmsnorm"),
        ("_C::cutlass_scaled_mm", "matmul_gemm"),
        ("vllm::unified_attention_with_output", ATTENTION),
        ("vllm::unified_attention_with_output _C_cache_ops::reshape_and_cache_flash", "memory_movement_scatter"),
        ("flash_attn::layer_norm_fwd_impl", "normalization"),
        ("flash_attn::_flash_attn_varlen_backward", ATTENTION),
        ("flash_attn_3::fwd", ATTENTION),
        ("_vllm_fa2_C::varlen_fwd", ATTENTION),
        ("xformers::efficient_attention_forward_cutlass", ATTENTION),
        ("xformers::tiled_matmul_fwd", "matmul"),
        ("xformers::unknown_fwd", None),
        ("sglang::store_cache", "memory_movement_scatter"),
        ("vllm::moe_forward", None),
        ("vllm::all_reduce aten::copy_", None),
        ("fbgemm::split_embedding_codegen_lookup_rowwise_adagrad_function", "memory_movement_embedding"),
        ("Optimizer.step#FusedAdam.step", "elementwise"),
        ("Optimizer.step#Muon.step aten::mm", "matmul_gemm"),
    ],
)
def test_operators_of_other_namespaces(operators, expected):
    assert label_calls([Call(name) for name in operators.split()])[0].name == expected


def test_every_rule_names_a_class():
    tables = (names.FUSED, names.LIBRARIES, names.WORDS, names.NAMESPACES)
    named = {name for rules in (*tables, *names.WRAPPERS.values()) for name, _ in rules}
    named |= {*operators.FALLBACKS.values(), *(name for rules in operators.PATTERNS.values() for name in rules)}
    assert named <= {*L1, *L2, "communication"}
