#include "append.hpp"

#include "cache.hpp"

namespace oa_test {
namespace {

Scales largest_over_448(const Values &values, int32_t dim) {
    return {"", [=](int64_t batch, int64_t head, int64_t key, int64_t) {
                double largest = 0;
                for (int32_t d = 0; d < dim; d++) {
                    largest = std::max(largest, std::abs(values(batch, head, key, d)));
                }
                return largest / 448;
            }};
}

// Laid out like Q, but with the KV heads.
oa_tensor new_rows_of(Problem problem, oa_dtype dtype, int32_t dim) {
    problem.shape.q_heads = problem.shape.kv_heads;
    problem.shape.dim = dim;
    problem.types.q = dtype;
    return tensor_of(problem, Role::q);
}

// Unlike forward, an append does not clamp it: rows past the capacity are dropped.
int64_t given_length(const Problem &problem, int64_t batch) {
    return problem.kv_lens.empty() ? sequence_of(problem, batch).kv_len : problem.kv_lens[batch];
}

}  // namespace

Problem as_appended(Problem problem, const NewRows &rows) {
    problem.k = rounded(values_of(problem, Role::k), rows.k_dtype);
    problem.v = rounded(values_of(problem, Role::v), rows.v_dtype);
    if (rows.write_scales && problem.types.k == OA_F8_E4M3) {
        problem.k_scales = largest_over_448(problem.k, problem.shape.dim);
    }
    if (rows.write_scales && problem.types.v == OA_F8_E4M3 && !problem.v_in_k) {
        problem.v_scales = largest_over_448(problem.v, problem.shape.v_dim);
    }
    return problem;
}

Append::Append(oa_device *device, const oa_plan *plan, const Problem &problem, const NewRows &rows)
    : plan_(plan), memory_(device, problem.separate_buffers) {
    const Shape &shape = problem.shape;
    const int64_t shift = problem.q_layout.shift;
    place(args.new_k, "new_k", new_rows_of(problem, rows.k_dtype, shape.dim), shift);
    place(args.k, "k", tensor_of(problem, Role::k), problem.k_layout.shift);
    if (!problem.v_in_k) {
        place(args.new_v, "new_v", new_rows_of(problem, rows.v_dtype, shape.v_dim), shift);
        place(args.v, "v", tensor_of(problem, Role::v), problem.v_layout.shift);
    }
    if (!problem.kv_lens.empty()) {
        place(args.kv_lens, "kv_lens", per_sequence_tensor(problem.kv_lens, shape.batch), 4);
    }
    if (problem.q_packing) {
        place(args.q_starts, "q_starts",
              per_sequence_tensor(problem.q_packing->starts, shape.batch + 1), 4);
    }
    if (problem.kv_packing) {
        place(args.kv_starts, "kv_starts",
              per_sequence_tensor(problem.kv_packing->starts, shape.batch + 1), 4);
    }
    if (problem.pages) {
        place(args.page_table, "page_table", page_table_of(problem), 4);
    }
    if (problem.k_scales) {
        place(args.k_scale, "k_scale", scale_tensor_of(problem, Role::k), 4);
    }
    if (problem.v_scales) {
        place(args.v_scale, "v_scale", scale_tensor_of(problem, Role::v), 4);
    }
    args.kv_len = args_of(problem).kv_len;
    args.write_scales = rows.write_scales;
    workspace_ = memory_.add("the workspace", OA_MIN_WORKSPACE_BYTES);
    load(problem);
    for (const Placed &placed : placed_) {
        placed.tensor->address = memory_.range(placed.region).address;
    }
    args.workspace = memory_.workspace(workspace_);
}

void Append::place(oa_tensor &tensor, const char *name, const oa_tensor &shape, int64_t shift) {
    tensor = shape;
    placed_.push_back({&tensor, name, memory_.add(name, tensor.bytes, shift)});
}

// Null if the call has no such tensor.
uint8_t *Append::host(const oa_tensor &tensor) {
    const auto found = std::ranges::find(placed_, &tensor, &Placed::tensor);
    return found != placed_.end() ? memory_.host(found->region) : nullptr;
}

void Append::load(const Problem &problem) {
    for (const Placed &placed : placed_) {
        memory_.clear(placed.region);
    }
    write_per_sequence(host(args.kv_lens), problem.kv_lens);
    if (problem.q_packing) {
        write_per_sequence(host(args.q_starts), problem.q_packing->starts);
    }
    if (problem.kv_packing) {
        write_per_sequence(host(args.kv_starts), problem.kv_packing->starts);
    }
    const Placement placement(problem);
    placement.write_table(host(args.page_table));
    placement.write(Role::k, host(args.k), host(args.k_scale));
    if (!problem.v_in_k) {
        placement.write(Role::v, host(args.v), host(args.v_scale));
    }
    for (const oa_tensor *written : {&args.k, &args.v, &args.k_scale, &args.v_scale}) {
        if (const uint8_t *bytes = host(*written)) {
            std::ranges::find(placed_, written, &Placed::tensor)
                ->wanted.assign(bytes, bytes + written->bytes);
        }
    }
    move_out_new_rows(problem, Role::k);
    if (!problem.v_in_k) {
        move_out_new_rows(problem, Role::v);
    }
    memory_.upload();
}

void Append::move_out_new_rows(const Problem &problem, Role role) {
    const oa_tensor &source = role == Role::k ? args.new_k : args.new_v;
    const oa_tensor &cache = role == Role::k ? args.k : args.v;
    const oa_tensor &scales = role == Role::k ? args.k_scale : args.v_scale;
    const Placement placement(problem);
    const Values values = values_of(problem, role);
    std::vector<double> row(cache.shape[3]);
    for (int64_t batch = 0; batch < problem.shape.batch; batch++) {
        const Sequence sequence = sequence_of(problem, batch);
        for (int64_t index = 0; index < sequence.q_len * cache.shape[1]; index++) {
            const RowIndex at{batch, index / sequence.q_len, index % sequence.q_len};
            const int64_t key = given_length(problem, batch) - sequence.q_len + at.row;
            for (int64_t d = 0; d < cache.shape[3]; d++) {
                row[d] = values(batch, at.head, key, d);
            }
            MUST(oa_convert(host(source) + offset_of(source, *placement.of(Role::q, at)),
                            source.dtype, row.data(), OA_F64, row.size(), &error));
            const bool has_slot = key >= sequence.oldest_key && key < sequence.kv_len;
            const auto slot = has_slot ? placement.of(role, {batch, at.head, key}) : std::nullopt;
            if (slot) {
                std::fill_n(host(cache) + offset_of(cache, *slot),
                            oa_dtype_bytes(cache.dtype, row.size()), 0xff);
            }
            if (slot && args.write_scales && cache.dtype == OA_F8_E4M3) {
                std::fill_n(host(scales) + offset_of(scales, *slot), sizeof(float), 0xff);
            }
        }
    }
}

void Append::send(const oa_target *target) const {
    MUST(oa_kv_append(plan_, &args, target, &error));
}

void Append::expect_appended() {
    memory_.download();
    for (const Placed &placed : placed_) {
        std::vector<uint8_t> actual(placed.wanted.size());
        memory_.take(placed.region, 0, actual.data(), actual.size());
        const auto [got, wanted] = std::ranges::mismatch(actual, placed.wanted);
        if (got != actual.end()) {
            const int64_t *strides = placed.tensor->strides;
            ADD_FAILURE() << "byte " << got - actual.begin() << " of " << placed.name
                          << ", whose strides are " << strides[0] << ',' << strides[1] << ','
                          << strides[2] << ", is " << +*got << " and not " << +*wanted;
        }
    }
    memory_.ignore(workspace_);
    memory_.expect_rest_unchanged();
}

void Append::expect_only_the_cache_written() {
    memory_.download();
    for (const Placed &placed : placed_) {
        if (!placed.wanted.empty()) {
            memory_.ignore(placed.region);
        }
    }
    memory_.ignore(workspace_);
    memory_.expect_rest_unchanged();
}

void Append::expect_nothing_written() {
    memory_.download();
    memory_.expect_rest_unchanged();
}

}  // namespace oa_test
