// A source for a mask converter, and its call laid out in a device's memory.
#ifndef OA_TESTS_MASK_CONVERSION_HPP
#define OA_TESTS_MASK_CONVERSION_HPP

#include <array>

#include "mask_support.hpp"
#include "support/memory.hpp"
#include "support/problem.hpp"

namespace oa_test {

using host_masks::Bytes;
using Converter = std::unique_ptr<oa_mask_converter, Destroy<oa_mask_converter_destroy>>;
using Axes = std::array<int64_t, 4>;

// A converter's input, on the host.
struct Source {
    int64_t q_len = 0;
    int64_t kv_len = 0;
    oa_tensor tensor{};
    Bytes bytes{};
    int64_t shift = 0;  // from a 16-byte boundary
    int32_t block_q = 128;
    int32_t block_kv = 128;
    int64_t max_partial_blocks = 0;
    bool columns = false;

    // `order` names the axes, outermost first, and those it lacks have stride 0. `gap` elements
    // follow each run of the innermost.
    void lay_out(oa_dtype dtype, Axes shape, const std::string &order = "bhtk", int64_t gap = 0) {
        tensor = {.dtype = dtype, .rank = 4};
        std::ranges::copy(shape, tensor.shape);
        int64_t stride = size_of(dtype);
        int64_t span = stride;
        for (auto name = order.rbegin(); name != order.rend(); ++name) {
            const size_t axis = std::string_view("bhtk").find(*name);
            tensor.strides[axis] = stride;
            span += stride * (shape[axis] - 1);
            stride *= shape[axis] + (name == order.rbegin() ? gap : 0);
        }
        bytes.assign(std::ranges::min(shape) == 0 ? 0 : span, 0x3c);  // gaps read as visible
    }

    // `bits` gives each element, and must not depend on an axis of stride 0.
    void fill(const std::function<uint32_t(int64_t, int64_t, int64_t, int64_t)> &bits) {
        const int64_t *shape = tensor.shape;
        const int64_t *strides = tensor.strides;
        for (int64_t row = 0; row < shape[0] * shape[1] * shape[2]; row++) {
            const Axes at{row / shape[2] / shape[1], row / shape[2] % shape[1], row % shape[2]};
            const int64_t first = at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2];
            for (int64_t last = 0; last < shape[3]; last++) {
                const uint32_t value = bits(at[0], at[1], at[2], last);
                std::memcpy(&bytes[first + last * strides[3]], &value, size_of(tensor.dtype));
            }
        }
    }

    // Its index on an axis that may repeat.
    [[nodiscard]] int64_t own(int axis, int64_t index) const {
        return tensor.shape[axis] > 1 && tensor.strides[axis] != 0 ? index : 0;
    }

    [[nodiscard]] oa_mask_desc desc() const {
        return OA_MASK_DESC(.batch = own(0, tensor.shape[0] - 1) + 1,
                            .heads = own(1, tensor.shape[1] - 1) + 1, .q_len = q_len,
                            .kv_len = kv_len, .block_q = block_q, .block_kv = block_kv);
    }
};

inline Source dense(oa_dtype dtype, Axes shape, const std::string &order = "bhtk",
                    int64_t gap = 0) {
    Source source{.q_len = shape[2], .kv_len = shape[3]};
    source.lay_out(dtype, shape, order, gap);
    return source;
}

// One of the encodings of a visible or a hidden element, those next to the threshold included.
inline uint32_t encoded(oa_dtype dtype, bool visible, uint64_t choice) {
    using Six = std::array<uint32_t, 6>;
    static constexpr Six f32[] = {
        {0xff800000, 0xce6e6b28, 0xff7fffff, 0x7f800001, 0x7fffffff, 0xffc00000},
        {0, 0x80000000, 0xce6e6b27, 0x7f800000, 0x4e6e6b28, 1}};
    static constexpr Six f16[] = {{0xfc00, 0xfc01, 0xffff, 0x7c01, 0x7e00, 0x7fff},
                                  {0, 0x8000, 0xfbff, 0x7c00, 0x3c00, 1}};
    static constexpr Six bf16[] = {{0xff80, 0xce6f, 0xff7f, 0x7f81, 0x7fff, 0xffff},
                                   {0, 0x8000, 0xce6e, 0x7f80, 0x4e6f, 1}};
    static constexpr Six flags[] = {{}, {1, 2, 0x40, 0x7f, 0x80, 0xff}};
    const Six *table = dtype == OA_F32    ? f32
                       : dtype == OA_F16  ? f16
                       : dtype == OA_BF16 ? bf16
                                          : flags;
    return table[visible ? 1 : 0][choice % 6];
}

// Fills a dense source, and gives the host's mask of the same elements.
inline HostMask draw(Source &source, const Visible &visible) {
    const auto own = [&](int64_t b, int64_t h, int64_t q, int64_t kv) {
        return visible(source.own(0, b), source.own(1, h), source.own(2, q), source.own(3, kv));
    };
    source.fill([&](int64_t b, int64_t h, int64_t q, int64_t kv) {
        return encoded(source.tensor.dtype, own(b, h, q, kv), hash(1, b, h, q, kv));
    });
    return host_masks::from_rule(source.desc(), own);
}

// A source and the memory for its view, each in a buffer of exactly its size.
class Conversion {
public:
    Conversion(oa_device *device, const Source &source) : memory_(device, true) {
        const bool ranges = source.tensor.dtype == OA_I32;
        const oa_mask_converter_desc desc =
            OA_MASK_CONVERTER_DESC(.dtype = ranges ? OA_DTYPE_NONE : source.tensor.dtype,
                                   .ranges = ranges, .block_q = source.block_q,
                                   .block_kv = source.block_kv, .columns = source.columns);
        oa_mask_converter *made = nullptr;
        MUST(oa_mask_converter_create(device, &desc, &made, &error));
        converter.reset(made);
        args = OA_MASK_CONVERT_ARGS(.q_len = source.q_len, .kv_len = source.kv_len,
                                    .source = source.tensor,
                                    .max_partial_blocks = source.max_partial_blocks);
        uint64_t bytes = 0;
        MUST(oa_mask_convert_query(made, &args, &bytes, &error));
        source_ = memory_.add("the source", source.bytes.size(), source.shift);
        lists_ = memory_.add("the view", bytes);
        load(source);
        args.source.address = memory_.range(source_).address;
        args.source.bytes = source.bytes.size();
        args.memory = memory_.range(lists_);
    }

    Converter converter;
    oa_mask_convert_args args{};
    oa_mask_view view = OA_MASK_VIEW();

    // Also fills the view's memory with NaN again.
    void load(const Source &source) {
        std::ranges::copy(source.bytes, memory_.host(source_));
        memory_.upload();
    }

    void send(const oa_target *target = nullptr) {
        MUST(oa_mask_convert(converter.get(), &args, target, &view, &error));
    }

    // The view's memory. Fails the test if any other byte has changed.
    Bytes collect() {
        Bytes lists(args.memory.bytes);
        memory_.download();
        if (!lists.empty()) {
            memory_.take(lists_, 0, lists.data(), lists.size());
        }
        memory_.expect_rest_unchanged();
        return lists;
    }

    void expect_nothing_written() {
        memory_.download();
        memory_.expect_rest_unchanged();
    }

private:
    Memory memory_;
    Memory::Region source_ = 0;
    Memory::Region lists_ = 0;
};

}  // namespace oa_test

#endif
