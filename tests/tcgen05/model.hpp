// Runs the blackwell kernel on sm_90, with the model in this folder as its instruction layer.
#ifndef OA_TESTS_TCGEN05_MODEL_HPP
#define OA_TESTS_TCGEN05_MODEL_HPP

#include <omniattn/omniattn.h>

#include <string>
#include <vector>

struct oa_nvrtc;

namespace oa_test {

// A mistake in one of the kernel's files.
struct Plant {
    std::string file;
    std::string from;  // which the file must have exactly once
    std::string to;
};

// A CUDA device that has the modelled blackwell in place of the real one and of hopper. A fault
// that the model finds fails the submit, or after a call on a stream the next download, as
// OA_ERROR_DEVICE_LOST.
oa_status open_modelled_device(const oa_device_desc &desc, const std::vector<Plant> &plants,
                               oa_device **device, oa_error *error);

// Makes it compile blackwell under the model.
void use_model(oa_nvrtc &nvrtc);

// A file of this folder, or else of the kernel. Throws if there is none.
std::string kernel_source(const std::string &file);

// The file with the mistake in it. Throws if that does not apply.
std::string planted(std::string text, const Plant &plant);

}  // namespace oa_test

#endif
