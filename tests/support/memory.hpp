// Device memory in named regions with guard bands between them, and its copy on the host.
#ifndef OA_TESTS_MEMORY_HPP
#define OA_TESTS_MEMORY_HPP

#include "common.hpp"

namespace oa_test {

// Regions share one buffer, so that a call costs one upload and one download. Every byte starts as
// part of a pattern that is NaN in each float type.
class Memory {
public:
    using Region = size_t;

    // With `separate_buffers`, each region ends where a buffer of its own does.
    explicit Memory(oa_device *device, bool separate_buffers = false);

    // Regions start `shift` bytes after an address that is a multiple of 16 and, where the buffer
    // is well aligned, of nothing larger.
    Region add(const std::string &name, uint64_t bytes, int64_t shift = 0);
    Region add_copy(const std::string &name, const void *from, uint64_t bytes);

    // What upload sends. Adding a region moves it.
    uint8_t *host(Region region);

    // Puts the NaN back.
    void clear(Region region);

    // The first upload allocates, so add every region before it.
    void upload();
    [[nodiscard]] oa_range range(Region region) const;
    [[nodiscard]] oa_workspace workspace(Region region) const;

    // To find stray writes: download, take every result, then call expect_rest_unchanged.
    void download();
    void take(Region region, uint64_t offset, void *to, uint64_t bytes);
    void ignore(Region region);
    void expect_rest_unchanged() const;

private:
    struct Block {
        std::vector<uint8_t> sent;
        std::vector<uint8_t> received;
        Buffer buffer;
    };
    struct Place {
        std::string name;
        size_t block;
        uint64_t offset;
        uint64_t bytes;
    };

    [[nodiscard]] std::string locate(size_t block, uint64_t offset) const;

    oa_device *device_;
    bool separate_buffers_;
    std::vector<Block> blocks_;
    std::vector<Place> places_;
};

}  // namespace oa_test

#endif
