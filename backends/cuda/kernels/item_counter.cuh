// A resident kernel that starts early includes this. A memset before it would make its launch wait.
#pragma once

#include "prelude.cuh"

extern "C" __global__ void omniattn_zero_counter(u32 *counter) {
    await_earlier_work();
    *counter = 0;
}
