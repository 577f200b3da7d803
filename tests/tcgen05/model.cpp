// The library knows nothing of the model. This opens a device on a copy of the CUDA backend's
// table, and exchanges files on their way to NVRTC.
#include "model.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <map>
#include <stdexcept>

extern "C" {
#include "../../backends/cuda/device.h"
#include "../../backends/cuda/kernel.h"
#include "embedded.h"
#include "error.h"
#include "report.h"

extern const oa_embedded_file oa_cuda_sources[];
extern const oa_embedded_file tcgen05_model_sources[];
}

namespace oa_test {
namespace {

struct Model : oa_backend_table {
    std::vector<Plant> plants;
    oa_cuda_kernel kernel;
    std::array<const oa_kernel *, 4> kernel_list;
    mutable uint64_t memory;
};

const Model &model_of(const oa_device *device) {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-static-cast-downcast): only these hooks ask
    return *static_cast<const Model *>(device->backend);
}

// ---- Compiling ----

std::atomic<decltype(oa_nvrtc::nvrtcCreateProgram)> create_real_program;
thread_local const std::vector<Plant> *current_plants = nullptr;

int create_program(void **unit, const char *source, const char *name, int count,
                   const char *const *texts, const char *const *names) {
    std::map<std::string, std::string> files;
    for (int i = 0; i < count; i++) {
        files[names[i]] = texts[i];
    }
    for (const oa_embedded_file *file = tcgen05_model_sources; file->name != nullptr; file++) {
        files[file->name] = static_cast<const char *>(file->data);
    }
    if (current_plants != nullptr) {
        for (const Plant &plant : *current_plants) {
            files[plant.file] = planted(files[plant.file], plant);
        }
    }
    std::vector<const char *> own_names;
    std::vector<const char *> own_texts;
    for (const auto &[file, text] : files) {
        own_names.push_back(file.c_str());
        own_texts.push_back(text.c_str());
    }
    return create_real_program.load()(unit, source, name, static_cast<int>(files.size()),
                                      own_texts.data(), own_names.data());
}

oa_status copy_to_device(const oa_cuda_device *cuda, uint64_t to, const void *from, size_t bytes,
                         oa_error *error) {
    OA_TRY(OA_CU(&cuda->driver, cuMemcpyHtoDAsync, to, from, bytes, cuda->stream));
    return OA_CU(&cuda->driver, cuStreamSynchronize, cuda->stream);
}

oa_status clear_report(const oa_device *device, oa_error *error) {
    const model_report empty{};
    return copy_to_device(oa_cuda(device), model_of(device).memory, &empty, sizeof empty, error);
}

// Tells a module where the model's memory is.
oa_status connect(const oa_device *device, const oa_program *program, oa_error *error) {
    const oa_cuda_device *cuda = oa_cuda(device);
    uint64_t &memory = model_of(device).memory;
    if (memory == 0) {
        const size_t bytes = MODEL_REPORT_BYTES + size_t{MODEL_BLOCKS} * MODEL_BLOCK_BYTES;
        OA_TRY(OA_CU(&cuda->driver, cuMemAlloc, &memory, bytes));
        OA_TRY(clear_report(device, error));
    }
    const auto find = reinterpret_cast<int (*)(uint64_t *, size_t *, oa_cu_handle, const char *)>(
        oa_library_function(cuda->driver.library, "cuModuleGetGlobal_v2"));
    const auto *native = static_cast<const oa_cuda_program *>(program->native);
    uint64_t pointer = 0;
    OA_TRY(oa_cu_check(&cuda->driver,
                       find(&pointer, nullptr, native->module, "tcgen05_model_memory"),
                       "cuModuleGetGlobal", error));
    return copy_to_device(cuda, pointer, &memory, sizeof memory, error);
}

template <typename Work>
oa_status in_context(const oa_device *device, oa_error *error, Work work) {
    OA_TRY(oa_cuda_enter(oa_cuda(device), error));
    const oa_status status = work();
    oa_cuda_leave(oa_cuda(device));
    return status;
}

oa_status compile(oa_device *device, oa_program *program, oa_error *error) {
    current_plants = &model_of(device).plants;
    oa_status status = oa_cuda_blackwell.base.compile(device, program, error);
    current_plants = nullptr;
    if (status == OA_OK) {
        oa_mutex_lock(&device->queue_lock);
        status = in_context(device, error, [&] { return connect(device, program, error); });
        oa_mutex_unlock(&device->queue_lock);
    }
    return status;
}

// ---- Faults ----

oa_status read_report(const oa_device *device, bool has_ended, oa_error *error) {
    const oa_cuda_device *cuda = oa_cuda(device);
    model_report report{};
    if (model_of(device).memory == 0) {
        return OA_OK;
    }
    OA_TRY(OA_CU(&cuda->driver, cuMemcpyDtoHAsync, &report, model_of(device).memory, sizeof report,
                 cuda->stream));
    OA_TRY(OA_CU(&cuda->driver, cuStreamSynchronize, cuda->stream));
    const bool leaks = has_ended && std::ranges::count(report.is_held, 1U) != 0;
    if (report.faults == 0 && !leaks) {
        return OA_OK;
    }
    OA_TRY(clear_report(device, error));
    if (report.faults == 0) {
        return OA_FAIL(error, OA_ERROR_DEVICE_LOST, "the model saw no tcgen05.dealloc");
    }
    return OA_FAIL(error, OA_ERROR_DEVICE_LOST,
                   "the model refuses %s with %#llx in block %u, warp %u: %s (%u faults)",
                   report.instruction, report.operand, report.block, report.warp, report.reason,
                   report.faults);
}

oa_status submit(oa_device *device, const oa_dispatch *dispatches, size_t count, double *seconds,
                 oa_error *error) {
    OA_TRY(oa_cuda_backend.submit(device, dispatches, count, seconds, error));
    return in_context(device, error, [&] { return read_report(device, true, error); });
}

oa_status download(const oa_buffer *buffer, uint64_t offset, void *to, size_t bytes,
                   oa_error *error) {
    const oa_device *device = buffer->device;
    OA_TRY(oa_cuda_backend.download(buffer, offset, to, bytes, error));
    return in_context(device, error, [&] { return read_report(device, false, error); });
}

// ---- The device ----

oa_status open_with_model(oa_device *device, const void *borrowed, oa_error *error) {
    OA_TRY(oa_cuda_backend.open(device, borrowed, error));
    use_model(oa_cuda(device)->nvrtc);
    return OA_OK;
}

void close_with_model(oa_device *device) {
    const uint64_t memory = model_of(device).memory;
    if (memory != 0 && oa_cuda_enter(oa_cuda(device), nullptr) == OA_OK) {
        oa_cuda(device)->driver.cuMemFree(memory);
        oa_cuda_leave(oa_cuda(device));
    }
    oa_cuda_backend.close(device);
}

}  // namespace

oa_status open_modelled_device(const oa_device_desc &desc, const std::vector<Plant> &plants,
                               oa_device **device, oa_error *error) {
    for (const Plant &plant : plants) {
        planted(kernel_source(plant.file), plant);  // throws here, and not through the library
    }
    static std::deque<Model> models;  // a table outlives its device
    Model &model = models.emplace_back(Model{oa_cuda_backend, plants, oa_cuda_blackwell, {}, 0});
    model.kernel.base.available = oa_cuda_hopper.base.available;
    model.kernel.base.compile = compile;
    model.kernel_list = {&model.kernel.base, &oa_cuda_mma.base, &oa_cuda_portable.base, nullptr};
    model.kernels = model.kernel_list.data();
    model.open = open_with_model;
    model.close = close_with_model;
    model.submit = submit;
    model.download = download;
    return oa_device_open_on(&model, &desc, nullptr, device, error);
}

void use_model(oa_nvrtc &nvrtc) {
    create_real_program = nvrtc.nvrtcCreateProgram;
    nvrtc.nvrtcCreateProgram = create_program;
}

std::string kernel_source(const std::string &file) {
    for (const oa_embedded_file *table : {tcgen05_model_sources, oa_cuda_sources}) {
        for (; table->name != nullptr; table++) {
            if (file == table->name) {
                return static_cast<const char *>(table->data);
            }
        }
    }
    throw std::invalid_argument("no kernel source is named " + file);
}

std::string planted(std::string text, const Plant &plant) {
    const size_t place = text.find(plant.from);
    if (place == std::string::npos || place != text.rfind(plant.from)) {
        throw std::invalid_argument(plant.file + " does not have this exactly once: " + plant.from);
    }
    return text.replace(place, plant.from.size(), plant.to);
}

}  // namespace oa_test
