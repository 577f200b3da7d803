#include "compiler.h"

#include <ctype.h>
#include <stdio.h>

#include "embedded.h"
#include "error.h"
#include "expr/emit.h"
#include "kernel.h"

extern const oa_embedded_file oa_cuda_sources[];

enum { MOST_SOURCES = 128, SOURCE_BYTES = 2048 };

oa_status oa_nvrtc_open(oa_nvrtc *nvrtc, int driver_major, oa_error *error) {
    enum { NAMES_PER_VERSION = 3 };
    static const char *const libraries[] = {
        "libnvrtc.so.13",
        "/usr/local/cuda/lib64/libnvrtc.so.13",
        "nvrtc64_130_0.dll",
        "libnvrtc.so.12",
        "/usr/local/cuda/lib64/libnvrtc.so.12",
        "nvrtc64_120_0.dll",
        NULL,
    };
    static const oa_import imports[] = {
#define OA_NVRTC_IMPORT(name, parameters) {#name, offsetof(oa_nvrtc, name)},
        OA_NVRTC_FUNCTIONS(OA_NVRTC_IMPORT)
#undef OA_NVRTC_IMPORT
    };
    const bool takes_13 = driver_major >= 13;
    nvrtc->library = oa_library_open(libraries + (takes_13 ? 0 : NAMES_PER_VERSION));
    if (nvrtc->library == NULL) {
        return OA_UNSUPPORTED(error,
                              "NVRTC %s was not found: install the CUDA toolkit, or put libnvrtc "
                              "on the library path, or use cached_only and a cache blob",
                              takes_13 ? "13 or 12" : "12");
    }
    const char *missing =
        oa_library_import(nvrtc->library, imports, sizeof imports / sizeof *imports, nvrtc);
    if (missing != NULL) {
        return OA_UNSUPPORTED(error, "NVRTC lacks %s", missing);
    }
    nvrtc->nvrtcVersion(&nvrtc->major, &nvrtc->minor);
    return OA_OK;
}

void oa_nvrtc_close(oa_nvrtc *nvrtc) { oa_library_close(nvrtc->library); }

static void define(char *source, const char *name, int32_t value) {
    oa_append(source, SOURCE_BYTES, "#define OA_");
    for (; *name != '\0'; name++) {
        oa_append(source, SOURCE_BYTES, "%c", toupper((unsigned char)*name));
    }
    oa_append(source, SOURCE_BYTES, " %d\n", value);
}

/* The structure and settings as macros, in front of the kernel's file. */
static void write_instantiation(const oa_program *program, char *source) {
    const oa_structure *structure = &program->structure;
    const int32_t *settings = program->settings.value;
    const oa_cuda_kernel *kernel = oa_cuda_kernel_of(program);
    source[0] = '\0';
    define(source, "max_length", OA_MAX_LENGTH);
    define(source, "q_dtype", (int32_t)structure->q_dtype);
    define(source, "k_dtype", (int32_t)structure->k_dtype);
    define(source, "v_dtype", (int32_t)structure->v_dtype);
    define(source, "out_dtype", (int32_t)structure->out_dtype);
    define(source, "compute_dtype", (int32_t)structure->compute_dtype);
    define(source, "qk_dim", structure->qk_dim);
    define(source, "v_dim", structure->v_dim);
    define(source, "softcap", structure->softcap);
    define(source, "alibi", structure->alibi);
    define(source, "bias_dtype", (int32_t)structure->bias_dtype);
    define(source, "sinks", structure->sinks);
    define(source, "dropout", structure->dropout);
    define(source, "mask_block_q", structure->mask_block_q);
    define(source, "mask_block_kv", structure->mask_block_kv);
    define(source, "mask_by_position", structure->mask_by_position);
    define(source, "score", structure->score);
    define(source, "decode", structure->decode);
    define(source, "packed", structure->packed);
    define(source, "page_size", structure->page_size);
    define(source, "ring", structure->ring);
    define(source, "backward", (int32_t)structure->backward);
    define(source, "grad_dtype", (int32_t)structure->grad_dtype);
    define(source, "bias_gradient", structure->bias_gradient);
    define(source, "score_word_count",
           program->score != NULL ? (int32_t)program->score->word_count : 0);
    define(source, "shared_bytes",
           (int32_t)kernel->block(structure, &program->settings).shared_bytes);
    define(source, "tile_q", settings[OA_TILE_Q]);
    define(source, "tile_kv", settings[OA_TILE_KV]);
    for (int i = 0; kernel->base.own_settings[i] != NULL; i++) {
        define(source, kernel->base.own_settings[i], settings[OA_FIRST_OWN_SETTING + i]);
    }
    oa_append(source, SOURCE_BYTES, "#include \"%s.cu\"\n", oa_cuda_source_name(program));
}

oa_status oa_cuda_program_text(const oa_program *program, const oa_allocator *allocator,
                               char **text, oa_error *error) {
    char source[SOURCE_BYTES];
    write_instantiation(program, source);
    return oa_score_emit(source, program->score, allocator, text, error);
}

static int compile_with_options(const oa_nvrtc *nvrtc, void *unit, const oa_program *program,
                                const char *target) {
    const oa_cuda_kernel *kernel = oa_cuda_kernel_of(program);
    /* An expression says where it fuses, since its roundings are part of its meaning. */
    const char *const options[] = {target, "--std=c++17", "--ptxas-options=-v",
                                   program->score == NULL ? "--fmad=true" : "--fmad=false",
                                   "--ptxas-options=--register-usage-level=2"};
    /* The last option has been tried only with this release. */
    const bool takes_last = nvrtc->major == 13 && kernel->is_short_of_registers != NULL &&
                            kernel->is_short_of_registers(&program->settings);
    const int count = sizeof options / sizeof *options;
    return nvrtc->nvrtcCompileProgram(unit, takes_last ? count : count - 1, options);
}

static oa_status compile_unit(const oa_nvrtc *nvrtc, void *unit, const oa_program *program,
                              const char *target, oa_cubin *cubin, oa_error *error) {
    const int result = compile_with_options(nvrtc, unit, program, target);
    size_t log_bytes = 0;
    nvrtc->nvrtcGetProgramLogSize(unit, &log_bytes);
    cubin->log = oa_allocate(nvrtc->allocator, log_bytes + 1, 1);
    if (cubin->log == NULL) {
        return OA_NO_MEMORY(error, "the compiler's log");
    }
    nvrtc->nvrtcGetProgramLog(unit, cubin->log);
    if (result != 0 || nvrtc->nvrtcGetCUBINSize(unit, &cubin->bytes) != 0 || cubin->bytes == 0) {
        return OA_FAIL(error, OA_ERROR_COMPILE, "NVRTC %d.%d failed (%d) with %s: %s", nvrtc->major,
                       nvrtc->minor, result, target, cubin->log);
    }
    cubin->code = oa_allocate_unzeroed(nvrtc->allocator, cubin->bytes);
    if (cubin->code == NULL) {
        return OA_NO_MEMORY(error, "a compiled kernel");
    }
    if (nvrtc->nvrtcGetCUBIN(unit, cubin->code) != 0) {
        return OA_FAIL(error, OA_ERROR_COMPILE, "nvrtcGetCUBIN failed");
    }
    return OA_OK;
}

oa_status oa_nvrtc_compile(const oa_nvrtc *nvrtc, const oa_program *program, int architecture,
                           oa_cubin *cubin, oa_error *error) {
    *cubin = (oa_cubin){0};
    char *steps = NULL;
    OA_TRY(oa_score_emit("", program->score, nvrtc->allocator, &steps, error));
    const char *names[MOST_SOURCES] = {OA_SCORE_SOURCE_NAME};
    const char *texts[MOST_SOURCES] = {steps};
    int count = 1;
    for (const oa_embedded_file *file = oa_cuda_sources; count < MOST_SOURCES && file->name != NULL;
         file++, count++) {
        names[count] = file->name;
        texts[count] = file->data;
    }
    char source[SOURCE_BYTES];
    write_instantiation(program, source);
    void *unit = NULL;
    const int result = nvrtc->nvrtcCreateProgram(&unit, source, "omniattn.cu", count, texts, names);
    oa_release(steps);
    if (result != 0) {
        return OA_FAIL(error, OA_ERROR_COMPILE, "nvrtcCreateProgram failed (%d)", result);
    }
    char target[64];
    snprintf(target, sizeof target, "--gpu-architecture=sm_%d%s", architecture,
             oa_cuda_kernel_of(program)->architecture_suffix);
    const oa_status status = compile_unit(nvrtc, unit, program, target, cubin, error);
    nvrtc->nvrtcDestroyProgram(&unit);
    return status;
}

void oa_cubin_free(oa_cubin *cubin) {
    oa_release(cubin->code);
    oa_release(cubin->log);
}
