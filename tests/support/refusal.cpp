#include "refusal.hpp"

namespace oa_test {

void expect_refusal(const char *file, int line, oa_status returned, const oa_error &error,
                    oa_status wanted, Words words) {
    if (returned != wanted || error.status != wanted) {
        ADD_FAILURE_AT(file, line) << "Wanted " << oa_status_name(wanted) << ", but the call gave "
                                   << oa_status_name(returned) << " and its error holds "
                                   << oa_status_name(error.status) << ": " << error.message;
        return;
    }
    for (const char *word : words) {
        if (std::strstr(error.message, word) == nullptr) {
            ADD_FAILURE_AT(file, line) << "No \"" << word << "\" in: " << error.message;
        }
    }
}

}  // namespace oa_test
