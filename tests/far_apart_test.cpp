// Strides that carry offsets past 32 bits. Each index of one axis has a slab of memory, which holds
// its part of every tensor.
#include <utility>

#include "support/fixture.hpp"

namespace oa_test {
namespace {

constexpr int64_t slab_capacity = 1 << 20;
constexpr int64_t past_4_gib = (int64_t{1} << 32) + slab_capacity;

// Evenly spaced, or none if the device cannot provide them.
struct Slabs {
    std::vector<Buffer> buffers;
    std::vector<std::pair<oa_buffer *, uint64_t>> places;  // with the offset in each

    [[nodiscard]] uint64_t address(int64_t index) const {
        return oa_buffer_range(places[index].first).address + places[index].second;
    }

    // Null if the device has no room.
    oa_buffer *allocate(oa_device *device, int64_t bytes) {
        oa_buffer *buffer = nullptr;
        oa_error error{};
        if (oa_buffer_create(device, bytes, &buffer, &error) != OA_OK) {
            EXPECT_EQ(error.status, OA_ERROR_OUT_OF_DEVICE_MEMORY) << error.message;
        }
        return buffers.emplace_back(buffer).get();
    }
};

Slabs in_one_buffer(oa_device *device, int64_t count, int64_t stride) {
    Slabs slabs;
    oa_buffer *buffer = slabs.allocate(device, (count - 1) * stride + slab_capacity);
    for (int64_t index = 0; buffer != nullptr && index < count; index++) {
        slabs.places.emplace_back(buffer, index * stride);
    }
    return slabs;
}

// Where a buffer is limited to 4 GiB or less, two of several still lie far enough apart. A tensor
// then spans memory that is not its own, but has no element there.
Slabs in_two_buffers(oa_device *device, int64_t least_stride) {
    Slabs slabs;
    std::vector<std::pair<uint64_t, oa_buffer *>> by_address;
    for (int i = 0; i < 6; i++) {
        if (oa_buffer *buffer = slabs.allocate(device, least_stride / 4)) {
            by_address.emplace_back(oa_buffer_range(buffer).address, buffer);
        }
    }
    std::sort(by_address.begin(), by_address.end());
    if (!by_address.empty() &&
        std::cmp_greater_equal(by_address.back().first - by_address.front().first, least_stride)) {
        slabs.places = {{by_address.front().second, 0}, {by_address.back().second, 0}};
    }
    return slabs;
}

Slabs make_slabs(oa_device *device, int64_t count, int64_t stride) {
    Slabs slabs = in_one_buffer(device, count, stride);
    return slabs.places.empty() && count == 2 ? in_two_buffers(device, stride) : std::move(slabs);
}

struct Part {
    uint8_t *host;
    int64_t bytes;   // for each index
    int64_t offset;  // in a slab
};

// Runs a call whose tensors are on the host, with `axis` outermost, from the slabs instead.
void run_in_slabs(const oa_plan *plan, oa_forward_args args, int axis, const Slabs &slabs) {
    const int64_t count = std::ssize(slabs.places);
    std::vector<Part> parts;
    int64_t slab_bytes = 0;
    for (oa_tensor *tensor : {&args.q, &args.k, &args.v, &args.out, &args.lse, &args.row_max}) {
        parts.push_back({host_pointer(tensor->address), tensor->strides[axis], slab_bytes});
        tensor->address = slabs.address(0) + slab_bytes;
        tensor->bytes = slabs.address(count - 1) + slab_capacity - tensor->address;
        slab_bytes += round_up(tensor->strides[axis], 16);
        tensor->strides[axis] = static_cast<int64_t>(slabs.address(1) - slabs.address(0));
    }
    std::vector<uint8_t> slab(slab_bytes);
    for (int64_t index = 0; index < count; index++) {
        for (const Part &part : parts) {
            std::copy_n(part.host + index * part.bytes, part.bytes, &slab[part.offset]);
        }
        const auto [buffer, offset] = slabs.places[index];
        MUST(oa_buffer_upload(buffer, offset, slab.data(), slab.size(), &error));
    }
    MUST(oa_forward(plan, &args, nullptr, &error));
    for (int64_t index = 0; index < count; index++) {
        const auto [buffer, offset] = slabs.places[index];
        MUST(oa_buffer_download(buffer, offset, slab.data(), slab.size(), &error));
        for (const Part &part : parts) {
            std::copy_n(&slab[part.offset], part.bytes, part.host + index * part.bytes);
        }
    }
}

class FarApart : public KernelTest {
protected:
    // The first axis of `order` gets the stride.
    void check_axis(const Shape &shape, const std::string &order, int64_t stride) {
        const Layout layout{order};
        const Problem problem{.shape = shape,
                              .q_layout = layout,
                              .k_layout = layout,
                              .v_layout = layout,
                              .out_layout = layout,
                              .summary_layout = layout};
        const Plan plan = plan_for(problem);
        ASSERT_TRUE(plan);
        const auto axis = static_cast<int>(std::string("bht").find(order[0]));
        const int64_t count = tensor_of(problem, Role::q).shape[axis];
        const Slabs slabs = make_slabs(device(), count, stride);
        if (slabs.places.empty()) {
            GTEST_SKIP() << "the device has no buffer of over 4 GiB";
        }
        // The reference device's memory is the host's, so it can stage the call.
        const Plan host_plan = make_plan(reference_device(), plan_desc_of(problem, nullptr));
        Call host(reference_device(), host_plan.get(), problem);
        run_in_slabs(plan.get(), host.args, axis, slabs);
        EXPECT_TRUE(within_bounds(problem, host.collect(), expected(problem)))
            << "with a stride of " << stride << " on axis " << axis << " of " << context(problem);
    }

    // Each page of the pool has a slab, and the other tensors lie together.
    void check_pages(const Problem &problem, int64_t stride) {
        const Plan plan = plan_for(problem);
        if (!plan) {
            return;
        }
        const int64_t count = *problem.pages->pool;
        const Slabs slabs = make_slabs(device(), count, stride);
        if (slabs.places.empty()) {
            GTEST_SKIP() << "the device has no buffer of over 4 GiB";
        }
        const Plan host_plan = make_plan(reference_device(), plan_desc_of(problem, nullptr));
        const Call host(reference_device(), host_plan.get(), problem);
        Call call(device(), plan.get(), problem);
        int64_t offset = 0;
        for (const auto member : {&oa_forward_args::k, &oa_forward_args::v}) {
            const oa_tensor &from = host.args.*member;
            for (int64_t page = 0; page < count; page++) {
                const auto [buffer, start] = slabs.places[page];
                MUST(oa_buffer_upload(buffer, start + offset,
                                      host_pointer(from.address + page * from.strides[0]),
                                      from.strides[0], &error));
            }
            oa_tensor &to = call.args.*member;
            to.address = slabs.address(0) + offset;
            to.bytes = slabs.address(count - 1) + slab_capacity - to.address;
            to.strides[0] = static_cast<int64_t>(slabs.address(1) - slabs.address(0));
            offset += from.strides[0];
        }
        EXPECT_TRUE(within_bounds(problem, call.run(), expected(problem)))
            << "with a stride of " << stride << " between the pages of " << context(problem);
    }
};
OA_INSTANTIATE(FarApart, all_kernels());

TEST_P(FarApart, ByOneStride) {
    check_axis({2, 2, 2, 70, 70, 64}, "bht", past_4_gib);
    check_axis({2, 2, 2, 70, 70, 64}, "hbt", past_4_gib);
    check_axis({1, 2, 2, 2, 2, 64}, "tbh", past_4_gib);
}

TEST_P(FarApart, ByStridesThatFitThirtyTwoBits) {
    check_axis({3, 2, 2, 70, 70, 64}, "bht", past_4_gib / 2);
    check_axis({1, 2, 2, 130, 130, 64}, "tbh", past_4_gib / 128);
}

Problem in_pages(int64_t count) {
    return {.shape = {1, 4, 2, 3, 16 * count - 5, 64}, .pages = Pages{.size = 16, .pool = count}};
}

TEST_P(FarApart, PagesByOneStride) { check_pages(in_pages(2), past_4_gib); }

TEST_P(FarApart, PagesByAStrideThatFitsThirtyTwoBits) {
    check_pages(in_pages(17), past_4_gib / 16);
}

}  // namespace
}  // namespace oa_test
