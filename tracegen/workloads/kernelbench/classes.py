"""The class of each level 1 problem, by its file name without the number. The table is model-labelled."""

import re

_TITLES = {
    "matmul_bmm": "Batched_matrix_multiplication",
    # The 3D and 4D products have one matrix as their right operand.
    "matmul_gemm": "3D_tensor_matrix_multiplication 4D_tensor_matrix_multiplication "
    "Matmul_for_lower_triangular_matrices Matmul_for_symmetric_matrices Matmul_for_upper_triangular_matrices "
    "Matmul_with_irregular_shapes Matmul_with_large_K_dimension Matmul_with_small_K_dimension "
    "Matmul_with_transposed_A Matmul_with_transposed_B Matmul_with_transposed_both Square_matrix_multiplication "
    "Standard_matrix_multiplication Tall_skinny_matrix_multiplication",
    "matmul_matvec": "Matrix_vector_multiplication",
    "conv_conv1d_standard": "conv_standard_1D conv_standard_1D_dilated_strided",
    # One class must cover the separable convolution, although a pointwise one follows.
    "conv_conv2d_depthwise": "conv_depthwise_2D_asymmetric_input_asymmetric_kernel "
    "conv_depthwise_2D_asymmetric_input_square_kernel conv_depthwise_2D_square_input_asymmetric_kernel "
    "conv_depthwise_2D_square_input_square_kernel conv_depthwise_separable_2D",
    "conv_conv2d_pointwise": "conv_pointwise_2D",
    "conv_conv2d_standard": "conv_standard_2D_asymmetric_input_asymmetric_kernel "
    "conv_standard_2D_asymmetric_input_square_kernel conv_standard_2D_square_input_asymmetric_kernel "
    "conv_standard_2D_square_input_asymmetric_kernel_dilated_padded conv_standard_2D_square_input_square_kernel",
    "conv_conv3d_standard": "conv_standard_3D_asymmetric_input_asymmetric_kernel "
    "conv_standard_3D_asymmetric_input_square_kernel conv_standard_3D_square_input_asymmetric_kernel "
    "conv_standard_3D_square_input_square_kernel",
    "conv_convtranspose1d": "conv_transposed_1D "
    "conv_transposed_1D_asymmetric_input_square_kernel_padded_strided_dilated conv_transposed_1D_dilated",
    "conv_convtranspose2d": "conv_transposed_2D_asymmetric_input_asymmetric_kernel "
    "conv_transposed_2D_asymmetric_input_asymmetric_kernel_padded "
    "conv_transposed_2D_asymmetric_input_asymmetric_kernel_strided_grouped_padded_dilated "
    "conv_transposed_2D_asymmetric_input_square_kernel "
    "conv_transposed_2D_asymmetric_input_square_kernel_dilated_padded_strided "
    "conv_transposed_2D_square_input_asymmetric_kernel conv_transposed_2D_square_input_square_kernel",
    "conv_convtranspose3d": "conv_transposed_3D_asymmetric_input_asymmetric_kernel "
    "conv_transposed_3D_asymmetric_input_asymmetric_kernel_strided_padded_grouped "
    "conv_transposed_3D_asymmetric_input_square_kernel "
    "conv_transposed_3D_asymmetric_input_square_kernel_strided_padded_grouped "
    "conv_transposed_3D_square_input_asymmetric_kernel conv_transposed_3D_square_input_square_kernel "
    "conv_transposed_3D_square_input_square_kernel_padded_dilated_strided",
    "activation_elu": "ELU",
    "activation_gelu": "GELU MinGPTNewGelu",
    "activation_hardsigmoid": "HardSigmoid",
    "activation_hardtanh": "HardTanh",
    "activation_leaky_relu": "LeakyReLU",
    "activation_relu": "ReLU",
    "activation_selu": "SELU",
    "activation_sigmoid": "Sigmoid",
    "activation_softplus": "Softplus",
    "activation_softsign": "Softsign",
    "activation_swish": "Swish",
    "activation_tanh": "Tanh",
    "normalization_batchnorm": "BatchNorm",
    "normalization_frobeniusnorm": "FrobeniusNorm",
    "normalization_groupnorm": "GroupNorm",
    "normalization_instancenorm": "InstanceNorm",
    "normalization_l1norm": "L1Norm",
    "normalization_l2norm": "L2Norm",
    "normalization_layernorm": "LayerNorm",
    "normalization_rmsnorm": "RMSNorm",
    "softmax_log_softmax": "LogSoftmax",
    "softmax_softmax": "Softmax",
    "pooling_avg_pool": "Average_Pooling_1D Average_Pooling_2D Average_Pooling_3D",
    "pooling_max_pool": "Max_Pooling_1D Max_Pooling_2D Max_Pooling_3D",
    "reduction_argmax": "Argmax_over_a_dimension",
    "reduction_argmin": "Argmin_over_a_dimension",
    "reduction_cumprod": "cumprod",
    "reduction_cumsum": "cumsum cumsum_exclusive cumsum_reverse masked_cumsum",
    "reduction_max": "Max_reduction_over_a_dimension",
    "reduction_mean": "Mean_reduction_over_a_dimension",
    "reduction_min": "Min_reduction_over_a_dimension",
    "reduction_sum": "Sum_reduction_over_a_dimension",
    "attention_scaled_dot_product": "ScaledDotProductAttention",
    "loss_cross_entropy": "CrossEntropyLoss",
    "loss_hinge": "HingeLoss",
    "loss_huber": "HuberLoss",
    "loss_kldiv": "KLDivLoss",
    "loss_mse": "MSELoss",
    "loss_triplet_margin": "TripletMarginLoss",
    "elementwise_scalar_multiplication": "Matrix_scalar_multiplication",
    "elementwise_scaling": "Matmul_with_diagonal_matrices",  # it runs `A.unsqueeze(1) * B`
}

CLASSES = {title: l2 for l2, titles in _TITLES.items() for title in titles.split()}


def declared_class(title: str) -> str | None:
    """Doubled and trailing underscores, which many of the file names have, do not count."""
    return CLASSES.get(re.sub("_+", "_", title).strip("_"))
