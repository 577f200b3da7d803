/* Learns how a device's matrices behave, confirms it with a known answer, and compiles the kernel.
 * Everything here runs under the device's compile lock. */
#include "matrix.h"

#include <stdio.h>
#include <string.h>

#include "known_answer.h"
#include "matrix_settings.h"
#include "matrix_tuning.h"
#include "pipeline.h"
#include "queue.h"

enum { COMPUTE_DTYPES = 2, SHAPES = 8, ROUTES = 2 };

typedef enum outcome { UNTESTED, CONFIRMED, REJECTED } outcome;

typedef struct verdict {
    outcome outcome;
    char reason[160]; /* if rejected */
} verdict;

/* What is known about one type and shape. */
typedef struct findings {
    bool probed;
    oa_matrix_layout layouts[OA_MATRIX_ORIENTATIONS]; /* of the register route, unless rejected */
    verdict verdicts[ROUTES][OA_MATRIX_ORIENTATIONS];
    oa_matrix_operand operand; /* unless streaming is rejected */
    verdict streaming;
} findings;

typedef struct dtype_state {
    findings shapes[SHAPES];
    bool chosen;
    oa_matrix_method method; /* the default */
} dtype_state;

static oa_status create_state(oa_device *device, oa_error *error) {
    oa_vk_device *vk = oa_vk(device);
    if (vk->matrix_state == NULL) {
        vk->matrix_state =
            oa_allocate(&device->desc.allocator, COMPUTE_DTYPES, sizeof(dtype_state));
    }
    return vk->matrix_state != NULL ? OA_OK : OA_NO_MEMORY(error, "the matrix kernel");
}

static dtype_state *state_of(const oa_device *device, oa_dtype dtype) {
    return (dtype_state *)oa_vk(device)->matrix_state + (dtype == OA_BF16);
}

static findings *findings_of(const oa_device *device, oa_dtype dtype, oa_matrix_shape shape) {
    const uint32_t side = OA_MATRIX_MAX_SIDE;
    const uint32_t index = shape.m / side * 4 + shape.n / side * 2 + shape.k / side;
    return &state_of(device, dtype)->shapes[index];
}

static verdict *verdict_of(const oa_device *device, oa_dtype dtype, oa_matrix_method method) {
    findings *found = findings_of(device, dtype, method.shape);
    return method.may_stream ? &found->streaming
                             : &found->verdicts[method.shared_route][method.orientation];
}

static void reject(verdict *to, const oa_error *reason) {
    to->outcome = REJECTED;
    (void)snprintf(to->reason, sizeof to->reason, "%.*s", (int)sizeof to->reason - 1,
                   reason->message);
}

/* These two say that the driver cannot do it. Any other failure may pass, so it is not remembered.
 */
static bool is_refusal(oa_status status) {
    return status == OA_ERROR_UNSUPPORTED || status == OA_ERROR_COMPILE;
}

/* ---- Pipelines ---- */

oa_matrix_layout oa_matrix_layout_of(const oa_device *device, oa_dtype compute_dtype,
                                     oa_matrix_method method) {
    const uint32_t lanes = oa_matrix_lanes(oa_vk_capabilities_of(device), method.shape);
    return method.shared_route
               ? oa_matrix_shared_layout(method.shape, lanes, method.orientation)
               : findings_of(device, compute_dtype, method.shape)->layouts[method.orientation];
}

/* The probe and the kernel take the same constants, and so the same subgroup size. */
static oa_status create_pipeline(oa_device *device, const char *shader, const oa_program *program,
                                 oa_vk_pipeline **pipeline, oa_error *error) {
    const oa_vk_capabilities *capabilities = oa_vk_capabilities_of(device);
    const oa_dtype dtype = program->structure.compute_dtype;
    const oa_matrix_method method = oa_matrix_method_of(&program->settings);
    const oa_matrix_geometry geometry =
        oa_matrix_geometry_of(capabilities, &program->structure, &program->settings);
    const uint32_t lanes = (uint32_t)geometry.lanes;
    const oa_matrix_layout layout = oa_matrix_layout_of(device, dtype, method);

    const struct {
        oa_matrix_geometry geometry;
        oa_matrix_layout layout;
        oa_matrix_operand operand;
    } constants = {geometry, layout, findings_of(device, dtype, method.shape)->operand};
    int32_t derived[sizeof constants / sizeof(int32_t)];
    memcpy(derived, &constants, sizeof constants);
    char name[64];
    (void)snprintf(name, sizeof name, "%s_%s", shader, oa_dtype_name(dtype));
    const oa_vk_pipeline_desc desc = {
        .shader = name,
        .program = program,
        .derived = derived,
        .derived_count = sizeof derived / sizeof derived[0],
        .subgroup_size = capabilities->subgroup_size_control ? lanes : 0,
        .full_subgroups = true,
    };
    return oa_vk_pipeline_create(device, &desc, pipeline, error);
}

static bool streams(const oa_settings *settings) {
    return settings->value[OA_MATRIX_PREFETCH] == OA_MATRIX_STREAMED;
}

static oa_status create_kernel(oa_device *device, oa_program *program, oa_error *error) {
    const bool direct = oa_matrix_method_of(&program->settings).orientation == OA_MATRIX_DIRECT;
    oa_vk_pipeline *pipeline = NULL;
    const char *staged = direct ? "matrix_direct" : "matrix_transposed";
    OA_TRY(create_pipeline(device, streams(&program->settings) ? "matrix_streamed" : staged,
                           program, &pipeline, error));
    program->native = pipeline;
    return OA_OK;
}

/* The kernel with this method and default tiles, for the known-answer problem. */
static oa_status small_program(const oa_device *device, oa_dtype dtype, oa_matrix_method method,
                               oa_program *program, oa_error *error) {
    const oa_problem problem = oa_known_answer_problem(dtype);
    *program = (oa_program){.kernel = &oa_vk_matrix_kernel, .structure = problem.structure};
    for (int i = 0; i < OA_MAX_SETTINGS; i++) {
        program->settings.value[i] = OA_UNSET;
    }
    if (method.may_stream) {
        program->settings.value[OA_MATRIX_PREFETCH] = OA_MATRIX_STREAMED;
    } else if (!oa_vk_has_quirk(oa_vk_capabilities_of(device), OA_VK_COMPILES_SLOWLY)) {
        /* Two matrices of keys show every part of a layout, and a wider tile compiles slower. */
        program->settings.value[OA_TILE_KV] = 32;
    }
    return oa_matrix_configure(oa_vk_capabilities_of(device), device->shared_bytes, &problem,
                               method, &program->settings, error);
}

/* ---- The probe ---- */

static oa_status run_probe_in(oa_buffer *buffer, const oa_vk_pipeline *pipeline,
                              oa_matrix_probe *probe, oa_error *error) {
    const uint64_t address = oa_buffer_range(buffer).address;
    OA_TRY(oa_buffer_upload(buffer, 0, probe, sizeof *probe, error));
    OA_TRY(oa_vk_pipeline_run(buffer->device, pipeline, &address, sizeof address, 1, error));
    return oa_buffer_download(buffer, 0, probe, sizeof *probe, error);
}

/* `probe` starts as zeros, which stay wherever the shader writes nothing. */
static oa_status run_probe(oa_device *device, oa_dtype dtype, oa_matrix_shape shape,
                           oa_matrix_probe *probe, oa_error *error) {
    oa_program program;
    oa_vk_pipeline *pipeline = NULL;
    OA_TRY(small_program(device, dtype, (oa_matrix_method){.shape = shape}, &program, error));
    OA_TRY(create_pipeline(device, "matrix_probe", &program, &pipeline, error));
    oa_buffer *buffer = NULL;
    oa_status status = oa_buffer_create(device, sizeof *probe, &buffer, error);
    if (status == OA_OK) {
        status = run_probe_in(buffer, pipeline, probe, error);
    }
    oa_buffer_destroy(buffer);
    oa_vk_pipeline_destroy(device, pipeline);
    return status;
}

/* `probe` is NULL if there is none, and then `absence` says why. */
static void record_probe(oa_device *device, oa_dtype dtype, oa_matrix_shape shape,
                         const oa_matrix_probe *probe, const oa_error *absence) {
    findings *found = findings_of(device, dtype, shape);
    const uint32_t lanes = oa_matrix_lanes(oa_vk_capabilities_of(device), shape);
    found->probed = true;
    for (int orientation = 0; orientation < OA_MATRIX_ORIENTATIONS; orientation++) {
        oa_error reason = {0};
        if (probe == NULL) {
            reject(&found->verdicts[0][orientation], absence);
        } else if (oa_matrix_classify(probe, shape, lanes, (oa_matrix_orientation)orientation,
                                      &found->layouts[orientation], &reason) != OA_OK) {
            reject(&found->verdicts[0][orientation], &reason);
        }
    }
    oa_error reason = {0};
    if (probe == NULL) {
        reject(&found->streaming, absence);
    } else if (oa_matrix_classify_operand(probe, shape, lanes, &found->operand, &reason) != OA_OK) {
        reject(&found->streaming, &reason);
    }
}

static oa_status probe_once(oa_device *device, oa_dtype dtype, oa_matrix_shape shape,
                            oa_error *error) {
    if (findings_of(device, dtype, shape)->probed) {
        return OA_OK;
    }
    OA_TRY(oa_vk_may_test(device, error));
    oa_matrix_probe *probe = oa_allocate(&device->desc.allocator, 1, sizeof *probe);
    if (probe == NULL) {
        return OA_NO_MEMORY(error, "the matrix probe");
    }
    oa_error failure = {0};
    const oa_status status = run_probe(device, dtype, shape, probe, &failure);
    if (status == OA_OK || is_refusal(status)) {
        record_probe(device, dtype, shape, status == OA_OK ? probe : NULL, &failure);
    }
    oa_release(probe);
    if (status != OA_OK && !is_refusal(status)) {
        return OA_FAIL(error, status, "the matrix probe: %s", failure.message);
    }
    return OA_OK;
}

oa_status oa_matrix_assume(oa_device *device, oa_dtype compute_dtype, oa_matrix_shape shape,
                           const oa_matrix_probe *probe, bool trusted, oa_error *error) {
    OA_TRY(create_state(device, error));
    record_probe(device, compute_dtype, shape, probe, NULL);
    findings *found = findings_of(device, compute_dtype, shape);
    for (int index = 0; trusted && index < ROUTES * OA_MATRIX_ORIENTATIONS; index++) {
        verdict *known = &found->verdicts[index % ROUTES][index / ROUTES];
        if (known->outcome == UNTESTED) {
            known->outcome = CONFIRMED;
        }
    }
    if (trusted && found->streaming.outcome == UNTESTED) {
        found->streaming.outcome = CONFIRMED;
    }
    return OA_OK;
}

/* ---- The known-answer test ---- */

static oa_status run_known_answer(oa_device *device, oa_dtype dtype, oa_matrix_method method,
                                  oa_error *error) {
    oa_program program;
    OA_TRY(small_program(device, dtype, method, &program, error));
    OA_TRY(create_kernel(device, &program, error));
    const oa_status status = oa_known_answer_check(device, &program, error);
    oa_vk_pipeline_destroy(device, program.native);
    return status;
}

static const char *route_name(oa_matrix_method method) {
    return method.may_stream ? "streamed" : method.shared_route ? "shared" : "register";
}

oa_status oa_matrix_confirm(oa_device *device, oa_dtype dtype, oa_matrix_method method,
                            oa_error *error) {
    if (!method.shared_route) {
        OA_TRY(probe_once(device, dtype, method.shape, error));
    }
    verdict *known = verdict_of(device, dtype, method);
    if (known->outcome == UNTESTED) {
        OA_TRY(oa_vk_may_test(device, error));
        oa_error failure = {0};
        const oa_status status = run_known_answer(device, dtype, method, &failure);
        if (status == OA_OK) {
            known->outcome = CONFIRMED;
        } else if (is_refusal(status)) {
            reject(known, &failure);
        } else {
            return OA_FAIL(error, status, "the known-answer test: %s", failure.message);
        }
    }
    if (known->outcome == REJECTED) {
        return OA_UNSUPPORTED(error, "the %s route fails with %s matrices of %ux%ux%u: %s",
                              route_name(method), oa_dtype_name(dtype), method.shape.m,
                              method.shape.n, method.shape.k, known->reason);
    }
    return OA_OK;
}

/* ---- The default method ---- */

/* Each query that a lane holds costs it a maximum, a sum and their shuffles. */
static oa_matrix_orientation better_orientation(const findings *found) {
    const verdict *verdicts = found->verdicts[0];
    if (verdicts[OA_MATRIX_TRANSPOSED].outcome == REJECTED) {
        return OA_MATRIX_DIRECT;
    }
    if (verdicts[OA_MATRIX_DIRECT].outcome == REJECTED ||
        found->layouts[OA_MATRIX_TRANSPOSED].slots < found->layouts[OA_MATRIX_DIRECT].slots) {
        return OA_MATRIX_TRANSPOSED;
    }
    return OA_MATRIX_DIRECT;
}

static oa_status choose_method(oa_device *device, oa_dtype dtype, oa_matrix_method *method,
                               oa_error *error) {
    OA_TRY(probe_once(device, dtype, method->shape, error));
    method->orientation = better_orientation(findings_of(device, dtype, method->shape));
    oa_error failure = {0};
    oa_status status = oa_matrix_confirm(device, dtype, *method, &failure);
    if (status == OA_ERROR_UNSUPPORTED) {
        oa_log(device, OA_LOG_WARNING, "matrix: %s; trying the shared route", failure.message);
        *method = (oa_matrix_method){.shape = method->shape, .shared_route = true};
        status = oa_matrix_confirm(device, dtype, *method, &failure);
    }
    if (status == OA_ERROR_UNSUPPORTED) {
        oa_log(device, OA_LOG_WARNING, "matrix: %s; the kernel is off", failure.message);
        return OA_OK; /* the verdict stays, and is the reason that every plan gets */
    }
    if (status != OA_OK) {
        return OA_FAIL(error, status, "%s", failure.message);
    }
    oa_log(device, OA_LOG_INFO, "matrix: %s uses %ux%ux%u on the %s route, with %s scores",
           oa_dtype_name(dtype), method->shape.m, method->shape.n, method->shape.k,
           route_name(*method), method->orientation == OA_MATRIX_DIRECT ? "direct" : "transposed");
    return OA_OK;
}

/* Streaming builds on the register route with direct scores. */
static oa_matrix_method streaming_method(oa_matrix_shape shape) {
    return (oa_matrix_method){.shape = shape, .orientation = OA_MATRIX_DIRECT, .may_stream = true};
}

/* Tests streaming for the first plan that would take it. If it fails, plans do without. */
static oa_status consider_streaming(oa_device *device, const oa_structure *structure,
                                    oa_error *error) {
    const oa_dtype dtype = structure->compute_dtype;
    const oa_matrix_method usual = state_of(device, dtype)->method;
    const oa_matrix_method method = streaming_method(usual.shape);
    if (!oa_matrix_prefers_streaming(oa_vk_capabilities_of(device), structure) ||
        usual.shared_route || usual.orientation != method.orientation ||
        verdict_of(device, dtype, method)->outcome != UNTESTED ||
        oa_vk_may_test(device, NULL) != OA_OK) {
        return OA_OK;
    }
    oa_error failure = {0};
    const oa_status status = oa_matrix_confirm(device, dtype, method, &failure);
    if (status == OA_ERROR_UNSUPPORTED) {
        oa_log(device, OA_LOG_WARNING, "matrix: %s; decode will be slower", failure.message);
    } else if (status != OA_OK) {
        return OA_FAIL(error, status, "%s", failure.message);
    }
    return OA_OK;
}

oa_matrix_method oa_matrix_default_method(const oa_device *device, oa_dtype compute_dtype) {
    return state_of(device, compute_dtype)->method;
}

/* ---- The kernel ---- */

static oa_status available(const oa_device *device, oa_error *reason) {
    const oa_vk_capabilities *capabilities = oa_vk_capabilities_of(device);
    const VkSubgroupFeatureFlags needed = VK_SUBGROUP_FEATURE_SHUFFLE_BIT |
                                          VK_SUBGROUP_FEATURE_VOTE_BIT |
                                          VK_SUBGROUP_FEATURE_BALLOT_BIT;
    if (device->desc.no_matrix_units) {
        return OA_UNSUPPORTED(reason, "the device was opened with no_matrix_units");
    }
    static const oa_vk_need needs[] = {OA_VK_MATRICES,       OA_VK_FLOAT16, OA_VK_MEMORY_MODEL,
                                       OA_VK_FULL_SUBGROUPS, OA_VK_INT64,   OA_VK_NOTHING};
    OA_TRY(oa_vk_check_enabled(device, needs, reason));
    if (capabilities->matrix_shape_count == 0) {
        return OA_UNSUPPORTED(reason, "the device has no cooperative matrices of f16 or bf16");
    }
    if (capabilities->architecture->matrix == NULL) {
        return OA_UNSUPPORTED(reason, "%s has no matrix units, so the driver only emulates them",
                              capabilities->architecture->name);
    }
    if (!capabilities->full_subgroups) {
        return OA_UNSUPPORTED(reason, "the device lacks computeFullSubgroups");
    }
    if (!capabilities->int64) {
        return OA_UNSUPPORTED(reason, "the device lacks shaderInt64");
    }
    if ((capabilities->subgroup_operations & needed) != needed) {
        return OA_UNSUPPORTED(reason, "the device lacks subgroup shuffles, votes or ballots");
    }
    return OA_OK;
}

static oa_status prepare(oa_device *device, const oa_structure *structure, oa_error *error) {
    const oa_dtype dtype = structure->compute_dtype;
    if (dtype == OA_BF16) {
        static const oa_vk_need needs[] = {OA_VK_BFLOAT16_MATRICES, OA_VK_INT16, OA_VK_NOTHING};
        OA_TRY(oa_vk_check_enabled(device, needs, error));
    }
    oa_matrix_method method = {0};
    OA_TRY(oa_matrix_best_shape(oa_vk_capabilities_of(device), dtype, &method.shape, error));
    OA_TRY(create_state(device, error));
    dtype_state *state = state_of(device, dtype);
    if (!state->chosen) {
        OA_TRY(oa_vk_may_test(device, error));
        OA_TRY(choose_method(device, dtype, &method, error));
        state->method = method;
        state->chosen = true;
    }
    OA_TRY(oa_matrix_confirm(device, dtype, state->method, error));
    return consider_streaming(device, structure, error);
}

oa_status oa_matrix_set_up(oa_device *device, oa_dtype compute_dtype, oa_error *error) {
    oa_structure structure = oa_known_answer_problem(compute_dtype).structure;
    structure.decode = true; /* which also tests streaming, where plans would take it */
    oa_error failure = {0};
    const oa_status status =
        available(device, NULL) == OA_OK ? prepare(device, &structure, &failure) : OA_OK;
    return status == OA_OK || is_refusal(status) ? OA_OK
                                                 : OA_FAIL(error, status, "%s", failure.message);
}

static oa_status configure(const oa_device *device, const oa_problem *problem,
                           oa_settings *settings, oa_error *reason) {
    const oa_dtype dtype = problem->structure.compute_dtype;
    oa_matrix_method method = oa_matrix_default_method(device, dtype);
    method.may_stream = findings_of(device, dtype, method.shape)->streaming.outcome == CONFIRMED;
    return oa_matrix_configure(oa_vk_capabilities_of(device), device->shared_bytes, problem, method,
                               settings, reason);
}

/* Settings may force another method than the default, which must then pass the same test. */
static oa_status compile(oa_device *device, oa_program *program, oa_error *error) {
    const oa_dtype dtype = program->structure.compute_dtype;
    const oa_matrix_method method = oa_matrix_method_of(&program->settings);
    OA_TRY(oa_matrix_confirm(device, dtype, method, error));
    if (streams(&program->settings)) {
        OA_TRY(oa_matrix_confirm(device, dtype, streaming_method(method.shape), error));
    }
    const oa_vk_capabilities *capabilities = oa_vk_capabilities_of(device);
    program->busy_groups = oa_vk_busy_groups(
        capabilities, oa_matrix_footprint(capabilities, &program->structure, &program->settings));
    return create_kernel(device, program, error);
}

/* Splits and streaming repeat work, in order to occupy the subgroups of a call with few rows or to
 * fit a large head in registers. */
static const char *narrow_tuning(const oa_problem *problem) {
    const oa_structure *structure = &problem->structure;
    const bool has_few_rows =
        structure->decode || (problem->typical_q_len != 0 && problem->typical_q_len <= 64);
    if (has_few_rows) {
        return "tile_q=16|32|64|128|256,tile_kv=16|32|64|128,subgroup_rows=8|16|32,v_splits=1|2,"
               "shared_q=0|1,prefetch=0|1|2,key_splits=1|2|4";
    }
    return structure->v_dim > 128
               ? "tile_q=16|32|64|128,tile_kv=16|32|64,subgroup_rows=8|16,v_splits=1|2,"
                 "shared_q=0|1|32|48,prefetch=0|1"
               : "tile_q=32|64|128|256,tile_kv=16|32|64|128,subgroup_rows=8|16|32,shared_q=0|1,"
                 "prefetch=0|1";
}

const oa_kernel oa_vk_matrix_kernel = {
    .name = "matrix",
    .tuned_settings =
        "tile_q=16|32|64|128|256,tile_kv=16|32|64|128,"
        "subgroup_rows=8|16|32,v_splits=1|2,shared_q=0|1|32|48,prefetch=0|1|2,"
        "key_splits=1|2|4",
    .has_matrix_units = true,
    .own_settings = oa_matrix_setting_names,
    .decodes = true,
    .narrow_tuning = narrow_tuning,
    .available = available,
    .prepare = prepare,
    .configure = configure,
    .compile = compile,
};
