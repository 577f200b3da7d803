#include <math.h>
#include <omniattn/omniattn.h>
#include <stdio.h>

int main(void) {
    /* Three tokens of four channels. Q and K are zero, so row i is the mean of V's rows 0 to i. */
    float host[3][3][4] = {[1] = {{1}, {2}, {6}}}; /* Q and K, then V, then the output */
    oa_plan_desc desc = OA_PLAN_DESC(.dtype = OA_F32, .q_heads = 1, .qk_dim = 4, .causal = true);
    oa_device *gpu = NULL;
    oa_plan *plan = NULL;
    oa_buffer *buffer = NULL;
    oa_error error;
    bool failed = oa_device_open(NULL, &gpu, &error) || oa_plan_create(gpu, &desc, &plan, &error) ||
                  oa_buffer_create(gpu, sizeof host, &buffer, &error) ||
                  oa_buffer_upload(buffer, 0, host, sizeof host, &error);
    if (!failed) {
        oa_tensor t[3];
        for (size_t i = 0; i < 3; i++) {
            oa_range part = {oa_buffer_range(buffer).address + i * sizeof *host, sizeof *host};
            t[i] = oa_tensor_4d(part, OA_F32, 1, 1, 3, 4); /* batch, heads, tokens, dim */
        }
        oa_forward_args args = OA_FORWARD_ARGS(.q = t[0], .k = t[0], .v = t[1], .out = t[2]);
        failed = oa_forward(plan, &args, NULL, &error) ||
                 oa_buffer_download(buffer, 0, host, sizeof host, &error);
    }
    oa_buffer_destroy(buffer);
    oa_plan_destroy(plan);
    oa_device_close(gpu);
    if (failed) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    printf("running means of 1, 2, 6: %g, %g, %g\n", host[2][0][0], host[2][1][0], host[2][2][0]);
    return fabs(host[2][1][0] - 1.5) < 1e-4 && fabs(host[2][2][0] - 3.0) < 1e-4 ? 0 : 1;
}
