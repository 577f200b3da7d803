// A problem as text, complete enough to rebuild it from a failure message.
#include "problem.hpp"

namespace oa_test {
namespace {

constexpr size_t most_listed = 16;

template <typename T>
void print(std::ostream &text, const char *name, const std::optional<T> &value) {
    if (value) {
        text << ' ' << name << '=' << *value;
    }
}

void print(std::ostream &text, const char *name, const std::vector<int32_t> &values) {
    if (values.empty()) {
        return;
    }
    text << ' ' << name << '=';
    for (size_t i = 0; i < std::min(values.size(), most_listed); i++) {
        text << (i == 0 ? "[" : ",") << values[i];
    }
    text << (values.size() > most_listed ? ",...]" : "]");
}

void print(std::ostream &text, const char *name, bool flag) {
    if (flag) {
        text << ' ' << name;
    }
}

void print_tensor(std::ostream &text, const char *name, const Problem &problem, Role role) {
    const oa_tensor tensor = tensor_of(problem, role);
    text << ' ' << name << '=' << oa_dtype_name(tensor.dtype) << '(' << tensor.strides[0] << ','
         << tensor.strides[1] << ',' << tensor.strides[2] << ')';
    if (layout_of(problem, role).shift != 0) {
        text << '+' << layout_of(problem, role).shift;
    }
}

void print_mask(std::ostream &text, const Mask &mask) {
    text << "\n  mask \"" << mask.name << "\" batch=" << mask.batch << " heads=" << mask.heads
         << " block=" << mask.block_q << 'x' << mask.block_kv << " built at " << mask.built_block_q
         << 'x' << mask.built_block_kv;
    if (mask.positions) {
        text << " positions=" << mask.positions->q_len << 'x' << mask.positions->kv_len;
    }
    print(text, "edited", static_cast<bool>(mask.edit));
}

void print(std::ostream &text, const char *name, const std::optional<Packing> &packing) {
    if (packing) {
        print(text, name, packing->starts);
        text << "/of:" << packing->tokens;
    }
}

void print(std::ostream &text, const char *name, const std::optional<Scales> &scales) {
    if (scales) {
        text << ' ' << name << "/single:" << scales->single;
    }
}

void print_cache(std::ostream &text, const Problem &problem) {
    print(text, "q_starts", problem.q_packing);
    print(text, "kv_starts", problem.kv_packing);
    if (problem.pages) {
        const Pages &pages = *problem.pages;
        text << " page_size=" << pages.size << "/pool:" << tensor_of(problem, Role::k).shape[0]
             << "/seed:" << pages.seed << "/shared:" << pages.shared;
        for (const LostPage &lost : pages.lost) {
            text << " table[" << lost.batch << ',' << lost.entry << "]=" << lost.id;
        }
    }
    print(text, "ring", problem.ring);
    print(text, "max_kv_len", problem.max_kv_len);
    print(text, "k_scale", problem.k_scales);
    print(text, "v_scale", problem.v_scales);
    print(text, "v-in-k", problem.v_in_k);
    if (problem.kv_splits != 0) {
        text << " kv_splits=" << problem.kv_splits;
    }
    print(text, "batch-invariant", problem.batch_invariant);
}

void print_backward(std::ostream &text, const Problem &problem) {
    const Backward &backward = *problem.backward;
    text << "\n  backward:";
    print_tensor(text, "dout", problem, Role::dout);
    if (backward.dq) {
        print_tensor(text, "dq", problem, Role::dq);
    }
    if (backward.dk_and_dv) {
        print_tensor(text, "dk", problem, Role::dk);
        print_tensor(text, "dv", problem, Role::dv);
    }
    print(text, "dlse", static_cast<bool>(backward.dlse));
    print(text, "dbias", backward.dbias);
    print(text, "dsinks", backward.dsinks);
    print(text, "accumulate", backward.accumulate);
    print(text, "atomics", backward.atomics);
    for (const char *name : backward.score_gradients) {
        text << ' ' << name;
    }
}

}  // namespace

std::string describe(const Problem &problem) {
    const Shape &shape = problem.shape;
    std::ostringstream text;
    text << "  batch=" << shape.batch << " heads=" << shape.q_heads << '/' << shape.kv_heads
         << " q_len=" << shape.q_len << " capacity=" << shape.kv_len << " dim=" << shape.dim << '/'
         << shape.v_dim << " compute=" << oa_dtype_name(problem.types.compute)
         << " alignment=" << alignment_of(problem) << " seed=" << problem.seed;
    print(text, "causal", problem.causal);
    print(text, "window_left", problem.window_left);
    print(text, "window_right", problem.window_right);
    print(text, "scale", problem.scale);
    print(text, "softcap", problem.softcap);
    print(text, "kv_len", problem.kv_len);
    print(text, "q_offset", problem.q_offset);
    print(text, "kv_offset", problem.kv_offset);
    print(text, "kv_lens", problem.kv_lens);
    print(text, "q_offsets", problem.q_offsets);
    print(text, "kv_offsets", problem.kv_offsets);
    print(text, "alibi", !problem.alibi_slopes.empty());
    print(text, "sinks", !problem.sinks.empty());
    if (problem.bias) {
        text << " bias=" << oa_dtype_name(problem.bias->dtype)
             << "/single:" << problem.bias->single;
    }
    if (problem.dropout) {
        text << " dropout=" << problem.dropout->share << "/seed:" << problem.dropout->seed;
    }
    print_cache(text, problem);
    print(text, "no-lse", !problem.lse);
    print(text, "no-row-max", !problem.row_max);
    print(text, "hints", problem.hints);
    print(text, "own-values", problem.q || problem.k || problem.v);
    text << "\n  strides:";
    print_tensor(text, "q", problem, Role::q);
    print_tensor(text, "k", problem, Role::k);
    print_tensor(text, "v", problem, Role::v);
    print_tensor(text, "out", problem, Role::out);
    print_tensor(text, "lse", problem, Role::lse);
    if (problem.backward) {
        print_backward(text, problem);
    }
    if (problem.score) {
        text << "\n  score: " << problem.score->text;
    }
    if (problem.mask) {
        print_mask(text, *problem.mask);
    }
    return text.str();
}

}  // namespace oa_test
