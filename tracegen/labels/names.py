"""Labels a kernel from its name, by model-labelled rules. `predict` uses them, and `import` with `labels=names`.

A rule is a class and a pattern, which is written in snake_case and finds CamelCase too: case does not count, and an
underscore between two words may be absent. The first match wins, in the order `WRAPPERS`, `FUSED`, `LIBRARIES`,
`WORDS`, `NAMESPACES`. A rule gives an L1 class alone where one kernel serves several L2 classes.
"""

import re
from functools import cache, lru_cache

from tracegen.labels.demangling import LONGEST_NAME, split_name, template_names

Rules = tuple[tuple[str, str], ...]

_CAPITALS = "(?-i:"
_START = r"(?-i:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]))"


def _word(pattern: str) -> str:
    """A pattern for whole words, in snake_case or CamelCase."""
    return rf"{_START}({pattern})(?-i:(?![a-z]))"


COMMUNICATION = "communication"
_ATTENTION = "attention_scaled_dot_product"
_MOVES = "clone|cat|stack|copy|zeros|full|new_zeros|constant_pad_nd|view|_unsafe_view|transpose|permute|t|expand|slice"
_GEMM = r"(?<!fb)gemm(?!arms)|gemv"
_GROUPED_GEMM = r"moe_(fc_)?gemm|grouped_gemm|gemm_grouped|group_problem_shape"
_SORT = rf"search_sorted|(radix|merge|bitonic|segmented|quick|arg|{_START})sort(?!ed)"
_STORE = "memory|mem|token|req|kv|cache|page|block|buffer|slot|state"
_UNFUSED_NORM = r"(?=.*(?<![a-z])mean)(?=.*_(pow|square|var))((?=.*_rsqrt)|(?=.*_sqrt)(?=.*_div))"
"""From the start of a name: a mean of squares and a division by its root, in any order."""

OTHER_MEANINGS = _word(
    "|".join((
        # What a kernel works on or runs beside, and what it leaves out
        r"(?<!flash_)(?<!flash)(?<!fused_)(?<!fused)(attention|attn)_(mask|bias|gate|meta_data|indices|(out|output)_gate)s?",
        r"(pre|post)_(attention|attn)|loss_(mask|scal(e|er|ing))|softmax_(scale|lse)|conv_states?",
        r"top_k_(ids|idx|weights)|reduced|mm_(embed[a-z]*|inputs?|tokens?)",
        r"(no|non|without)_(bias|norm|dropout|relu|quant|rope|softmax|reduce|linear|transpose|copy)",
        # Other things of the same name
        r"(table|line|ct|lidar|laser|interleaved|ivf|pq)_scan|scan_lines?|(block|warp)_all(?=_?reduce)",
        r"(bi|tri|piecewise|to)_linear|linear_(to|search|prob(e|ing)|solver?|layout|id|idx)|[us]norm",
        r"ray_cast(ing)?|broad_cast|(pre|flood)_fill|round_robin|(chi|least)_square|graph_sage",
        r"(time_step|sinusoidal)_embeddings?|(?-i:[Gg]emma|GEMMA)",
        # Longer words
        r"small|call|overall|hadamard|quantum|quantity|prelude|scattering|gloss|denormals?",
    ))
)  # fmt: skip
"""Words that do not say what the kernel does. They are taken out of its own name before `WORDS` are searched for."""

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
    (COMMUNICATION, r"^(notify_dispatch|cached_notify|userbuffers|moe_a2a|(put|wait)_signal_kernel$)"),
    # FlashAttention, FlashInfer, cuDNN, xFormers and TensorRT-LLM attention
    (_ATTENTION, r"flash_(fwd|bwd|decod|mla)|fmha|(prefill|decode|pod)_with\w*kv_cache|merge_state|mla_paged|dot_do_o"),
    (_ATTENTION, _word("sdpa")),
    # cuDNN and MIOpen
    ("normalization_batchnorm", r"^bn_(fw|bw)"),
    ("elementwise_cast", r"^sub_tensor_op_with_cast"),
    ("memory_movement", r"^sub_tensor_op_with"),
    ("conv", r"(xmma|cutlass|cudnn)\w*(fprop|[dw]grad)|^[dw]grad|winograd|implicit_gemm|\w[sh]cudnn|_[shi]\d*cudnn_"),
    ("conv", r"^igemm_|gcgemm|fft[123]d_(r2c|c2r)|im2col4d|^compute[a-z]*offsetskernel|^kern_precompute_indices"),
    ("conv", r"(nchw|nhwc)_to_(folded_)?(nchw|nhwc)|nhwc_add_padding|scale_packed_tensor|^converttensor_kernel"),
    # cuBLAS, cuSOLVER, rocBLAS and AITER
    ("elementwise", r"^(axpy|scal)_kernel|op_generic_tensor"),
    ("reduction", r"^(nrm2|asum|iam(ax|in))_kernel"),
    ("matmul", r"nvjet|^cijk_|split_k_reduce|reduce_split_k|^reduce_1block_kernel|^wv_split_k|flatmm"),
    ("matmul_bmm", r"^fmoe_"),
    ("other_misc", r"^(getrf|getf2|laswp|potrf|geqrf|trsm)"),
    # TensorRT-LLM, vLLM, SGLang and FlashInfer. Routing picks the top experts and counts their tokens, and finalizing
    # sums each token's weighted results.
    ("reduction", r"^routing[a-z]*kernel|moe_align_block"),
    ("reduction_sum", r"finalize_moe_routing"),
    ("memory_movement", r"expand_input_rows"),
    ("memory_movement", _word("repack")),
    ("elementwise", r"apply_bias_rope"),
    # fbgemm
    ("elementwise", r"^bounds_check_indices"),
    ("memory_movement", r"^linearize_(cache_)?ind|offsets_range|to_jagged|to_dense"),
    ("memory_movement", rf"jagged\w*{_word('to')}"),
    # ATen and Apex. PyTorch runs RMSNorm through its layer norm kernels.
    ("normalization", r"gamma_beta|rowwise_moments|^compute\w*fused_params|internal_gradients|^cu_compute_grad_input"),
    ("memory_movement_embedding", r"compute_grad_weight|sum_and_scatter|^krn_partial|num_of_partial_segments"),
    ("memory_movement_copy", r"cat_array_batched_copy"),
    ("memory_movement", r"index_select|scatter_gather|index_elementwise|elementwise_kernel_with_index|tri[lu]_indices"),
    ("other_misc", r"upsample_(bi|tri)?_?(linear|cubic)"),
    # CUB's selections are what `nonzero` and `unique` run.
    ("other_misc", r"^distribution_|^device_(select|compact|unique)|^write_indices"),
)
"""Kernels whose names hold no plain word for their class, or a misleading one. Searched for in the own name."""

_NORMS: Rules = (
    ("normalization_batchnorm", r"batch_norm"),
    ("normalization_rmsnorm", r"rms_norm"),
    ("normalization_groupnorm", r"group_norm"),
)
_LOSSES: Rules = (
    ("loss_cross_entropy", r"nll_loss|class_nll|cross_entropy"),
    ("loss_mse", r"mse_(backward_cuda_)?kernel"),
    ("loss_huber", r"huber|smooth_l1"),
)
_ACTIVATIONS: Rules = (
    ("activation_gelu", r"gelu_(backward_)?cuda_kernel"),
    ("activation_swish", r"(?<![a-z_])silu_(backward_)?kernel"),
    *(
        (f"activation_{name}", rf"(?<![a-z_]){name}_(backward_)?(cuda_)?kernel")
        for name in ("sigmoid", "tanh", "hardswish", "hardsigmoid", "leaky_relu", "mish", "softplus")
    ),
)

WORDS: Rules = (
    (COMMUNICATION, r"^(?!.*(gemm|mat_mul)).*(all_(reduce|gather|to_all)|reduce_scatter|all2all|send_recv)"),
    (_ATTENTION, rf"(attention|attn)(?!_?(layer_?|rms_?)?norm)|{_START}mha"),
    (_ATTENTION, _word(r"(sage|mla|gqa|mqa)_(fwd|bwd|forward|backward|decode|prefill)(?!\w*(rope|cache|norm|quant))")),
    ("conv", r"conv(?!e(r[tsg]|ct|n[ti])|(?-i:ex|ey|oy))|fprop"),
    ("matmul_bmm", rf"^{_word('bmm')}|{_GROUPED_GEMM}"),
    ("matmul", rf"{_GEMM}|syrk|mat_mul|mul_mat|mat_vec|matrix_(vector_)?mul|marlin|machete|fused_moe_kernel"),
    ("matmul", _word(r"(add|b|g|sp)?mm|dot|linear(?!_?(ind|interp|scan|recur))")),
    *_LOSSES,
    ("loss", r"loss(?!less|y|om)"),
    ("softmax_log_softmax", r"log_soft_max"),
    ("softmax", r"soft_max"),
    *_NORMS,
    ("normalization", rf"(?<!re)norm(?!al(?!i[sz]))|{_START}ln_(fwd|bwd)|^{_UNFUSED_NORM}"),
    ("conv", _word("[dw]grad")),
    ("elementwise", r"rotary_emb"),
    ("memory_movement_embedding", r"embedding_(bag|nobag|backward|codegen|forward)"),
    ("pooling_max_pool", r"max_pool"),
    # A pool is as often a store of memory, so the word alone is not enough.
    (
        "pooling",
        r"(avg|average|mean|sum|min|lp|adaptive|global|spatial|roi|bev|un)_pool(?!ed)|pooling|average_grad_input",
    ),
    ("pooling", r"pool_([123]d|fwd|bwd|forward|backward)|(^_*|elu_?|bn_?|fused_?)pool_?(kernel|$)"),
    ("other_misc", r"grid_sampler|multinomial|(?<!up)(?<!down)sampling"),
    ("other_misc", rf"{_SORT}|({_START}|cu|roc)i?r?fft|bucketize|{_word('nms')}"),
    ("reduction", rf"reduc|arg_max|arg_min|cum_sum|histogram|topk|{_word('top_k|sum|mean|scan')}"),
    *_ACTIVATIONS,
    ("activation", r"gelu|relu|silu|swish|swi_glu|geglu|sigmoid|tanh|soft_plus|act_and_mul"),
    ("activation", _word(r"[cs]?elu|glu|mish|threshold")),
    ("other_dropout", r"dropout|masked_scale"),
    ("memory_movement_scatter", r"index_(put|copy|fill|add)|index_func|indexing_backward|(reshape|concat)_and_cache"),
    ("memory_movement_scatter", _word(r"(store|write|set|append|update)_?(paged|mla)?_?kv_?(cache|buffer)?")),
    ("elementwise_cast", rf"quant(?!ile)|{_START}(cast|qparam)|convert"),
    ("elementwise_cast", _word(r"to_?((mx|nv|h)?fp\d+|bf16|b?float|half)")),
    ("activation", r"activation(?!s)"),
    ("memory_movement", rf"(write|store|assign|read|load|move)\w*({_STORE})_pool|req_to_token|kv_indices"),
    ("elementwise", rf"rotary|adam|sgd|axpy|element_wise|point_wise|multi_tensor_apply|triu_tril|{_word('rope')}"),
    ("memory_movement_transpose", r"transpose"),
    ("memory_movement", r"embedding|gather|scatter|permute|copy|mem_cpy|mem_set|fill|concat|swizzle"),
    ("memory_movement", r"upsample_nearest|pad_[123]d|flip_kernel|roll_cuda|im2col|col2im|image_to_column"),
    ("elementwise", _word(r"(vec|vector)?(add|sub(?=_?(kernel|$))|subtract|mul|multiply|div|divide)(kernel)?")),
    ("elementwise", _word(r"bias|(vec|vector|re)?scale(kernel)?|square|sqrt|exp|clamp|round")),
)
"""Searched for in the own name. The heaviest operations come first, and so decide a fused kernel's class."""

NAMESPACES: Rules = (
    (COMMUNICATION, r"nccl|nvshmem|msccl|quick_reduce::|symmetric_memory::|\b(pplx|mori::moe|uccl)::"),
    (COMMUNICATION, r"(deep|hybrid)_ep\w*::|\bdpsk::ep::|\b(inter|intra)node(_ll)?::"),
    (_ATTENTION, r"flash::|fmha"),
    ("conv", r"cudnn::(\w+::)?(cnn|winograd|gemm)|cask\w*::"),
    ("matmul", r"cublas|marlin|machete|(?<!fb)gemm::"),
    ("softmax", r"softmax::"),
    *_NORMS,
    ("normalization", r"layer_norm"),
    ("other_misc", r"(?<!up)(?<!down)sampling::"),
    ("reduction", r"topk::|moe::.*routing"),
    ("reduction_sum", r"moe::.*finalize::"),
)
"""Searched for in the namespaces of a function whose own name says nothing."""

_FUNCTORS: Rules = (
    *_NORMS,
    ("normalization", r"layer_norm|weight_norm|norm(one|two)?ops|lpnormfunctor"),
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
    (_ATTENTION, r"flash_(fwd|bwd)|flash::|flash_attn|fmha|attention_kernel|mla_paged"),
    ("conv", r"fprop|[dw]grad|implicit_gemm|convolution|conv::|cutlass_cudnn\w*::reduction"),
    ("matmul_bmm", _GROUPED_GEMM),
    ("matmul", rf"{_GEMM}|syrk|reduce_split_k|cublas(dot|lt)|weight_only::"),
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

_LAUNCHER = r"^(device_kernel|kernel\d?|kentry)$"
"""CUTLASS's and Composable Kernel's wrappers, whose first template argument is the operation."""
_NO_OPERATION = re.compile(r"enable_|gfx\d|(true|false|int|bool)$")


def class_of_name(kernel: str) -> str | None:
    """An L1 or L2 class, or `communication`; None where no rule applies.

    The function's own name decides. Template arguments and parameter types count only for the wrappers that it
    identifies, and namespaces only where it says nothing.
    """
    namespaces, function = split_name(kernel)
    inside = _first(_rules_inside(function), kernel)
    # Other operations take their tiles' shapes from the libraries' GEMMs.
    if inside in (None, "matmul") and _found(_LAUNCHER, function):
        operation = next((name for name in template_names(kernel) if not _NO_OPERATION.match(name)), "")
        inside = _class_of_function("", operation) or inside
    return inside or _class_of_function(namespaces, function)


@lru_cache(maxsize=4096)
def _rules_inside(function: str) -> Rules:
    return next((rules for wrapper, rules in WRAPPERS.items() if _found(wrapper, function)), ())


@lru_cache(maxsize=4096)
def _class_of_function(namespaces: str, function: str) -> str | None:
    """Many kernels are instances of one template."""
    telling = _compiled(OTHER_MEANINGS).sub("_", function)
    fused = _first(FUSED, function) if function.lower().startswith("triton") else None
    return fused or _first(LIBRARIES, function) or _first(WORDS, telling) or _first(NAMESPACES, namespaces)


def prepares_a_convolution(kernel: str) -> bool:
    """Whether this kernel prepares a convolution, so that a matrix product right after it is part of that."""
    stages = r"winograd\w*(data|filter|delta)|fft2d_r2c|fft1d_r2c|im2col4d|im2col_kernel|vol2col_kernel"
    return _found(stages, split_name(kernel)[1])


def may_serve_a_bias(kernel: str) -> bool:
    """Whether this is ATen's broadcasting addition or its sum, which serve the bias right after a convolution."""
    adds = r"(?<!vectorized_)elementwise_kernel<.*(cudafunctor_add|addfunctor)"
    return _found(rf"{adds}|\breduce_kernel<.*sum_functor", kernel)


def _first(rules: Rules, text: str) -> str | None:
    text = text[:LONGEST_NAME]
    lower = text.lower()
    return next((name for name, rule in rules if _compiled(rule).search(text if _CAPITALS in rule else lower)), None)


def _found(pattern: str, text: str) -> bool:
    return _first((("", pattern),), text) is not None


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """Only a pattern that looks at capitals ignores case. The others get lower case, which is quicker."""
    between_words = r"(?<=[a-z\d)])_(?=[a-z\d(\[]|\)\?)"
    return re.compile(re.sub(between_words, "_?", pattern), re.ASCII | re.IGNORECASE * (_CAPITALS in pattern))
