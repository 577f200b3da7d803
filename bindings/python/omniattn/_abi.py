"""The structs of omniattn.h, under their own names. A test holds every field to the header."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any

OA_MAX_DECODE_ROWS = 16
OA_MAX_MERGE_PARTS = 8
OA_MIN_WORKSPACE_BYTES = 16384
OA_MASK_DEFAULT_MAX_BYTES = 1 << 30
OA_PASS_PREFILL = 1
OA_PASS_DECODE = 2
OA_PASS_FORWARD = 3
OA_PASS_KV_APPEND = 4
OA_PASS_MERGE = 8
OA_PASS_BACKWARD = 16
OA_TARGET_CUDA_STREAM = 3
OA_CACHE_ALL = 0
OA_CACHE_CURRENT = 1

# Each name's index is its enumerator's value.
BACKENDS = ("any", "vulkan", "cuda", "reference")
DTYPES = (
    *("none", "f32", "f16", "bf16", "f64", "f8_e4m3", "q8_0", "q4_0", "bool"),
    *("i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"),
)


class oa_dtype(c_int):
    """A type of its own, so that its fields can be given by name."""


oa_log_fn = CFUNCTYPE(None, c_void_p, c_int, c_char_p)
oa_mask_fn = CFUNCTYPE(c_bool, c_void_p, c_int32, c_int32, c_int32, c_int32)


def _fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


def _sized(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return _fields((c_uint64, "size"), *groups)


class oa_error(Structure):
    _fields_ = _fields((c_int, "status"), (c_char * 1020, "message"))


class oa_allocator(Structure):
    _fields_ = _fields((c_void_p, "allocate release user"))


class oa_range(Structure):
    _fields_ = _fields((c_uint64, "address bytes"))


class oa_tensor(Structure):
    _fields_ = _fields(
        (c_uint64, "address bytes"),
        (oa_dtype, "dtype"),
        (c_int32, "rank"),
        (c_int64 * 4, "shape strides"),
    )


class oa_optional_f32(Structure):
    _fields_ = _fields((c_float, "value"), (c_uint32, "given"))


class oa_optional_i32(Structure):
    _fields_ = _fields((c_int32, "value"), (c_uint32, "given"))


class oa_device_desc(Structure):
    _fields_ = _sized(
        (c_int, "backend"),
        (c_int32, "index"),
        (c_bool, "validate no_matrix_units"),
        (c_uint32, "max_shared_bytes"),
        (oa_log_fn, "log"),
        (c_void_p, "log_user"),
        (oa_allocator, "allocator"),
        (c_bool, "cached_only"),
        (c_uint64, "max_submit_flops"),
    )


class oa_device_info(Structure):
    _fields_ = _sized(
        (c_int, "backend"),
        (c_int32, "index"),
        (c_char_p, "name driver"),
        (c_uint64, "memory_bytes"),
        (c_uint32, "shared_bytes"),
        (c_bool, "is_software"),
        (c_int32, "kernel_count"),
        (POINTER(c_char_p), "kernels"),
    )


class oa_cache_info(Structure):
    _fields_ = _sized((c_uint64, "usable_entries foreign_entries"))


class oa_workspace(Structure):
    _fields_ = _fields((c_uint64, "address bytes native_buffer native_offset"))


class oa_target(Structure):
    _fields_ = _fields((c_int, "kind"), (c_void_p, "handle"))


class oa_expr_input(Structure):
    _fields_ = _fields(
        (c_char_p, "name"), (oa_dtype, "scalar_dtype"), (c_double, "scalar"), (oa_tensor, "tensor")
    )


class oa_plan_desc(Structure):
    _fields_ = _sized(
        (oa_dtype, "dtype k_dtype v_dtype out_dtype compute_dtype bias_dtype"),
        (c_int32, "q_heads kv_heads qk_dim v_dim"),
        (c_bool, "causal window softcap alibi sinks dropout mask mask_by_position"),
        (c_int32, "mask_block_q mask_block_kv alignment"),
        (c_int64, "typical_batch typical_q_len typical_kv_len"),
        (c_char_p, "kernel kernel_settings score"),
        (POINTER(oa_expr_input), "score_inputs"),
        (c_size_t, "score_input_count"),
        (c_uint32, "passes"),
        (c_int32, "page_size"),
        (c_bool, "packed ring batch_invariant"),
        (oa_dtype, "grad_dtype"),
        (c_bool, "bias_gradient atomics broadcast_atomics"),
        (POINTER(c_char_p), "score_gradients"),
        (c_size_t, "score_gradient_count"),
        (c_void_p, "typical_mask"),
    )


class oa_mask_view(Structure):
    _fields_ = _sized(
        (c_int64, "batch heads q_len kv_len"),
        (c_int32, "block_q block_kv"),
        (oa_range, "rows full_runs partial_blocks tiles columns column_runs column_partials"),
    )


class oa_mask_desc(Structure):
    _fields_ = _sized(
        (c_int64, "batch heads q_len kv_len"),
        (c_int32, "block_q block_kv"),
        (oa_optional_i32, "q_offset kv_offset"),
        (c_uint64, "max_bytes"),
        (oa_tensor, "q_offsets kv_offsets"),
        (oa_allocator, "allocator"),
    )


class oa_mask_info(Structure):
    _fields_ = _sized(
        (c_int64, "batch heads q_len kv_len"),
        (c_int32, "block_q block_kv"),
        (c_uint64, "full_blocks partial_blocks tiles visible bytes"),
    )


class oa_mask_neighborhood(Structure):
    _fields_ = _sized(
        (c_int32, "rank"), (c_int32 * 3, "shape window dilation stride"), (c_bool * 3, "causal")
    )


class oa_mask_block_lists(Structure):
    _fields_ = _sized(
        (oa_tensor, "kv_num_blocks kv_indices full_kv_num_blocks full_kv_indices"),
        (oa_mask_fn, "visible"),
        (c_void_p, "user"),
    )


class oa_mask_options(Structure):
    _fields_ = _sized(
        (c_int32, "block_q block_kv"), (c_uint64, "max_bytes"), (oa_allocator, "allocator")
    )


class oa_mask_converter_desc(Structure):
    _fields_ = _sized(
        (oa_dtype, "dtype"), (c_bool, "ranges"), (c_int32, "block_q block_kv"), (c_bool, "columns")
    )


class oa_mask_convert_args(Structure):
    _fields_ = _sized(
        (c_int64, "q_len kv_len"),
        (oa_tensor, "source"),
        (c_int64, "max_partial_blocks"),
        (oa_range, "memory"),
    )


class oa_forward_args(Structure):
    _fields_ = _sized(
        (oa_tensor, "q k v out lse row_max"),
        (POINTER(oa_mask_view), "mask"),
        (oa_optional_f32, "scale softcap"),
        (oa_optional_i32, "window_left window_right kv_len q_offset kv_offset"),
        (oa_tensor, "kv_lens q_offsets kv_offsets alibi_slopes bias sinks"),
        (oa_optional_f32, "dropout"),
        (c_uint64, "seed"),
        (oa_tensor, "device_seed"),
        (c_uint32, "batch_base head_base"),
        (oa_workspace, "workspace"),
        (POINTER(oa_expr_input), "score_inputs"),
        (c_size_t, "score_input_count"),
        (oa_tensor, "q_starts kv_starts page_table k_scale v_scale"),
        (oa_optional_i32, "max_q_len max_kv_len"),
        (c_int32, "kv_splits"),
        (c_uint64, "max_part_flops part"),
    )


class oa_call_info(Structure):
    _fields_ = _sized(
        (c_char_p, "kernel kernel_settings passed_over"),
        (c_uint64, "workspace_bytes dispatches"),
        (c_char_p, "decode_base"),
        (c_int32, "kv_splits"),
        (c_uint64, "parts flops"),
    )


class oa_score_gradient(Structure):
    _fields_ = _fields((c_char_p, "name"), (oa_tensor, "gradient"))


class oa_backward_args(Structure):
    _fields_ = _sized(
        (POINTER(oa_forward_args), "forward"),
        (oa_tensor, "dout dlse dq dk dv dbias dsinks"),
        (POINTER(oa_score_gradient), "score_gradients"),
        (c_size_t, "score_gradient_count"),
        (c_bool, "accumulate"),
        (oa_workspace, "workspace"),
        (c_uint64, "max_part_flops part"),
    )


class oa_kv_append_args(Structure):
    _fields_ = _sized(
        (oa_tensor, "new_k new_v k v"),
        (oa_optional_i32, "kv_len"),
        (oa_tensor, "kv_lens q_starts kv_starts page_table k_scale v_scale"),
        (c_bool, "write_scales"),
        (oa_workspace, "workspace"),
    )


class oa_partial(Structure):
    _fields_ = _fields((oa_tensor, "out lse"))


class oa_merge_args(Structure):
    _fields_ = _sized(
        (POINTER(oa_partial), "parts"),
        (c_size_t, "part_count"),
        (oa_partial, "result"),
        (oa_workspace, "workspace"),
    )
