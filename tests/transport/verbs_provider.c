/* Points the link of libfabric at its verbs provider, on the guest's soft-RoCE NIC. */
#include <stdlib.h>

__attribute__((constructor)) static void choose_provider(void)
{
    (void)setenv("ONE_SIDED_PROVIDER", "verbs;ofi_rxm", 1);
    (void)setenv("ONE_SIDED_ADDRESS", "192.0.2.1", 1);
    /* The default queues are too long for that NIC, and their buffers slow to pin. */
    (void)setenv("FI_UNIVERSE_SIZE", "4", 1);
    (void)setenv("FI_OFI_RXM_BUFFER_SIZE", "512", 1);
}
