// The words and the checksum of stored formats, written apart from the library's.
#ifndef OA_TESTS_STORED_HPP
#define OA_TESTS_STORED_HPP

#include "common.hpp"

namespace oa_test {

inline void append_word(std::vector<uint8_t> &bytes, uint32_t word) {
    for (int shift = 0; shift < 32; shift += 8) {
        bytes.push_back(static_cast<uint8_t>(word >> shift));
    }
}

inline std::vector<uint8_t> with_checksum(std::vector<uint8_t> bytes) {
    uint32_t crc = UINT32_MAX;
    for (const uint8_t byte : bytes) {
        crc ^= byte;
        for (int bit = 0; bit < 8; bit++) {
            crc = (crc >> 1) ^ (crc % 2 == 1 ? 0xEDB88320 : 0);
        }
    }
    append_word(bytes, ~crc);
    return bytes;
}

inline std::vector<uint8_t> from_hex(const std::string &hex) {
    std::vector<uint8_t> bytes;
    for (size_t i = 0; i < hex.size(); i += 2) {
        bytes.push_back(static_cast<uint8_t>(std::stoi(hex.substr(i, 2), nullptr, 16)));
    }
    return bytes;
}

}  // namespace oa_test

#endif
