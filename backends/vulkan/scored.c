#include "scored.h"

#include <string.h>

#include "embedded.h"
#include "expr/emit.h"
#include "omniattn/vulkan.h"
#include "plan.h"

extern const oa_embedded_file oa_vk_shaders[];

enum { SPIRV_MAGIC = 0x07230203, SPIRV_HEADER_WORDS = 5 };

/* The words of the header, or of an instruction. */
static size_t length_at(const uint32_t *words, size_t at) {
    return at == 0 ? SPIRV_HEADER_WORDS : words[at] >> 16;
}

static bool is_list_of_instructions(const oa_cache_entry *entry) {
    const uint32_t *words = entry->value;
    const size_t count = entry->value_bytes / sizeof *words;
    size_t at = 0;
    while (at < count && length_at(words, at) != 0) {
        at += length_at(words, at);
    }
    return count != 0 && at == count && words[0] == SPIRV_MAGIC;
}

static oa_status compile_into_cache(oa_device *device, const char *shader, const oa_score *score,
                                    const char *steps, const char *name, oa_error *error) {
    OA_TRY(oa_cache_may_compile(device, error));
    oa_spirv spirv;
    OA_TRY(oa_vk_compile_scored(oa_vk(device), shader, score->word_count, steps, &spirv, error));
    const oa_status status = oa_cache_store(device, name, spirv.words, spirv.bytes, error);
    oa_release(spirv.words);
    return status;
}

static oa_status find_or_compile(oa_device *device, const char *shader, const oa_score *score,
                                 const oa_cache_entry **entry, oa_error *error) {
    char heading[128] = "";
    oa_append(heading, sizeof heading, "// %s, %u words\n", shader, score->word_count);
    char *name = NULL;
    OA_TRY(oa_score_emit(heading, score, &device->desc.allocator, &name, error));
    *entry = oa_cache_find(device, name);
    if (*entry != NULL && !is_list_of_instructions(*entry)) {
        oa_log(device, OA_LOG_WARNING, "the cached code of %s is not SPIR-V", shader);
        *entry = NULL;
    }
    oa_status status = OA_OK;
    if (*entry == NULL) {
        status = compile_into_cache(device, shader, score, name + strlen(heading), name, error);
        *entry = oa_cache_find(device, name);
    }
    oa_release(name);
    return status;
}

/* ---- Fitting cached code, which is the same for every device, to this one ---- */

/* The capability or the execution mode SignedZeroInfNanPreserve. */
static bool preserves_infinities(const uint32_t *instruction) {
    enum { OP_EXECUTION_MODE = 4 << 16 | 16, OP_CAPABILITY = 2 << 16 | 17 }; /* with their sizes */
    enum { PRESERVING_MODE = 4461, PRESERVING_CAPABILITY = 4466 };
    return (instruction[0] == OP_CAPABILITY && instruction[1] == PRESERVING_CAPABILITY) ||
           (instruction[0] == OP_EXECUTION_MODE && instruction[2] == PRESERVING_MODE);
}

oa_status oa_vk_scored_code(oa_device *device, const char *shader, const oa_score *score,
                            oa_spirv *spirv, oa_error *error) {
    const oa_cache_entry *entry = NULL;
    OA_TRY(find_or_compile(device, shader, score, &entry, error));
    *spirv = (oa_spirv){oa_allocate_unzeroed(&device->desc.allocator, entry->value_bytes), 0};
    if (spirv->words == NULL) {
        return OA_NO_MEMORY(error, "a shader");
    }
    const uint32_t *words = entry->value;
    for (size_t at = 0; at < entry->value_bytes / sizeof *words; at += length_at(words, at)) {
        if (oa_vk_capabilities_of(device)->preserves_infinities ||
            !preserves_infinities(words + at)) {
            const size_t bytes = length_at(words, at) * sizeof *words;
            memcpy((char *)spirv->words + spirv->bytes, words + at, bytes);
            spirv->bytes += bytes;
        }
    }
    return OA_OK;
}

/* ---- Compiling for other devices ---- */

/* Whether some device would run the structure with the shader of this name. */
static bool may_serve(const char *shader, const oa_structure *structure) {
    if ((strstr(shader, "backward") != NULL) != (structure->backward != OA_NO_GRADIENTS)) {
        return false;
    }
    if (strstr(shader, "portable") == shader) {
        return true;
    }
    return strstr(shader, "matrix") == shader && strstr(shader, "probe") == NULL &&
           strcmp(strrchr(shader, '_') + 1, oa_dtype_name(structure->compute_dtype)) == 0;
}

static oa_status cache_every_shader(oa_device *device, const oa_program *program, oa_error *error) {
    if (program == NULL || program->score == NULL) {
        return OA_OK;
    }
    for (const oa_embedded_file *file = oa_vk_shaders; file->name != NULL; file++) {
        char shader[64] = "";
        oa_append(shader, sizeof shader, "%.*s", (int)strcspn(file->name, "."), file->name);
        const oa_cache_entry *entry = NULL;
        if (may_serve(shader, &program->structure)) {
            OA_TRY(find_or_compile(device, shader, program->score, &entry, error));
        }
    }
    return OA_OK;
}

oa_status oa_vulkan_cache_for_any_gpu(const oa_plan *plan, oa_error *error) {
    OA_REQUIRE(plan);
    oa_device *device = plan->device;
    if (device->backend != &oa_vulkan_backend) {
        return OA_INVALID(error, "the plan's device is %s's, and not Vulkan's",
                          oa_backend_name(device->backend->id));
    }
    const oa_choice *choices[] = {&plan->prefill, &plan->decode, &plan->queries, &plan->keys, NULL};
    oa_status status = OA_OK;
    oa_mutex_lock(&device->compile_lock);
    for (const oa_choice **choice = choices; *choice != NULL && status == OA_OK; choice++) {
        status = cache_every_shader(device, (*choice)->program, error);
    }
    oa_mutex_unlock(&device->compile_lock);
    return status;
}
