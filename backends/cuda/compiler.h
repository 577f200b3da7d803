/* NVRTC, loaded at run time. It needs no GPU. */
#ifndef OA_CUDA_COMPILER_H
#define OA_CUDA_COMPILER_H

#include "backend.h"

/* clang-format off */
#define OA_NVRTC_FUNCTIONS(X)                                                               \
    X(nvrtcVersion, (int *, int *))                                                         \
    X(nvrtcCreateProgram, (void **, const char *, const char *, int, const char *const *,   \
                           const char *const *))                                            \
    X(nvrtcDestroyProgram, (void **))                                                       \
    X(nvrtcCompileProgram, (void *, int, const char *const *))                              \
    X(nvrtcGetProgramLogSize, (void *, size_t *))                                           \
    X(nvrtcGetProgramLog, (void *, char *))                                                 \
    X(nvrtcGetCUBINSize, (void *, size_t *))                                                \
    X(nvrtcGetCUBIN, (void *, char *))
/* clang-format on */

typedef struct oa_nvrtc {
    void *library;
    const oa_allocator *allocator; /* the caller's to set; may be NULL */
    int major;
    int minor;
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator */
#define OA_NVRTC_MEMBER(name, parameters) int(*name) parameters;
    OA_NVRTC_FUNCTIONS(OA_NVRTC_MEMBER)
#undef OA_NVRTC_MEMBER
} oa_nvrtc;

/* A driver cannot load code from a later major version than its own. Close follows a failure too.
 */
oa_status oa_nvrtc_open(oa_nvrtc *nvrtc, int driver_major, oa_error *error);
void oa_nvrtc_close(oa_nvrtc *nvrtc);

typedef struct oa_cubin {
    char *code;
    size_t bytes;
    char *log; /* with the assembler's report of registers and spills */
} oa_cubin;

/* The text that, with the kernels' own files, decides a program's code. Give it to oa_release. */
oa_status oa_cuda_program_text(const oa_program *program, const oa_allocator *allocator,
                               char **text, oa_error *error);

/* `architecture` is 10 * major + minor. Free the result after a failure too. */
oa_status oa_nvrtc_compile(const oa_nvrtc *nvrtc, const oa_program *program, int architecture,
                           oa_cubin *cubin, oa_error *error);
void oa_cubin_free(oa_cubin *cubin);

#endif
