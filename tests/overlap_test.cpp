// A result may interleave with other tensors, but may not share a byte with one.
#include "support/call.hpp"
#include "support/devices.hpp"
#include "support/random.hpp"

namespace oa_test {
namespace {

constexpr int64_t arena_bytes = 4096;

// Adds one to `uses` for every byte of every element.
void mark(const oa_tensor &tensor, uint64_t base, std::vector<int> &uses) {
    const int64_t row_bytes = size_of(tensor.dtype) * (tensor.rank == 4 ? tensor.shape[3] : 1);
    for (int64_t batch = 0; batch < tensor.shape[0]; batch++) {
        for (int64_t head = 0; head < tensor.shape[1]; head++) {
            for (int64_t token = 0; token < tensor.shape[2]; token++) {
                const int64_t row = batch * tensor.strides[0] + head * tensor.strides[1] +
                                    token * tensor.strides[2];
                for (int64_t byte = 0; byte < row_bytes; byte++) {
                    uses.at(tensor.address - base + row + byte)++;
                }
            }
        }
    }
}

bool results_share_a_byte(const oa_forward_args &args, uint64_t base) {
    std::vector<int> reads(arena_bytes);
    std::vector<int> writes(arena_bytes);
    mark(args.q, base, reads);
    mark(args.out, base, writes);
    mark(args.lse, base, writes);
    for (int64_t byte = 0; byte < arena_bytes; byte++) {
        if (writes[byte] > 1 || (writes[byte] == 1 && reads[byte] > 0)) {
            return true;
        }
    }
    return false;
}

void scatter(Random &random, uint64_t base, oa_tensor &tensor) {
    const int64_t element = size_of(tensor.dtype);
    const int64_t offset = element * random.between(0, 200 / element);
    tensor.address = base + offset;
    tensor.bytes = arena_bytes - offset;
    for (int axis = 0; axis < 3; axis++) {
        tensor.strides[axis] = element * random.between(0, 300 / element);
    }
}

TEST(Overlap, IsRefusedExactlyWhenAByteIsShared) {
    std::vector<float> arena(arena_bytes / sizeof(float));
    const uint64_t base = oa_host_range(arena.data(), arena_bytes).address;
    Random random(1);
    int refused = 0;
    constexpr int trials = 4000;
    for (int trial = 0; trial < trials; trial++) {
        const Problem problem{
            .shape = {random.between(1, 2), random.between(1, 3), 1, random.between(1, 4), 0,
                      random.between(1, 3), random.between(1, 3)},
            .types = {.q = random.pick({OA_F16, OA_F32}), .out = random.pick({OA_F16, OA_F32})},
            .row_max = false,
            .alignment = 1};
        oa_forward_args args = args_of(problem);
        for (oa_tensor *tensor : {&args.q, &args.out, &args.lse}) {
            scatter(random, base, *tensor);
        }
        const Plan plan = make_plan(reference_device(), plan_desc_of(problem, nullptr));
        oa_error error{};
        const oa_status status = oa_forward(plan.get(), &args, nullptr, &error);
        const bool shared = results_share_a_byte(args, base);
        ASSERT_EQ(status, shared ? OA_ERROR_INVALID_ARGUMENT : OA_OK)
            << "in trial " << trial << ": " << error.message;
        ASSERT_EQ(std::strstr(error.message, "overlaps") != nullptr, shared) << error.message;
        refused += shared ? 1 : 0;
    }
    EXPECT_GT(refused, trials / 4);
    EXPECT_LT(refused, trials * 3 / 4);
}

// The call is only recorded, so its memory need not exist.
TEST(Overlap, AllowsAFusedBufferOfRealSize) {
    constexpr int64_t row_bytes = 256;
    constexpr int64_t token_bytes = (32 + 8 + 8 + 32) * row_bytes;
    const Problem problem{.shape = {16, 32, 8, 32768, 32768, 128}, .lse = false, .row_max = false};
    oa_forward_args args = args_of(problem);
    uint64_t address = 1 << 20;
    for (oa_tensor *tensor : {&args.q, &args.k, &args.v, &args.out}) {
        tensor->address = address;
        tensor->bytes = uint64_t{1} << 40;
        tensor->strides[0] = 32768 * token_bytes;
        tensor->strides[1] = row_bytes;
        tensor->strides[2] = token_bytes;
        address += tensor->shape[1] * row_bytes;
    }
    const Plan plan = make_plan(reference_device(), plan_desc_of(problem, nullptr));
    const Recording recording = make_recording(reference_device());
    const oa_target target = oa_recording_target(recording.get());
    oa_error error{};
    EXPECT_EQ(oa_forward(plan.get(), &args, &target, &error), OA_OK) << error.message;
    args.out.address += 16;  // into the next token's queries
    EXPECT_EQ(oa_forward(plan.get(), &args, &target, &error), OA_ERROR_INVALID_ARGUMENT);
    EXPECT_NE(std::strstr(error.message, "overlaps q"), nullptr) << error.message;
}

}  // namespace
}  // namespace oa_test
