// The kernel harness on one table, for emulators. It needs no library but libc, so it can be cross-compiled.
// Usage: check_table TABLE [PART_OF_A_KERNELS_NAME]
#include "kernels/check/check.h"

#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    const qt_kernels *table = NULL;
    qt_error err = {0};
    if (argc < 2 || qt_kernels_choose(&table, &err) != QT_OK || strcmp(table->name, argv[1]) != 0) {
        fputs("check_table: name the table that this processor gets\n", stderr);
        return 2;
    }
    int checked = 0;
    int faults = 0;
    for (size_t kernel = 0; kernel < qt_checked_kernel_count(); kernel++) {
        if (argc > 2 && !strstr(qt_checked_kernel_name(kernel), argv[2]))
            continue;
        qt_kernel_check check;
        bool ran = qt_check_kernel(&(qt_backend){.kernels = table}, kernel, 1, &check, &err) == QT_OK;
        checked++;
        if (ran && !*check.fault)
            continue;
        faults++;
        printf("%s: %s\n", qt_checked_kernel_name(kernel), ran ? check.fault : err.message);
    }
    printf("%s: %d of %d kernels agree with the reference\n", table->name, checked - faults, checked);
    return faults || !checked;
}
