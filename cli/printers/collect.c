// What `qtool collect` shows to people.
#include "jobs/collect.h"
#include "cli/output/print.h"
#include "cli/printers/printers.h"

#include <inttypes.h>

qt_status cli_print_collected(const qt_request *request, const void *answer, qt_error *err) {
    (void)err;
    const qt_collect_result *result = answer;
    if (!request->common.quiet)
        cli_print_line("wrote %s: statistics of %" PRId64 " of %" PRId64 " layers, on %" PRId64 " samples",
                       qt_output_name(request, result->output), result->layers,
                       result->layers + result->unmeasured, result->samples);
    return QT_OK;
}
