#include "memory.hpp"

namespace oa_test {
namespace {

constexpr int64_t guard_bytes = 4096;

// Arithmetic yields no NaN with this payload, so even a stray NaN shows.
void grow_with_nan(std::vector<uint8_t> &bytes, size_t size) {
    static const std::vector<uint16_t> pattern(1 << 16, 0xffa5);
    const auto *first = reinterpret_cast<const uint8_t *>(pattern.data());
    while (bytes.size() < size) {
        const uint8_t *from = first + bytes.size() % 2;
        bytes.insert(bytes.end(), from, from + std::min(size - bytes.size(), pattern.size()));
    }
}

}  // namespace

Memory::Memory(oa_device *device, bool separate_buffers)
    : device_(device), separate_buffers_(separate_buffers) {}

Memory::Region Memory::add(const std::string &name, uint64_t bytes, int64_t shift) {
    if (separate_buffers_ || blocks_.empty()) {
        blocks_.emplace_back();
    }
    std::vector<uint8_t> &sent = blocks_.back().sent;
    const int64_t guard = separate_buffers_ ? 0 : guard_bytes;
    const int64_t end = std::max(static_cast<int64_t>(sent.size()), guard);
    const uint64_t offset = (separate_buffers_ ? 0 : round_up(end, 256) + 16) + shift;
    grow_with_nan(sent, offset + bytes + guard);
    places_.push_back({name, blocks_.size() - 1, offset, bytes});
    return places_.size() - 1;
}

Memory::Region Memory::add_copy(const std::string &name, const void *from, uint64_t bytes) {
    const Region region = add(name, bytes);
    std::copy_n(static_cast<const uint8_t *>(from), bytes, host(region));
    return region;
}

uint8_t *Memory::host(Region region) {
    const Place &place = places_.at(region);
    return blocks_[place.block].sent.data() + place.offset;
}

void Memory::clear(Region region) {
    const Place &place = places_.at(region);
    std::vector<uint8_t> fresh;
    grow_with_nan(fresh, place.bytes + 1);
    std::copy_n(fresh.data() + place.offset % 2, place.bytes, host(region));
}

void Memory::upload() {
    for (Block &block : blocks_) {
        if (!block.buffer) {
            block.buffer = make_buffer(device_, block.sent.size());
        }
        if (!block.sent.empty()) {
            MUST(oa_buffer_upload(block.buffer.get(), 0, block.sent.data(), block.sent.size(),
                                  &error));
        }
    }
}

oa_range Memory::range(Region region) const {
    const Place &place = places_.at(region);
    return {oa_buffer_range(blocks_[place.block].buffer.get()).address + place.offset, place.bytes};
}

oa_workspace Memory::workspace(Region region) const {
    const Place &place = places_.at(region);
    oa_workspace workspace = oa_buffer_workspace(blocks_[place.block].buffer.get());
    workspace.address += place.offset;
    workspace.native_offset += place.offset;
    workspace.bytes = place.bytes;
    return workspace;
}

void Memory::download() {
    for (Block &block : blocks_) {
        block.received.resize(block.sent.size());
        if (!block.received.empty()) {
            MUST(oa_buffer_download(block.buffer.get(), 0, block.received.data(),
                                    block.received.size(), &error));
        }
    }
}

void Memory::take(Region region, uint64_t offset, void *to, uint64_t bytes) {
    const Place &place = places_.at(region);
    uint8_t *received = blocks_[place.block].received.data() + place.offset + offset;
    std::copy_n(received, bytes, static_cast<uint8_t *>(to));
    std::copy_n(host(region) + offset, bytes, received);
}

void Memory::ignore(Region region) {
    const Place &place = places_.at(region);
    std::copy_n(host(region), place.bytes, blocks_[place.block].received.data() + place.offset);
}

std::string Memory::locate(size_t block, uint64_t offset) const {
    const Place *nearest = &places_.front();
    for (const Place &place : places_) {
        if (place.block == block && place.offset <= offset + guard_bytes / 2) {
            nearest = &place;
        }
    }
    return "byte " + std::to_string(static_cast<int64_t>(offset - nearest->offset)) + " of " +
           nearest->name + ", which spans " + std::to_string(nearest->bytes);
}

void Memory::expect_rest_unchanged() const {
    for (size_t index = 0; index < blocks_.size(); index++) {
        const Block &block = blocks_[index];
        if (block.sent == block.received) {
            continue;
        }
        std::vector<uint64_t> changed;
        for (uint64_t offset = 0; offset < block.sent.size(); offset++) {
            if (block.sent[offset] != block.received[offset]) {
                changed.push_back(offset);
            }
        }
        ADD_FAILURE() << changed.size() << " bytes outside the results changed, from "
                      << locate(index, changed.front()) << ", to " << locate(index, changed.back());
    }
}

}  // namespace oa_test
