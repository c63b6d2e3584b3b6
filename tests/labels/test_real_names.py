"""Real kernel names, cut to the parts that matter, with their model-labelled classes."""

import runpy
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from builders import kineto_events, write_profile

from tracegen.api.predict import predict
from tracegen.labels.names import class_of_name
from tracegen.public.manifest import CORPORA, public_files
from tracegen.readers.profile import read_profile

STRIDED_ADD = "void at::native::elementwise_kernel<128, 2, gpu_kernel_impl_nocast<CUDAFunctor_add<float> > >(int)"
PLAIN_ADD = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float> >(int)"
SUM = "void at::native::reduce_kernel<512, 1, ReduceOp<float, func_wrapper_t<float, sum_functor<float> > > >(Op)"
NAMES = {
    "matmul": """
        Cijk_Alik_Bljk_BBS_BH_Bias_HA_S_SAV_UserArgs_MT64x32x256_MI16x16x1
        nvjet_tst_112x64_64x9_2x1_v_bz_splitK_TNN
        ampere_fp16_s16816gemm_fp16_64x64_ldg8_relu_f2f_tn
        sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64_execute_segment_k_off_kernel__5x_cublas
        void cutlass::Kernel2<cutlass_75_tensorop_bf16_s1688gemm_bf16_64x64_tn_align1>(Params)
        std::enable_if<!T7, void>::type internal::gemvx::kernel<int, int, __half, (bool)0>(T13)
        enable_if<!T7, void>::type kernel<int, int, 0, cublasGemvParamsEx<int, float>>(T13)
        void epilogue::impl::globalKernel<float, true>(int, float*, cublasLtEpilogue_t)
        void splitKreduce_kernel<float, true>(cublasSplitKParams<float>)
        void dot_kernel<float, 128, 0, cublasDotParams<cublasGemvTensor<float const> > >(Params)
        unnamed>::gemm_cp_async_kernel(const float *, float)
        triton_tem_fused_addmm_5
        _linear_bias_relu_kernel
        _linear_bias_kernel
        matvec_kernel""",
    "matmul_bmm": "bmm_MxE4m3_MxE2m1MxE4m3_Fp32_t128x16x256u2_s3",
    "conv": """
        conv_transpose3d_gemm_kernel
        conv_transpose3d_igemm_kernel
        conv_transpose1d_fwd_gemm_kernel
        fused_depthwise_pointwise_conv2d_kernel
        _5x_cudnn_ampere_scudnn_128x32_relu_small_nn_v1
        igemm_wrw_gtcx3_nhwc_bf16_bx0_ex1
        void ck::kernel_grouped_conv_fwd_xdl_cshuffle_v3<ck::GridwiseGemm>(Argument)
        void cutlass_cudnn::Kernel<cutlass_tensorop_s1688fprop_optimized_tf32_128x64_16x6_nhwc>(T1::Params)
        void cutlass_cudnn_train::Kernel<cutlass_cudnn_train::reduction::kernel::ReduceSplitK<Shape> >(Params)
        void cudnn::cnn::conv1D_NCHW_general<__half, float, (int)256>(T1 *)
        void cudnn::engines_precompiled::convertTensor_kernel<float, float>(float)
        cudnn::gemm::computeOffsetsKernel(cudnn::gemm::ComputeOffsetsParams)
        void foldedNhwcToNhwcKernel<float, true>(int)
        void wgrad_alg0_engine<float, 128>(int)
        triton_tem_fused_convolution_41""",
    "attention_scaled_dot_product": """
        void pytorch_flash::flash_fwd_kernel<Flash_fwd_kernel_traits<64, cutlass::bfloat16_t> >(Params)
        fmha_cutlassF_bf16_aligned_64x64_rf_sm80(AttentionKernel<bfloat16_t, Sm80>::Params)
        _ZN7ck_tile6kentryILi2ENS_38FmhaBatchPrefillWithPagedKVCacheKernelINS_
        void paged_attention_ll4mi_reduce_kernel<__hip_bfloat16, 128>(float const*)
        void PrefillWithKVCacheKernel<CollectiveMainloop<AdditionalParams> >(Params)
        void flash::prepare_varlen_num_blocks_kernel<4, true>(int)""",
    "normalization": """
        _layer_norm_fwd_1pass_kernel
        instance_norm_single_pass_kernel
        void ComputeBackwardFusedParamsCUDAKernel<float>(long)
        triton_per_fused__native_multi_head_attention_add_native_layer_norm_8
        triton_poi_fused_add_convolution_div_mean_mul_pow_sqrt_sub_26""",
    "normalization_rmsnorm": "_ZN5aiter24add_rmsnorm_quant_kernelIDF16bDF16bLi256EEEvPT0_",
    "normalization_batchnorm": "MIOpenBatchNormBwdSpatial",
    "softmax": "void (anonymous namespace)::softmax_warp_forward<float, 8, false>(float*)",
    "softmax_log_softmax": "void cunn_SoftMaxForward<4, float, LogSoftMaxForwardEpilogue>(float*)",
    "loss_cross_entropy": "void cunn_ClassNLLCriterion_updateOutput_kernel<float, float>(float*)",
    "loss_huber": "smooth_l1_loss_kernel",
    "pooling": "avg_pool_3d_kernel",
    "activation": """
        elu_fused_kernel_2d
        _silu_mul_fw_kernel
        _ZN7sgl_hip10activation18act_and_mul_kernelI14__hip_bfloat16EEvPS3_
        void vectorized_elementwise_kernel<4, clamp_min_scalar_kernel_impl(at::TensorIterator&)::{lambda()#1}>(int)""",
    "activation_swish": "void vectorized_elementwise_kernel<4, unnamed>::silu_kernel(B &)::[lambda()], array<2>>(int)",
    "reduction": """
        void selective_scan_fwd_kernel<Selective_Scan_fwd_kernel_traits<(int)128> >(SSMParamsBase)
        void cub::DeviceScanKernel<cub::AgentScanPolicy<128, 15, int> >(int)
        void moe::dev::routing::routingIndicesOffsetsKernel<routingRenormalize::KernelParams<128> >(Params)
        triton_red_fused_mean_pow_sub_25""",
    "reduction_sum": "void moe::dev::finalize::finalizeKernelVecLoad<KernelParams<cutlass::bfloat16_t, 4> >(Params)",
    "elementwise": """
        void bounds_check_indices_kernel<long, false>(long, fbgemm_gpu::FixedDivisor)
        void vectorized_elementwise_kernel<4, fbgemm_gpu::_hfp8_to_float_gpu(at::Tensor const&)::{lambda()#1}>(int)
        void multi_tensor_apply_kernel<TensorListMetadata<4>, AdamFunctor<float> >(int)
        void transform_bias_rescale_qkv_kernel<c10::BFloat16, float, true>(Accessor)
        void fused_rope_kernel<true, 128l>(FusedRopeParams)
        triton_poi_fused__scaled_dot_product_flash_attention_4""",
    "elementwise_cast": """
        void fbgemm_gpu::_compute_FP8_quantize_cuda_kernel<float>(float const*)
        void fbgemm_gpu::_FP8rowwise_to_float_cuda_kernel<float>(float*)
        void kDequantizeBlockwise<float, 512, 64, 8, 1>(float *)
        to_mxfp8_dim0_kernel""",
    "memory_movement": """
        void fbgemm_gpu::permute_2D_data_kernel<false, int, decltype(nullptr)>(int)
        void permute_pooled_embs_kernel<float>(float const*)
        void linearize_index_kernel<long>(Accessor)
        void multi_tensor_apply_kernel<UnaryOpFunctor<float, 2, 1, 1>, at::native::Copy<float, float> >(int)""",
    "memory_movement_embedding": """
        void split_embedding_backward_codegen_rowwise_adagrad_weighted_kernel_cta_per_row_1<float>(fbgemm_gpu::Divisor)
        void split_embedding_codegen_forward_unweighted_kernel<c10::Half, 2ul>(fbgemm_gpu::FixedDivisor)""",
    "memory_movement_scatter": """
        void store_kvcache<2048l, 4, false, long>(StoreKVCacheParams)
        void vllm::reshape_and_cache_flash_kernel<__nv_bfloat16>(long const*)""",
    "other_misc": """
        void cub::DeviceRadixSortHistogramKernel<cub::DeviceRadixSortPolicy<long, int, int>::Policy800>(int*)
        void fbgemm_gpu::_block_bucketize_sparse_features_cuda_kernel1<int, int>(int)""",
    "communication": """
        ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t(ncclWorkElem)
        _mxfp8_all_to_all_expert_major_kernel""",
    None: """
        _fwd_kernel
        kernel(int const*, int*)
        void gsplat::projection_ewa_3dgs_fused_fwd_kernel<float>(unsigned int)""",
}


@pytest.mark.parametrize("expected", NAMES)
def test_real_names(expected):
    names = [line.strip() for line in NAMES[expected].strip().splitlines()]
    assert {name: class_of_name(name) for name in names} == dict.fromkeys(names, expected)


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        (["conv2d_kernel", STRIDED_ADD, STRIDED_ADD], "conv conv elementwise"),
        (["wgrad_alg0_engine", SUM], "conv conv"),
        (["conv2d_kernel", PLAIN_ADD], "conv elementwise"),
        (["sgemm", STRIDED_ADD, SUM], "matmul elementwise reduction"),
    ],
)
def test_a_bias_belongs_to_its_convolution(tmp_path, names, classes):
    events = kineto_events([(name, 100 + 10 * i, 5, None) for i, name in enumerate(names)])
    assert [row[8] for row in predict(write_profile(tmp_path / "p", events)).launches.rows()] == classes.split()


def test_an_unnamed_triton_kernel_takes_the_name_of_its_event(tmp_path):
    rows = [("triton__0d1d2de", 100, 5, "triton_poi_fused_gelu_8"), ("triton_", 110, 5, "my_softmax_block")]
    first, second = predict(write_profile(tmp_path / "p", kineto_events(rows))).launches.rows()
    assert (first[8], first[13], second[13]) == ("activation", "name", "model")


def test_two_ranks_have_no_embedding_under_matmul_and_nearly_the_same_matmul_time(shared):
    results = [predict(shared / f"public/kineto/recommender_rank{rank}.json.gz") for rank in (0, 1)]
    for result in results:
        assert {row[8] for row in result.launches.rows() if "split_embedding" in row[4]} == {"memory_movement"}
    assert results[1].time_ns["matmul"] / results[0].time_ns["matmul"] == pytest.approx(0.98, abs=0.01)


@pytest.mark.slow
def test_names_agree_with_operators_on_the_public_profiles(shared):
    measure = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/label_sources.py"))
    groups = defaultdict(Counter)
    for file in filter(CORPORA["public"], public_files()):
        groups[file.group] += measure["time_by_outcome"](read_profile(shared / file.file))
    shares = measure["mean_shares"](list(groups.values()))
    assert shares[measure["AGREES"]] > 0.948
    assert shares["the name has no rule"] < 0.001
