// In batch-invariant mode a request has the same bits alone and in any company.
#include "support/fixture.hpp"
#include "support/random.hpp"

namespace oa_test {
namespace {

struct Request {
    int32_t rows;
    int32_t keys;
    int64_t identity;  // picks its values
};

// Of the structure's types, heads and kind of cache, with room for `spare` more keys.
Problem batch_of(Problem problem, const std::vector<Request> &requests, int32_t spare) {
    std::vector<int32_t> rows;
    problem.kv_lens.clear();
    for (const Request &request : requests) {
        rows.push_back(request.rows);
        problem.kv_lens.push_back(request.keys);
    }
    problem.shape.batch = std::ssize(requests);
    problem.shape.q_len = std::ranges::max(rows);
    problem.shape.kv_len = std::ranges::max(problem.kv_lens) + spare;
    if (problem.q_packing) {
        problem.q_packing = packed(rows, spare % 7);
    }
    if (problem.kv_packing) {
        problem.kv_packing = packed(problem.kv_lens, spare % 5, spare);
    }
    if (problem.pages) {
        problem.pages->seed = spare;
    }
    const auto by_identity = [&](uint64_t seed) -> Values {
        return
            [requests, values = standard_normal(seed)](int64_t b, int64_t h, int64_t t, int64_t d) {
                return values(requests[b].identity, h, t, d);
            };
    };
    problem.q = by_identity(1);
    problem.k = by_identity(2);
    problem.v = by_identity(3);
    problem.batch_invariant = true;
    return problem;
}

Results of_sequence(const Results &all, const Shape &shape, int64_t batch, int64_t rows) {
    Results own;
    for (int64_t head = 0; head < shape.q_heads; head++) {
        const Results lane = slice(all, shape, (batch * shape.q_heads + head) * shape.q_len, rows);
        for (const auto member : {&Results::out, &Results::lse, &Results::row_max}) {
            (own.*member).insert((own.*member).end(), (lane.*member).begin(), (lane.*member).end());
        }
    }
    return own;
}

class Invariance : public KernelTest {
protected:
    // In f32 the output shows as much of an order of sums as LSE does, but that costs a compile.
    [[nodiscard]] Problem structure() const {
        return {.shape = {1, 4, 1, 1, 1, 64},
                .types = {.out = rationed ? OA_F16 : OA_F32},
                .causal = true};
    }

    void check_request(const Problem &structure, const Request &request) {
        const Problem alone = batch_of(structure, {request}, 0);
        const Plan plan = plan_for(alone);
        if (!plan) {
            return;
        }
        const Results wanted = check_with(plan.get(), alone);
        Random random(request.keys);
        for (const int32_t count : {1, 2, 64}) {
            std::vector<Request> requests;
            for (int32_t i = 0; i < count; i++) {
                const int32_t rows =
                    structure.q_packing ? random.pick({0, 1, 1, 2, 9, 20}) : request.rows;
                requests.push_back({rows, i == 1 ? 2500 : random.between(0, 40), i + 1});
            }
            const int64_t place = count / 3;
            requests[place] = request;
            const Problem batch = batch_of(structure, requests, 601 + count);
            const Results results = Call(device(), plan.get(), batch).run();
            EXPECT_TRUE(same_bits(wanted, of_sequence(results, batch.shape, place, request.rows)))
                << "sequence " << place << " of " << context(batch);
        }
    }
};
OA_INSTANTIATE(Invariance, kernels_and_devices());

TEST_P(Invariance, InADenseBatch) {
    check_request(structure(), {1, 1700, 0});
    check_request(structure(), {3, 300, 0});
}

TEST_P(Invariance, WithALengthOnTheHostOrTheDevice) {
    for (const int32_t keys : {300, 1700}) {
        Problem problem = batch_of(structure(), {{2, keys, 0}}, 0);
        const auto on_device = check(problem);
        problem.kv_lens.clear();
        const auto by_default = check(problem);
        problem.kv_len = keys;
        problem.shape.kv_len = 5000;
        const auto on_host = check(problem);
        EXPECT_TRUE(!on_device ||
                    (same_bits(*on_device, *by_default) && same_bits(*on_device, *on_host)))
            << context(problem);
    }
}

TEST_P(Invariance, InAPackedBatchInPages) {
    Problem problem = structure();
    problem.q_packing = Packing{};
    problem.pages = Pages{16};
    for (const Request &request : {Request{1, 1700, 0}, {16, 600, 0}, {40, 600, 0}, {2, 77, 0}}) {
        check_request(problem, request);
    }
    problem.window_left = 700;
    check_request(problem, {1, 1700, 0});
}

TEST_P(Invariance, WhereverPackedKeysStart) {
    Problem problem = structure();
    problem.q_packing = problem.kv_packing = Packing{};
    check_request(problem, {1, 1700, 0});
    check_request(problem, {40, 300, 0});
}

}  // namespace
}  // namespace oa_test
