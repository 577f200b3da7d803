/* Eight threads make plans, record them and run them on one device, for ThreadSanitizer to watch.
 * The devices are the reference, an opened Vulkan one, and one that borrows that one's VkDevice. */
#include <math.h>
#include <omniattn/vulkan.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 8, ROUNDS = 6, TOKENS = 20, DIM = 64 };
enum { ZEROS, VALUES, OUT, TENSOR_COUNT };

#define REQUIRE(condition, why)                           \
    do {                                                  \
        if (!(condition)) {                               \
            fprintf(stderr, "%s: %s\n", #condition, why); \
            _Exit(1);                                     \
        }                                                 \
    } while (0)
#define MUST(call)                               \
    do {                                         \
        oa_error error;                          \
        REQUIRE((call) == OA_OK, error.message); \
    } while (0)
#define VK(name) ((PFN_vk##name)vk->get_instance_proc_addr(vk->instance, "vk" #name))
#define MUST_VK(call) REQUIRE((call) == VK_SUCCESS, "it failed")

/* The sanitizer cannot see the locks of libraries that were built without it. */
/* NOLINTBEGIN(bugprone-reserved-identifier,misc-use-internal-linkage) */
const char *__tsan_default_options(void);
const char *__tsan_default_options(void) {
    return "halt_on_error=1:ignore_noninstrumented_modules=1";
}
/* NOLINTEND(bugprone-reserved-identifier,misc-use-internal-linkage) */

typedef struct team {
    oa_device *device;
    const oa_vulkan_handles *vk; /* NULL unless threads submit for themselves too */
    pthread_mutex_t queue_lock;
    pthread_barrier_t together;
    oa_plan *common_plan; /* the first worker's first, which all run at the end */
} team;

typedef struct worker {
    team *team;
    int number;
    oa_buffer *tensors;
    oa_buffer *scratch;
} worker;

static void lock_queue(void *mutex) { pthread_mutex_lock(mutex); }
static void unlock_queue(void *mutex) { pthread_mutex_unlock(mutex); }

/* Q and K are zero, so every row is the mean of V's, which are all the worker's number. */
static oa_forward_args fill_tensors(const worker *self, int64_t rows) {
    float host[TENSOR_COUNT][TOKENS * DIM] = {{0}};
    uint16_t halves[TENSOR_COUNT][TOKENS * DIM];
    for (int i = 0; i < TOKENS * DIM; i++) {
        host[VALUES][i] = (float)self->number;
    }
    MUST(oa_convert(halves, OA_F16, host, OA_F32, sizeof host / sizeof(float), &error));
    MUST(oa_buffer_upload(self->tensors, 0, halves, sizeof halves, &error));
    oa_range ranges[TENSOR_COUNT];
    for (size_t i = 0; i < TENSOR_COUNT; i++) {
        ranges[i] =
            (oa_range){oa_buffer_range(self->tensors).address + i * sizeof *halves, sizeof *halves};
    }
    return (
        oa_forward_args)OA_FORWARD_ARGS(.q = oa_tensor_4d(ranges[ZEROS], OA_F16, 1, 1, rows, DIM),
                                        .k = oa_tensor_4d(ranges[ZEROS], OA_F16, 1, 1, TOKENS, DIM),
                                        .v =
                                            oa_tensor_4d(ranges[VALUES], OA_F16, 1, 1, TOKENS, DIM),
                                        .out = oa_tensor_4d(ranges[OUT], OA_F16, 1, 1, rows, DIM));
}

static void check_output(const worker *self) {
    uint16_t half = 0;
    float first = 0;
    MUST(oa_buffer_download(self->tensors, sizeof half * OUT * TOKENS * DIM, &half, sizeof half,
                            &error));
    MUST(oa_convert(&first, OA_F32, &half, OA_F16, 1, &error));
    REQUIRE(fabsf(first - (float)self->number) < 0.01F, "a result is wrong");
}

static void run_in_command_buffer(const worker *self, const oa_plan *plan, oa_forward_args args) {
    const oa_vulkan_handles *vk = self->team->vk;
    const VkCommandPoolCreateInfo pool_info = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                               .queueFamilyIndex = vk->queue_family};
    VkCommandPool pool = VK_NULL_HANDLE;
    MUST_VK(VK(CreateCommandPool)(vk->device, &pool_info, NULL, &pool));
    const VkCommandBufferAllocateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
        .commandPool = pool,
        .commandBufferCount = 1};
    const VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    VkCommandBuffer commands = VK_NULL_HANDLE;
    MUST_VK(VK(AllocateCommandBuffers)(vk->device, &info, &commands));
    MUST_VK(VK(BeginCommandBuffer)(commands, &begin));
    const oa_target target = oa_vulkan_target(commands);
    args.workspace = oa_buffer_workspace(self->scratch);
    MUST(oa_forward(plan, &args, &target, &error));
    MUST_VK(VK(EndCommandBuffer)(commands));
    const VkSubmitInfo submit = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                                 .commandBufferCount = 1,
                                 .pCommandBuffers = &commands};
    lock_queue(&self->team->queue_lock);
    MUST_VK(VK(QueueSubmit)(vk->queue, 1, &submit, VK_NULL_HANDLE));
    MUST_VK(VK(QueueWaitIdle)(vk->queue));
    unlock_queue(&self->team->queue_lock);
    VK(DestroyCommandPool)(vk->device, pool, NULL);
}

static void run_in_recording(const worker *self, const oa_plan *plan, const oa_forward_args *args) {
    oa_recording *recording = NULL;
    MUST(oa_recording_create(self->team->device, &recording, &error));
    const oa_target target = oa_recording_target(recording);
    MUST(oa_forward(plan, args, &target, &error));
    MUST(oa_recording_run(recording, NULL, &error));
    oa_recording_destroy(recording);
}

static void run_and_check(const worker *self, const oa_plan *plan, int64_t rows, int turn) {
    const oa_forward_args args = fill_tensors(self, rows);
    if (turn % 3 == 0 && self->team->vk != NULL) {
        run_in_command_buffer(self, plan, args);
    } else if (turn % 3 == 1) {
        run_in_recording(self, plan, &args);
    } else {
        MUST(oa_forward(plan, &args, NULL, &error));
    }
    check_output(self);
}

/* What only reads or extends the device's lists, beside threads that compile and run. */
static void use_the_rest(const worker *self) {
    oa_device *device = self->team->device;
    const oa_mask_converter_desc desc = OA_MASK_CONVERTER_DESC(.ranges = true);
    oa_mask_converter *converter = NULL;
    MUST(oa_mask_converter_create(device, &desc, &converter, &error));
    oa_mask_converter_destroy(converter);
    unsigned char blob[4096];
    size_t bytes = 0;
    MUST(oa_cache_export(device, OA_CACHE_ALL, blob, sizeof blob, &bytes, &error));
    MUST(oa_cache_import(device, blob, bytes, NULL, &error));
    if (self->team->vk != NULL) {
        MUST(oa_vulkan_set_up(device, NULL, &error));
    }
}

static void *work(void *argument) {
    worker *self = argument;
    oa_device *device = self->team->device;
    pthread_barrier_wait(&self->team->together);
    MUST(oa_buffer_create(device, sizeof(uint16_t[TENSOR_COUNT][TOKENS][DIM]), &self->tensors,
                          &error));
    MUST(oa_buffer_create(device, 1 << 20, &self->scratch, &error));
    for (int round = 0; round < ROUNDS; round++) {
        const int turn = self->number + round;
        const bool decodes = turn % 2 == 0;
        const oa_plan_desc desc =
            OA_PLAN_DESC(.dtype = OA_F16, .q_heads = 1, .qk_dim = DIM, .causal = turn % 4 < 2,
                         .passes = decodes ? OA_PASS_DECODE : OA_PASS_PREFILL);
        oa_plan *plan = NULL;
        MUST(oa_plan_create(device, &desc, &plan, &error));
        run_and_check(self, plan, decodes ? 1 : TOKENS, turn);
        use_the_rest(self);
        if (self->number == 1 && round == 0) {
            self->team->common_plan = plan;
        } else {
            oa_plan_destroy(plan);
        }
    }
    pthread_barrier_wait(&self->team->together);
    for (int round = 0; round < ROUNDS; round++) {
        run_and_check(self, self->team->common_plan, TOKENS, round);
    }
    oa_buffer_destroy(self->tensors);
    oa_buffer_destroy(self->scratch);
    return NULL;
}

static void run_team(team *self, const char *name) {
    pthread_t threads[THREADS];
    worker workers[THREADS];
    pthread_barrier_init(&self->together, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (worker){.team = self, .number = i + 1};
        REQUIRE(pthread_create(&threads[i], NULL, work, &workers[i]) == 0, "no thread");
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    pthread_barrier_destroy(&self->together);
    oa_plan_destroy(self->common_plan);
    printf("%s: %d threads made and ran %d plans each\n", name, THREADS, ROUNDS);
}

/* An opened device has everything that the query asks for. */
static void run_borrowed(const oa_vulkan_handles *vk) {
    team borrowers = {.vk = vk, .queue_lock = PTHREAD_MUTEX_INITIALIZER};
    const oa_vulkan_requirements_desc wanted =
        OA_VULKAN_REQUIREMENTS_DESC(.get_instance_proc_addr = vk->get_instance_proc_addr,
                                    .instance = vk->instance,
                                    .physical_device = vk->physical_device,
                                    .api_version = vk->api_version, .required_only = true);
    oa_vulkan_requirements *requirements = NULL;
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO};
    MUST(oa_vulkan_requirements_create(&wanted, &requirements, &error));
    MUST(oa_vulkan_requirements_merge(requirements, &info, &error));
    const oa_vulkan_borrow_desc borrowed =
        OA_VULKAN_BORROW_DESC(.get_instance_proc_addr = vk->get_instance_proc_addr,
                              .instance = vk->instance, .physical_device = vk->physical_device,
                              .api_version = vk->api_version, .device = vk->device,
                              .create_info = &info,
                              .queue = {vk->queue, vk->queue_family, lock_queue, unlock_queue,
                                        &borrowers.queue_lock});
    MUST(oa_vulkan_borrow(&borrowed, NULL, &borrowers.device, &error));
    oa_vulkan_requirements_destroy(requirements);
    run_team(&borrowers, "borrowed");
    oa_device_close(borrowers.device);
}

int main(void) {
    static const oa_backend backends[] = {OA_BACKEND_REFERENCE, OA_BACKEND_VULKAN};
    for (size_t i = 0; i < sizeof backends / sizeof *backends; i++) {
        const oa_device_desc desc = OA_DEVICE_DESC(.backend = backends[i]);
        team owners = {0};
        MUST(oa_device_open(&desc, &owners.device, &error));
        run_team(&owners, oa_backend_name(backends[i]));
        if (backends[i] == OA_BACKEND_VULKAN) {
            oa_vulkan_handles vk = OA_VULKAN_HANDLES();
            MUST(oa_vulkan_get_handles(owners.device, &vk, &error));
            run_borrowed(&vk);
        }
        oa_device_close(owners.device);
    }
    return 0;
}
