#include "cache.hpp"

#include <array>
#include <numeric>

#include "random.hpp"

namespace oa_test {
namespace {

constexpr int64_t per_sequence_stride = 12;

const std::optional<Scales> &scales_of(const Problem &problem, Role role) {
    return role == Role::k || problem.v_in_k ? problem.k_scales : problem.v_scales;
}

bool has(const std::string &axes, char axis) { return axes.find(axis) != std::string::npos; }

int64_t slot_of(const Problem &problem, int64_t key) {
    return problem.ring ? key % capacity_of(problem) : key;
}

// An axis of stride 0 holds one entry.
int64_t stored(const oa_tensor &tensor, int axis, int64_t count) {
    return tensor.strides[axis] == 0 ? std::min<int64_t>(count, 1) : count;
}

// Not powers of two, so that it shows whether a product is rounded.
Values varied_scales(uint64_t seed) {
    return [seed](int64_t batch, int64_t head, int64_t key, int64_t) {
        return 0.02 * static_cast<double>(1 + hash(seed, batch, head, key) % 23);
    };
}

std::vector<int32_t> shuffled_pages(int64_t count, uint64_t seed) {
    std::vector<int32_t> pages(count);
    std::iota(pages.begin(), pages.end(), 0);
    Random random(seed);
    for (int64_t i = count - 1; i > 0; i--) {
        std::swap(pages[i], pages[random.between(0, i)]);
    }
    return pages;
}

}  // namespace

oa_tensor per_sequence_tensor(const std::vector<int32_t> &values, int64_t count) {
    const uint64_t bytes = (values.size() - 1) * per_sequence_stride + sizeof(int32_t);
    oa_tensor tensor = oa_tensor_1d({0, bytes}, OA_I32, count);
    tensor.strides[0] = values.size() == 1 ? 0 : per_sequence_stride;
    return tensor;
}

void write_per_sequence(uint8_t *to, const std::vector<int32_t> &values) {
    for (size_t i = 0; i < values.size(); i++) {
        std::memcpy(to + i * per_sequence_stride, &values[i], sizeof(int32_t));
    }
}

oa_tensor page_table_of(const Problem &problem) {
    const int64_t batch = problem.shape.batch;
    const int64_t entries = capacity_of(problem) / problem.pages->size;
    oa_tensor table = oa_tensor_2d({}, OA_I32, batch, entries);
    table.strides[0] = (entries + 1) * 4;
    table.bytes = batch == 0 || entries == 0 ? 0 : batch * table.strides[0] - 4;
    return table;
}

oa_tensor scale_tensor_of(const Problem &problem, Role role) {
    const oa_tensor rows = tensor_of(problem, role);
    const auto size = [&](int axis) {
        return has(scales_of(problem, role)->single, "bht"[axis]) ? 1 : rows.shape[axis];
    };
    oa_tensor scales = oa_tensor_3d({}, OA_F32, size(0), size(1), size(2));
    if (role == Role::v) {  // heads innermost, so that K's strides will not do
        scales.strides[1] = 4;
        scales.strides[2] = 4 * size(1);
    }
    scales.bytes = 4 * size(0) * size(1) * size(2);
    return scales;
}

bool is_lost(const Problem &problem, int64_t batch, int64_t key) {
    return problem.pages && std::ranges::any_of(problem.pages->lost, [&](const LostPage &lost) {
               return lost.batch == batch &&
                      lost.entry == slot_of(problem, key) / problem.pages->size;
           });
}

RowSource::RowSource(const Problem &problem, Role role)
    : problem_(problem),
      tensor_(tensor_of(problem, role)),
      values_(values_of(problem, role)),
      scales_(role == Role::q ? std::nullopt : scales_of(problem, role)) {
    if (scales_ && !scales_->values) {
        scales_->values = varied_scales(hash(problem.seed, role == Role::k || problem.v_in_k));
    }
}

// Keys that share an element of the scales' tensor must get the same value.
float RowSource::scale(const RowIndex &at) const {
    if (!scales_) {
        return 1;
    }
    const bool by_token = !has(scales_->single, 't');
    const bool by_first_axis = problem_.kv_packing ? by_token : !has(scales_->single, 'b');
    const int64_t page_size = problem_.pages ? problem_.pages->size : INT64_MAX;
    const int64_t slot = slot_of(problem_, at.row);
    const bool is_shared = problem_.pages && slot / page_size < problem_.pages->shared;
    int64_t key = at.row;
    if (!by_token || !by_first_axis) {
        key = (by_token ? slot % page_size : 0) + (by_first_axis ? slot - slot % page_size : 0);
    }
    return static_cast<float>(scales_->values(by_first_axis && !is_shared ? at.batch : 0,
                                              has(scales_->single, 'h') ? 0 : at.head, key, 0));
}

void RowSource::store(const RowIndex &at, uint8_t *to) const {
    const int64_t dim = tensor_.shape[3];
    const float divisor = scale(at);
    std::array<double, OA_MAX_HEAD_DIM> row;
    for (int64_t d = 0; d < dim; d++) {
        const double value = values_(at.batch, at.head, at.row, d);
        row[d] = scales_ && value != 0 ? static_cast<float>(value) / divisor : value;
    }
    MUST(oa_convert(to, tensor_.dtype, row.data(), OA_F64, dim, &error));
}

Placement::Placement(const Problem &problem) : problem_(problem) {
    for (int64_t batch = 0; batch < problem.shape.batch; batch++) {
        sequences_.push_back(sequence_of(problem, batch));
    }
    if (problem.pages) {
        deal_pages();
    }
}

void Placement::deal_pages() {
    const Pages &pages = *problem_.pages;
    const auto pool = static_cast<int32_t>(tensor_of(problem_, Role::k).shape[0]);
    const std::vector<int32_t> order = shuffled_pages(pool, pages.seed);
    Random random(pages.seed);
    int64_t dealt = pages.shared;
    for (const Sequence &sequence : sequences_) {
        std::vector<int32_t> &row = table_.emplace_back(capacity_of(problem_) / pages.size);
        const auto batch = std::ssize(table_) - 1;
        for (int64_t entry = 0; entry < std::ssize(row); entry++) {
            if (entry * pages.size >= sequence.kv_len ||
                is_lost(problem_, batch, entry * pages.size)) {
                // The last page to be dealt is usually spare, and so holds NaN.
                const int32_t last = order.empty() ? 0 : order.back();
                row[entry] = random.pick({last, last, 0, -1, pool, INT32_MAX, INT32_MIN});
            } else {
                row[entry] = order.at(entry < pages.shared ? entry : dealt++);
            }
        }
    }
    for (const LostPage &lost : pages.lost) {
        table_.at(lost.batch).at(lost.entry) = lost.id;
    }
}

std::optional<RowIndex> Placement::of(Role role, const RowIndex &at) const {
    const Sequence &sequence = sequences_[at.batch];
    if (role == Role::q) {
        return RowIndex{problem_.q_packing ? 0 : at.batch, at.head, sequence.q_first + at.row};
    }
    const int64_t slot = slot_of(problem_, at.row);
    if (!problem_.pages) {
        return RowIndex{problem_.kv_packing ? 0 : at.batch, at.head, sequence.kv_first + slot};
    }
    if (is_lost(problem_, at.batch, at.row)) {
        return std::nullopt;
    }
    const int64_t size = problem_.pages->size;
    return RowIndex{table_[at.batch][slot / size], at.head, slot % size};
}

void Placement::write_table(uint8_t *table) const {
    for (int64_t batch = 0; batch < std::ssize(table_); batch++) {
        const auto *row = reinterpret_cast<const uint8_t *>(table_[batch].data());
        std::copy_n(row, 4 * table_[batch].size(),
                    table + batch * page_table_of(problem_).strides[0]);
    }
}

void Placement::write(Role role, uint8_t *rows, uint8_t *scales) const {
    const oa_tensor tensor = tensor_of(problem_, role);
    const oa_tensor of_scales = scales != nullptr ? scale_tensor_of(problem_, role) : oa_tensor{};
    const RowSource source(problem_, role);
    if (problem_.zero_unused_keys) {
        std::fill_n(rows, tensor.bytes, 0);
        std::fill_n(scales, of_scales.bytes, 0);
    }
    const auto write_row = [&](const RowIndex &at) {
        const std::optional<RowIndex> to = of(role, at);
        if (to) {
            source.store(at, rows + offset_of(tensor, *to));
        }
        if (to && scales != nullptr) {
            const int64_t *shape = of_scales.shape;
            const RowIndex own{to->batch % shape[0], to->head % shape[1], to->row % shape[2]};
            const float scale = source.scale(at);
            std::memcpy(scales + offset_of(of_scales, own), &scale, sizeof scale);
        }
    };
    const bool sequences_coincide = has(layout_of(problem_, role).repeat, 'b');
    int64_t written = 0;  // tokens that an earlier sequence has left in shared memory
    for (int64_t batch = 0; batch < problem_.shape.batch; batch++) {
        const Sequence &sequence = sequences_[batch];
        const int64_t first = role == Role::q ? written : std::max(written, sequence.oldest_key);
        const int64_t end = stored(tensor, 2, role == Role::q ? sequence.q_len : sequence.kv_len);
        for (int64_t head = 0; head < stored(tensor, 1, tensor.shape[1]); head++) {
            for (int64_t token = first; token < end; token++) {
                write_row({batch, head, token});
            }
        }
        written = sequences_coincide ? std::max(written, end) : 0;
    }
}

}  // namespace oa_test
