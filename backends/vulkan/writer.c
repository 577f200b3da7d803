#include "writer.h"

#include <string.h>

#include "record.h"

enum { MASKS = 8, MOST_WORDS = 32 * MASKS, MOST_LISTED = 53 };

/* As shaders/writer.comp declares it. Most arguments are 0, so one of these holds most calls. */
typedef struct packet {
    uint64_t address;
    uint32_t count;
    uint32_t is_listed[MASKS];
    uint32_t listed[MOST_LISTED];
} packet;

_Static_assert(sizeof(packet) == OA_VK_WRITER_PUSH_BYTES, "a packet fills the push constants");

bool oa_vk_uses_writer(const oa_vk_capabilities *capabilities) {
    return oa_vk_has_quirk(capabilities, OA_VK_SLOW_BUFFER_UPDATES) &&
           capabilities->push_bytes >= OA_VK_WRITER_PUSH_BYTES;
}

oa_status oa_vk_writer_create(oa_device *device, oa_error *error) {
    const oa_vk_pipeline_desc desc = {.shader = "writer"};
    return oa_vk_uses_writer(oa_vk_capabilities_of(device))
               ? oa_vk_pipeline_create(device, &desc, &oa_vk(device)->writer, error)
               : OA_OK;
}

/* Takes as many of the words as fit. */
static packet pack(uint64_t address, const unsigned char *from, size_t words) {
    packet packed = {.address = address};
    uint32_t count = 0;
    for (uint32_t listed = 0; count < words && count < MOST_WORDS; count++) {
        uint32_t word = 0;
        memcpy(&word, from + count * sizeof word, sizeof word);
        if (word != 0 && listed == MOST_LISTED) {
            break;
        }
        if (word != 0) {
            packed.is_listed[count / 32] |= 1U << count % 32;
            packed.listed[listed++] = word;
        }
    }
    packed.count = count;
    return packed;
}

void oa_vk_record_write(const oa_vk_device *vk, VkCommandBuffer commands, uint64_t address,
                        const void *from, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        const packet packed =
            pack(address + done, (const unsigned char *)from + done, (bytes - done) / 4);
        oa_vk_record_launch(vk, commands, done == 0 ? vk->writer : NULL, &packed, sizeof packed, 1);
        done += 4 * (size_t)packed.count;
    }
}
