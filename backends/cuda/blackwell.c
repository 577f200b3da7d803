/* What kernels/blackwell.cu accepts, and the test that it must pass before use. */
#include "device.h"
#include "error.h"
#include "hopper.h"
#include "known_answer.h"
#include "program.h"
#include "settings.h"

enum { STAGES = OA_FIRST_OWN_SETTING };
static const char *const own_settings[] = {"stages", NULL};

enum {
    ARCHITECTURE = 100,
    TILE = 128, /* the rows of a Q tile, and the keys of a key tile */
    Q_TILES = 2,
    ITEM_ROWS = Q_TILES * TILE,
    CONTROL_BYTES = 2048, /* of shared memory, for steps and barriers */
    LEAST_STAGES = 2,
    MOST_STAGES = 4
};

static oa_status available(const oa_device *device, oa_error *reason) {
    return oa_cuda_check_architecture(device, ARCHITECTURE, reason);
}

static oa_cuda_block block(const oa_structure *structure, const oa_settings *settings) {
    const int32_t key_bytes = TILE * oa_panel_row_bytes(structure->qk_dim);
    const int32_t stage_bytes = key_bytes + TILE * oa_panel_row_bytes(structure->v_dim);
    return (oa_cuda_block){
        OA_WARPGROUP * (1 + Q_TILES),
        (uint32_t)(Q_TILES * key_bytes + settings->value[STAGES] * stage_bytes + CONTROL_BYTES),
    };
}

static oa_status check_head_size(int32_t dim, const char *name, oa_error *reason) {
    if (dim != 64 && dim != 128) {
        return OA_UNSUPPORTED(reason, "%s is %d; it must be 64 or 128", name, dim);
    }
    return OA_OK;
}

static oa_status check_structure(const oa_structure *structure, oa_error *reason) {
    if (structure->page_size != 0) {
        return OA_UNSUPPORTED(reason, "page_size is %d, and it takes no pages",
                              structure->page_size);
    }
    if (structure->mask_block_q != 0) {
        OA_TRY(oa_cuda_check_multiple(structure->mask_block_q, TILE, TILE, 1024, "mask_block_q",
                                      reason));
        OA_TRY(oa_cuda_check_multiple(structure->mask_block_kv, TILE, TILE, 1024, "mask_block_kv",
                                      reason));
    }
    OA_TRY(check_head_size(structure->qk_dim, "qk_dim", reason));
    OA_TRY(check_head_size(structure->v_dim, "v_dim", reason));
    return oa_hopper_check_structure(structure, reason); /* what its bulk copies need */
}

static oa_status fix_setting(oa_settings *settings, int index, int32_t value, const char *name,
                             oa_error *reason) {
    oa_setting_default(settings, index, value);
    if (settings->value[index] != value) {
        return OA_UNSUPPORTED(reason, "%s is %d; it must be %d", name, settings->value[index],
                              value);
    }
    return OA_OK;
}

static oa_status configure(const oa_device *device, const oa_problem *problem,
                           oa_settings *settings, oa_error *reason) {
    const oa_structure *structure = &problem->structure;
    OA_TRY(check_structure(structure, reason));
    OA_TRY(fix_setting(settings, OA_TILE_Q, ITEM_ROWS, "tile_q", reason));
    OA_TRY(fix_setting(settings, OA_TILE_KV, TILE, "tile_kv", reason));
    int32_t *stages = &settings->value[STAGES];
    if (*stages == OA_UNSET) {
        *stages = MOST_STAGES;
        while (*stages > LEAST_STAGES &&
               block(structure, settings).shared_bytes > device->shared_bytes) {
            --*stages;
        }
    }
    OA_TRY(oa_cuda_check_multiple(*stages, 1, LEAST_STAGES, MOST_STAGES, "stages", reason));
    return oa_cuda_check_shared(device, block(structure, settings), reason);
}

/* ---- The known-answer test ---- */

/* An item with both Q tiles and one with only the first. Every row's maximum may rise in the second
 * key tile, and the last rows see four. */
static const oa_known_shape known_shape = {ITEM_ROWS + 14, ITEM_ROWS + TILE + 16, TILE};

/* The descriptors depend on nothing else. */
static uint32_t products_bit(const oa_structure *structure) {
    return 1U << (4 * (structure->compute_dtype == OA_BF16) + 2 * (structure->qk_dim == 128) +
                  (structure->v_dim == 128));
}

/* Its program is the one that the plainest plan needs anyway. */
static oa_status run_known_answer(oa_device *device, const oa_kernel *kernel,
                                  const oa_structure *structure, oa_error *error) {
    oa_problem problem = oa_known_answer_problem(structure->compute_dtype);
    problem.structure.q_dtype = problem.structure.out_dtype = structure->compute_dtype;
    problem.structure.qk_dim = structure->qk_dim;
    problem.structure.v_dim = structure->v_dim;
    oa_program wanted = {.kernel = kernel, .structure = problem.structure};
    const oa_program *program = NULL;
    OA_TRY(oa_settings_parse(kernel, NULL, &wanted.settings, error));
    OA_TRY(configure(device, &problem, &wanted.settings, error));
    OA_TRY(oa_program_find_or_compile(device, &wanted, &program, error));

    const oa_status status = oa_known_answer_check_shape(device, program, known_shape, error);
    if (status == OA_OK) {
        oa_cuda(device)->blackwell_passed |= products_bit(structure);
    } else if (status == OA_ERROR_UNSUPPORTED) {
        oa_cuda(device)->blackwell_failed = true;
        oa_log(device, OA_LOG_WARNING, "kernel blackwell is refused on this device: %s",
               error->message);
    }
    return status;
}

/* The device's own entry, which in the tests is a copy of oa_cuda_blackwell. */
static const oa_kernel *listed_kernel(const oa_device *device) {
    const oa_kernel *const *kernel = device->backend->kernels;
    while ((*kernel)->configure != configure) {
        kernel++;
    }
    return *kernel;
}

static oa_status prepare(oa_device *device, const oa_structure *structure, oa_error *error) {
    OA_TRY(check_structure(structure, error));
    if (oa_cuda(device)->blackwell_failed) {
        return OA_UNSUPPORTED(error, "it has failed the known-answer test on this device");
    }
    if ((oa_cuda(device)->blackwell_passed & products_bit(structure)) != 0) {
        return OA_OK;
    }
    return run_known_answer(device, listed_kernel(device), structure, error);
}

/* hopper's maps, with a box for each Q tile. */
static oa_status map_tensors(const oa_cu_driver *driver, const oa_dispatch *dispatch,
                             oa_cuda_tensor_maps *maps, oa_error *error) {
    return oa_hopper_map_tiles(driver, dispatch, TILE, TILE, maps, error);
}

const oa_cuda_kernel oa_cuda_blackwell = {
    .base = {.name = "blackwell",
             .own_settings = own_settings,
             .tuned_settings = "stages=2|3|4",
             .has_matrix_units = true,
             .opt_in_reason = "it has run only under a model of the chip, so a plan must name it",
             .available = available,
             .prepare = prepare,
             .configure = configure,
             .compile = oa_cuda_compile_program},
    .architecture_suffix = "a",
    .is_resident = true,
    .block = block,
    .map_tensors = map_tensors,
};
