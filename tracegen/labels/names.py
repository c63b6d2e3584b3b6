"""Labels a kernel from its name, by model-labelled rules. `predict` uses them, and `import` with `labels=names`.

A rule is a class and a pattern that is searched for without regard to case. The first match wins, in the order
`WRAPPERS`, `FUSED`, `LIBRARIES`, `WORDS`, `NAMESPACES`. A rule gives an L1 class alone where one kernel serves several
L2 classes.
"""

import re
from functools import lru_cache

from tracegen.labels.demangling import LONGEST_NAME, split_name

Rules = tuple[tuple[str, str], ...]


def _word(pattern: str) -> str:
    """A pattern for whole words, in snake_case or CamelCase."""
    return rf"(?-i:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))({pattern})(?-i:(?![a-z]))"


COMMUNICATION = "communication"
_ATTENTION = "attention_scaled_dot_product"
_MOVES = "clone|cat|stack|copy|zeros|full|new_zeros|constant_pad_nd|view|_unsafe_view|transpose|permute|t|expand|slice"
_GEMM = r"(?<!fb)gemm(?!a_|a\d|arms)|gemv"
_GROUPED_GEMM = r"moe_?(fc)?gemm|grouped_?gemm|gemm_?grouped|groupproblemshape"
_SORT = r"(radix|merge|bitonic|search|segmented|\b|_)sort"
_UNFUSED_NORM = r"(?=.*(?<![a-z])mean)(?=.*_(pow|square|var))((?=.*_rsqrt)|(?=.*_sqrt)(?=.*_div))"
"""From the start of a name: a mean of squares and a division by its root, in any order."""

FUSED: Rules = (
    # What torch.compile generates is named for its kind, then for the operators fused into it.
    (_ATTENTION, r"^triton_tem_.*(attention|flex)"),
    ("conv", r"^triton_tem_.*convolution"),
    ("matmul", r"^triton_tem_|^triton_(red|per)_fused_(add|b)?mm_\d+$"),
    ("loss_cross_entropy", r"^triton_(red|per)_.*nll_loss"),
    ("loss", r"^triton_(red|per)_.*_loss"),
    ("softmax", r"^triton_(red|per|poi)_.*(softmax|logsumexp)"),
    ("normalization", r"^triton_(red|per|poi)_.*(layer|group|batch|rms|instance)_norm"),
    ("normalization", rf"^triton_(red|per|poi)(?=_){_UNFUSED_NORM}"),
    ("pooling", r"^triton_(red|per|poi)_.*_pool[123]d"),
    ("reduction", r"^triton_(red|per|spl)_"),
    ("activation", r"^triton_poi_.*_([rg]?elu|silu|(hard)?(sigmoid|tanh|swish)|mish|softplus|threshold)"),
    ("other_dropout", r"^triton_poi_.*dropout"),
    ("memory_movement", r"^triton_poi_.*_(embedding|index|gather|scatter)"),
    ("memory_movement", rf"^triton_poi_fused(_({_MOVES}))+_\d+$"),
    ("elementwise", r"^triton_(poi|for)_"),
)
"""Searched for in the function's own name."""

LIBRARIES: Rules = (
    # NCCL and other collectives
    (COMMUNICATION, r"^(nccl|rccl|msccl)|nvshmem|cross_device_reduce|multimem_all"),
    # FlashAttention, FlashInfer, cuDNN, xFormers and TensorRT-LLM attention
    (_ATTENTION, r"flash_(fwd|bwd)|fmha|_sdpa_|(prefill|decode|pod)with\w*kvcache|mergestate|mlapaged|dot_do_o"),
    # cuDNN and MIOpen
    ("normalization_batchnorm", r"^bn_(fw|bw)"),
    ("conv", r"(xmma|cutlass|cudnn)\w*(fprop|[dw]grad)|^[dw]grad|winograd|implicit_?gemm|\w[sh]cudnn|_[shi]\d*cudnn_"),
    ("conv", r"^igemm_|gcgemm|fft[123]d_(r2c|c2r)|im2col4d|^compute[a-z]*offsetskernel|^kern_precompute_indices"),
    ("conv", r"(nchw|nhwc)to(folded)?(nchw|nhwc)|nhwcaddpadding|scalepackedtensor|^converttensor_kernel"),
    # cuBLAS and rocBLAS
    ("elementwise", r"^(axpy|scal)_kernel|op_generic_tensor"),
    ("reduction", r"^(nrm2|asum|iam(ax|in))_kernel"),
    ("matmul", r"nvjet|^cijk_|splitkreduce|^reduce_1block_kernel"),
    # TensorRT-LLM, vLLM, SGLang and FlashInfer. Routing picks the top experts and counts their tokens, and finalizing
    # sums each token's weighted results.
    ("reduction", r"^routing[a-z]*kernel|moe_align_block"),
    ("reduction_sum", r"finalizemoerouting"),
    ("memory_movement", r"expandinputrows|_repack_"),
    ("elementwise", r"applybiasrope"),
    # fbgemm
    ("elementwise", r"^bounds_check_indices"),
    ("memory_movement", r"^linearize_(cache_)?ind|offsets_range|jagged\w*_to_|_to_jagged|to_dense"),
    # ATen and Apex. PyTorch runs RMSNorm through its layer norm kernels.
    ("normalization", r"gammabeta|rowwisemoments|^compute\w*fusedparams|internalgradients|^cucomputegradinput"),
    ("memory_movement_embedding", r"compute_grad_weight|sum_and_scatter|^krn_partial|num_of_partial_segments"),
    ("memory_movement_copy", r"catarraybatchedcopy"),
    ("memory_movement", r"indexselect|scatter_gather|index_elementwise|elementwise_kernel_with_index"),
    # CUB's selections are what `nonzero` and `unique` run.
    ("other_misc", r"^distribution_|^device(select|compact|unique)|^write_indices"),
)
"""Kernels whose names hold no plain word for their class, or a misleading one. Searched for in the own name."""

_NORMS: Rules = (
    ("normalization_batchnorm", r"batch_?norm"),
    ("normalization_rmsnorm", r"rms_?norm"),
    ("normalization_groupnorm", r"group_?norm"),
)
_LOSSES: Rules = (
    ("loss_cross_entropy", r"nll_loss|classnll|cross_?entropy"),
    ("loss_mse", r"mse_(backward_cuda_)?kernel"),
    ("loss_huber", r"huber_|smooth_l1"),
)
_ACTIVATIONS: Rules = (
    ("activation_gelu", r"gelu(backward)?cudakernel"),
    ("activation_swish", r"(?<![a-z_])silu_(backward_)?kernel"),
    *(
        (f"activation_{name}", rf"(?<![a-z_]){name}_(backward_)?(cuda_)?kernel")
        for name in ("sigmoid", "tanh", "hardswish", "hardsigmoid", "leaky_relu", "mish", "softplus")
    ),
)

WORDS: Rules = (
    (COMMUNICATION, r"^(?!.*(gemm|matmul)).*((?<!sm)all_?(reduce|gather|to_?all)|reduce_?scatter|all2all|sendrecv)"),
    (_ATTENTION, r"(attention|attn)(?!_?(layer_?|rms_?)?norm)|(^|_)mha"),
    ("conv", r"conv(?!ert|ersion|erge|ex|ey)|fprop"),
    ("matmul_bmm", rf"^bmm_|{_GROUPED_GEMM}"),
    ("matmul", rf"{_GEMM}|syrk|matmul|mul_mat|matvec|matrix_?mul|marlin|machete|fused_moe_kernel"),
    ("matmul", _word(r"(add|b|g|sp)?mm|dot|(?<!upsample_)(?<!non_)linear(?!_?(ind|interp|scan|recur))")),
    *_LOSSES,
    ("loss", r"loss(?!less)"),
    ("softmax_log_softmax", r"log_?softmax"),
    ("softmax", r"soft_?max"),
    *_NORMS,
    ("normalization", rf"(?<!re)norm(?!al($|_))|(^|_)ln_(fwd|bwd)|^{_UNFUSED_NORM}"),
    ("conv", r"[dw]grad"),
    ("elementwise", r"rotary_?emb"),
    ("memory_movement_embedding", r"embedding_?(bag|nobag|backward|codegen|forward)"),
    ("pooling_max_pool", r"max_?pool"),
    ("pooling", r"pool(?!ed)|average_gradinput"),
    ("other_misc", r"upsample_(bi|tri)?(linear|cubic)|grid_sampler|multinomial|(?<!up)(?<!down)sampling"),
    ("other_misc", rf"{_SORT}|(\b|_|cu|roc)fft|bucketize|{_word('nms')}"),
    ("reduction", rf"reduc|argmax|argmin|cumsum|histogram|topk|{_word('sum|mean|scan')}"),
    *_ACTIVATIONS,
    ("activation", r"gelu|relu|silu|swish|swiglu|geglu|sigmoid|tanh|softplus|act_and_mul|activation"),
    ("activation", _word(r"[cs]?elu|glu|mish|threshold")),
    ("other_dropout", r"dropout|masked_scale"),
    ("memory_movement_scatter", r"index_(put|copy|fill)|indexfunc|indexing_backward|(reshape|concat)_and_cache"),
    ("memory_movement_scatter", _word(r"(store|write|set|append|update)_?(paged|mla)?_?kv_?(cache|buffer)?")),
    ("elementwise_cast", r"quant(?!ile)|(^|_)cast|convert|_qparam"),
    ("elementwise_cast", _word(r"to_?((mx|nv|h)?fp\d+|bf16|b?float|half)")),
    ("elementwise", rf"rotary|adam|sgd|axpy|elementwise|pointwise|multi_tensor_apply|triu_tril|{_word('rope')}"),
    ("memory_movement_transpose", r"transpose"),
    ("memory_movement", r"embedding|gather|scatter|permute|copy|memcpy|memset|(?<!pre)fill|concat|swizzle"),
    ("memory_movement", r"upsample_nearest|_pad[123]d|flip_kernel|roll_cuda|im2col|col2im"),
    ("elementwise", r"(^|_|vec|vector)(add|sub|subtract|mul|multiply|div|divide|scale|sqrt|exp)($|_|kernel)"),
    ("elementwise", _word(r"bias|rescale|square|clamp|round")),
)
"""Searched for in the own name. The heaviest operations come first, and so decide a fused kernel's class."""

NAMESPACES: Rules = (
    (COMMUNICATION, r"nccl|nvshmem|deep_ep::"),
    (_ATTENTION, r"flash::|fmha"),
    ("conv", r"cudnn::(\w+::)?(cnn|winograd|gemm)|cask\w*::"),
    ("matmul", r"cublas|marlin|machete|(?<!fb)gemm::"),
    ("softmax", r"softmax::"),
    *_NORMS,
    ("normalization", r"layer_?norm"),
    ("other_misc", r"(?<!up)(?<!down)sampling::"),
    ("reduction", r"topk::|moe::.*routing"),
    ("reduction_sum", r"moe::.*finalize::"),
)
"""Searched for in the namespaces of a function whose own name says nothing."""

_FUNCTORS: Rules = (
    *_NORMS,
    ("normalization", r"layer_?norm|weight_norm|norm(one|two)?ops|lpnormfunctor"),
    *_LOSSES,
    ("other_dropout", r"dropout|masked_scale"),
    ("reduction_argmax", r"argmaxops"),
    ("reduction_argmin", r"argminops"),
    ("reduction_sum", r"sum_functor"),
    ("memory_movement_scatter", r"index_(put|copy|fill)"),
    ("memory_movement", r"fillfunctor|zerofunctor|arange_|flip_kernel"),
    *_ACTIVATIONS,
    # ReLU is a clamp to a scalar, and most such clamps are ReLUs.
    ("activation", r"(?<![a-z_])(p?r?elu|glu|threshold|hardtanh|log_sigmoid)_\w*kernel"),
    ("activation", r"launch_clamp_scalar|clamp_min_scalar"),
    ("elementwise_cast", r"float16_copy_kernel|float16tofloat32|direct_copy_kernel.*(load|store)withcast"),
    ("memory_movement", r"direct_copy_kernel|copy_device_to_device|\bcopy<"),
)
_TILED: Rules = (
    (_ATTENTION, r"flash_(fwd|bwd)|flash::|flashattn|fmha|attentionkernel|mlapaged"),
    ("conv", r"fprop|[dw]grad|implicit_?gemm|convolution|conv::|cutlass_cudnn\w*::reduction"),
    ("matmul_bmm", _GROUPED_GEMM),
    ("matmul", rf"{_GEMM}|syrk|reducesplitk|cublas(dot|lt)|weight_only::"),
)

WRAPPERS: dict[str, Rules] = {
    # ATen
    r"elementwise_kernel|^reduce_kernel$|^multi_tensor_apply_kernel$": _FUNCTORS,
    r"^cunn_\w*softmax": (("softmax_log_softmax", r"logsoftmax"),),
    # CUTLASS, cuBLAS, cuDNN and Composable Kernel
    r"^(device_|global|split_k_)?kernel\d?$|^kentry$|^kernel_helper_stage|^init_device_workspace": _TILED,
    # rocPRIM and Thrust
    r"^trampoline_kernel$|^_kernel_agent$": (("other_misc", _SORT), ("reduction", r"reduce|scan")),
}
"""Functions that run whatever their template arguments say: by a pattern for the own name, rules for the whole name."""


def class_of_name(kernel: str) -> str | None:
    """An L1 or L2 class, or `communication`; None where no rule applies.

    The function's own name decides. Template arguments and parameter types count only for the wrappers that it
    identifies, and namespaces only where it says nothing.
    """
    namespaces, function = split_name(kernel)
    return _first(_rules_inside(function), kernel) or _class_of_function(namespaces, function)


@lru_cache(maxsize=4096)
def _rules_inside(function: str) -> Rules:
    return next((rules for wrapper, rules in WRAPPERS.items() if _found(wrapper, function)), ())


@lru_cache(maxsize=4096)
def _class_of_function(namespaces: str, function: str) -> str | None:
    """Many kernels are instances of one template."""
    return _first((*FUSED, *LIBRARIES, *WORDS), function) or _first(NAMESPACES, namespaces)


def prepares_a_convolution(kernel: str) -> bool:
    """Whether this kernel prepares a convolution, so that a matrix product right after it is part of that."""
    stages = r"winograd\w*(data|filter|delta)|fft2d_r2c|fft1d_r2c|im2col4d|im2col_kernel|vol2col_kernel"
    return _found(stages, split_name(kernel)[1])


def may_serve_a_bias(kernel: str) -> bool:
    """Whether this is ATen's broadcasting addition or its sum, which serve the bias right after a convolution."""
    adds = r"(?<!vectorized_)elementwise_kernel<.*(CUDAFunctor_add|AddFunctor)"
    return _found(rf"{adds}|\breduce_kernel<.*sum_functor", kernel)


def _first(rules: Rules, text: str) -> str | None:
    return next((name for name, pattern in rules if _found(pattern, text)), None)


def _found(pattern: str, text: str) -> bool:
    return re.search(pattern, text[:LONGEST_NAME], re.IGNORECASE) is not None
