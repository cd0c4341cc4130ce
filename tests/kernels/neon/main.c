// The kernel harness on the NEON table, with no library but libc, so that it can be cross-compiled.
#include "kernels/check/check.h"
#include "kernels/host.h"

#include <stdio.h>

int main(void) {
    int faults = 0;
    for (size_t kernel = 0; kernel < qt_checked_kernel_count(); kernel++) {
        qt_kernel_check check;
        qt_error err = {0};
        bool ran =
            qt_check_kernel(&(qt_backend){.kernels = &qt_kernels_neon}, kernel, 1, &check, &err) == QT_OK;
        faults += !ran || *check.fault;
        printf("%-28s %s\n", qt_checked_kernel_name(kernel),
               !ran           ? err.message
               : *check.fault ? check.fault
                              : "ok");
    }
    return faults != 0;
}
