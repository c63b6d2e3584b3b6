"""The rules for kernel names. They are model-labelled. `predict` uses them, and `import` with `labels=names`.

Each is a class and a pattern that is searched for without regard to case. The first match wins. A rule
gives an L1 class alone where one kernel serves several L2 classes.
"""

Rules = tuple[tuple[str, str], ...]

COMMUNICATION = "communication"
_ATTENTION = "attention_scaled_dot_product"
_MOVES = "clone|cat|stack|copy|zeros|full|new_zeros|constant_pad_nd|view|_unsafe_view|transpose|permute|t|expand|slice"

CONVOLUTION_STAGE = r"winograd\w*(data|filter|delta)|fft2d_r2c|fft1d_r2c|im2col4d|im2col_kernel|vol2col_kernel"
"""Kernels that prepare a convolution for the cuBLAS kernel that follows them."""

FUSED: Rules = (
    # What torch.compile generates is named for its kind, then for the operators fused into it.
    (_ATTENTION, r"^triton_tem_.*(attention|flex)"),
    ("conv", r"^triton_tem_.*convolution"),
    ("matmul", r"^triton_tem_|^triton_(red|per)_fused_(add|b)?mm_\d+$"),
    ("loss_cross_entropy", r"^triton_(red|per)_.*nll_loss"),
    ("loss", r"^triton_(red|per)_.*_loss"),
    ("softmax", r"^triton_(red|per|poi)_.*(softmax|logsumexp)"),
    ("normalization", r"^triton_(red|per|poi)_.*(layer|group|batch|rms|instance)_norm"),
    ("pooling", r"^triton_(red|per|poi)_.*_pool[123]d"),
    ("reduction", r"^triton_(red|per|spl)_"),
    ("activation", r"^triton_poi_.*_([rg]?elu|silu|(hard)?(sigmoid|tanh|swish)|mish|softplus|threshold)"),
    ("other_dropout", r"^triton_poi_.*dropout"),
    ("memory_movement", r"^triton_poi_.*_(embedding|index|gather|scatter)"),
    ("memory_movement", rf"^triton_poi_fused(_({_MOVES}))+_\d+$"),
    ("elementwise", r"^triton_(poi|for)_"),
)

LIBRARIES: Rules = (
    # NCCL and other collectives
    (COMMUNICATION, r"^(void )?(_Z\d+)?(nccl|rccl|msccl)|nvshmem|deep_ep::|cross_device_reduce|multimem_all"),
    # FlashAttention, FlashInfer, cuDNN, xFormers, TensorRT-LLM and vLLM attention
    (_ATTENTION, r"flash_(fwd|bwd)|flash::|flashattn|fmha|_sdpa_|attentionkernel|paged_attention|multihead_attention"),
    (_ATTENTION, r"(prefill|decode|pod)with\w*kvcache|mergestate|mlapaged|kernel_mha|attn_(fwd|bwd)"),
    # cuDNN and MIOpen, before the products, since a convolution's name may say gemm
    ("normalization_batchnorm", r"\bbn_(fw|bw)|batchnorm|batch_norm"),
    ("pooling", r"pooling_(fw|bw)"),
    ("softmax", r"softmax_(fw|bw)_"),
    ("conv", r"fprop|[dw]grad|winograd|convolve|implicit_?gemm|\w[sh]cudnn|_[shi]\d*cudnn_|\bigemm_"),
    ("conv", r"cask\w*(::)?compute|nchwtonhwc|nhwctonchw|scalepackedtensor|fft[123]d_(r2c|c2r)|gcgemm|im2col4d"),
    ("conv", r"miopen\w*conv|naive_conv"),
    # What surrounds the products of TensorRT-LLM, vLLM and FlashInfer, and may name them among its arguments
    ("activation", r"do(gated)?activationkernel"),
    ("memory_movement", r"expandinputrows|_repack_|appendpagedkvcache"),
    ("elementwise", r"applybiasrope|op_generic_tensor|triu_tril"),
    ("softmax", r"topkgatingsoftmax|onlinesoftmax"),
    # cuBLAS, CUTLASS, rocBLAS, and the products of TensorRT-LLM and vLLM
    ("elementwise", r"\b(axpy|scal)_kernel"),
    ("reduction", r"\b(nrm2|asum|iam(ax|in))_kernel"),
    ("matmul_bmm", r"^bmm_|moe_?(fc)?gemm|grouped_?gemm|gemm_?grouped|groupproblemshape"),
    ("matmul", r"gemm(?!a_|a\d|arms)|gemv|syrk|nvjet|splitkreduce|reducesplitk|cublas(dot|lt)|^cijk_"),
    ("matmul", r"marlin|machete|weight_only::kernel"),
    # ATen: whole kernels
    ("normalization_rmsnorm", r"rms_?norm"),
    ("normalization_groupnorm", r"group_?norm"),
    # PyTorch runs RMSNorm through its layer norm kernels.
    ("normalization", r"layer_?norm|gammabeta|rowwisemoments|computefusedparams|internalgradients|weight_norm"),
    ("normalization", r"norm(one|two)?ops"),
    ("softmax_log_softmax", r"logsoftmax"),
    ("softmax", r"softmax_?(warp|forward|backward)"),
    ("loss_cross_entropy", r"nll_loss|cross_?entropy"),
    ("loss_mse", r"mse_(backward_cuda_)?kernel"),
    ("loss_huber", r"huber_|smooth_l1"),
    ("pooling_max_pool", r"max_?pool"),
    ("pooling", r"avg_?pool|average_(pool|gradinput)"),
    ("other_dropout", r"dropout|masked_scale"),
    ("other_misc", r"distribution_|upsample_(bi|tri)?(linear|cubic)|grid_sampler|multinomial|(?<!up)(?<!down)sampling"),
    ("other_misc", r"(radix|merge|bitonic|search|segmented|\b|_)sort|(\b|_|cu|roc)fft"),
    ("reduction_argmax", r"argmaxops"),
    ("reduction_argmin", r"argminops"),
    ("reduction_sum", r"sum_functor"),
    ("reduction", r"reduceop<|device\w*(reduce|scan)|scan_(inner|outer)|topk"),
    ("memory_movement_embedding", r"embedding_?(bag|backward|codegen|forward)|compute_grad_weight|sum_and_scatter"),
    ("memory_movement_copy", r"catarraybatchedcopy"),
    ("memory_movement_scatter", r"index_(put|copy|fill)|indexfunc|indexing_backward|(reshape|concat)_and_cache"),
    ("memory_movement", r"indexselect|scatter_gather|index_elementwise|vectorized_gather|upsample_nearest"),
    ("memory_movement", r"fillfunctor|arange_|_pad[123]d|flip_kernel|roll_cuda|im2col|col2im"),
    # ATen: the functor inside an elementwise kernel
    ("activation_gelu", r"gelu(backward)?cudakernel"),
    ("activation_swish", r"\bsilu_(backward_)?kernel"),
    *(
        (f"activation_{name}", rf"\b{name}_(backward_)?(cuda_)?kernel")
        for name in ("sigmoid", "tanh", "hardswish", "hardsigmoid", "leaky_relu", "mish", "softplus")
    ),
    # ReLU is a clamp to a scalar, and most such clamps are ReLUs.
    ("activation", r"\b(p?r?elu|glu|threshold|hardtanh|log_sigmoid)_\w*kernel|launch_clamp_scalar"),
    ("elementwise_cast", r"float16_copy_kernel|float16tofloat32|direct_copy_kernel.*(load|store)withcast"),
    ("memory_movement", r"direct_copy_kernel|copy_device_to_device"),
    ("elementwise", r"elementwise_kernel|multi_tensor_apply"),
)  # fmt: skip
"""Searched for in the whole name, template arguments included."""

WORDS: Rules = (
    (COMMUNICATION, r"(?<!sm)all_?(reduce|gather|to_?all)|reduce_?scatter|all2all|sendrecv"),
    (_ATTENTION, r"attention|attn|(^|_)mha"),
    ("conv", r"conv(?!ert|ersion|erge|ex)"),
    ("matmul", r"matmul|mul_mat|matvec|matrixmul|(^|_)b?mm($|_)|fused_moe_kernel"),
    ("softmax", r"soft_?max"),
    ("normalization", r"(?<!re)norm(?!al($|_))|(^|_)ln_(fwd|bwd)"),
    ("loss", r"loss"),
    ("pooling", r"pool(?!ed)"),
    ("activation", r"gelu|relu|silu|swish|swiglu|sigmoid|tanh|act_and_mul|activation"),
    ("elementwise_cast", r"quant|(^|_)cast|convert"),
    ("elementwise", r"rotary|(^|_)rope|adam|sgd|axpy|elementwise|pointwise"),
    ("reduction", r"reduc|argmax|argmin|cumsum|histogram|(^|_)(sum|mean|scan)($|_)"),
    ("memory_movement_transpose", r"transpose"),
    ("memory_movement", r"embedding|gather|scatter|permute|copy|memcpy|memset|fill|concat"),
    ("elementwise", r"(^|_|vec|vector)(add|sub|subtract|mul|multiply|div|divide|scale|sqrt|exp)($|_|kernel)"),
)
"""For kernels of any other origin, such as Triton or CuPy. Searched for in the function's own name."""
