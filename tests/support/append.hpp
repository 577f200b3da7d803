// An oa_kv_append call laid out in a device's memory. Its Problem describes the cache afterwards,
// and a sequence has as many new rows as query rows.
#ifndef OA_TESTS_APPEND_HPP
#define OA_TESTS_APPEND_HPP

#include "memory.hpp"
#include "results.hpp"

namespace oa_test {

struct NewRows {
    oa_dtype k_dtype = OA_F16;
    oa_dtype v_dtype = k_dtype;
    bool write_scales = false;
};

// With K and V rounded to the new rows' types, and with the scales that are to be written.
Problem as_appended(Problem problem, const NewRows &rows);

class Append {
public:
    // `problem` comes from as_appended.
    Append(oa_device *device, const oa_plan *plan, const Problem &problem, const NewRows &rows);
    Append(const Append &) = delete;
    Append &operator=(const Append &) = delete;

    oa_kv_append_args args = OA_KV_APPEND_ARGS();

    // Uploads the cache without its new rows. The problem may differ as for Call::load.
    void load(const Problem &problem);

    void send(const oa_target *target = nullptr) const;

    // Fails the test unless the cache has oa_convert's bytes, and no other byte has changed.
    void expect_appended();
    void expect_only_the_cache_written();
    void expect_nothing_written();

private:
    struct Placed {
        oa_tensor *tensor;
        const char *name;
        Memory::Region region;
        std::vector<uint8_t> wanted{};  // empty for an input
    };

    void place(oa_tensor &tensor, const char *name, const oa_tensor &shape, int64_t shift);
    uint8_t *host(const oa_tensor &tensor);
    void move_out_new_rows(const Problem &problem, Role role);

    const oa_plan *plan_;
    Memory memory_;
    Memory::Region workspace_ = 0;
    std::vector<Placed> placed_;
};

}  // namespace oa_test

#endif
