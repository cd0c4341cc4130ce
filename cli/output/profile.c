#include "cli/output/profile.h"

#include "base/json.h"
#include "cli/output/print.h"
#include "cli/output/table.h"

static double seconds_of(const qt_profile_row *row) {
    return row->seconds[0] + row->seconds[1];
}

static qt_status print_json(const qt_profile *profile, qt_error *err) {
    json_auto_t *rows = json_array();
    for (const qt_profile_row *row = profile->rows; row < profile->rows + profile->count; row++)
        QT_TRY(qt_json_append(
            rows,
            json_pack("{s:s, s:s, s:f, s:f, s:o, s:o}", "part", row->part, "operation", row->operation,
                      "seconds", seconds_of(row), "backward_seconds", row->seconds[1], "share",
                      qt_json_number(seconds_of(row) / profile->seconds), "gflops",
                      qt_json_number(row->flops > 0 ? row->flops / seconds_of(row) / 1e9 : NAN)),
            err));
    return cli_print_json(json_pack("{s:s, s:f, s:o, s:O}", "event", "profile", "seconds", profile->seconds,
                                    "idle_share", qt_json_number(profile->idle_share), "operations", rows),
                          err);
}

qt_status cli_print_profile(const qt_profile *profile, bool json, qt_error *err) {
    if (json)
        return print_json(profile, err);
    QT_AUTO(cli_table) table = {.alignment = "llrrrr"};
    CLI_TABLE_ROW(&table, "part", "operation", "seconds", "of it backward", "share", "GFLOP/s");
    for (const qt_profile_row *row = profile->rows; row < profile->rows + profile->count; row++) {
        CLI_TABLE_ROW(&table, row->part, row->operation);
        cli_table_cell(&table, "%.3f", seconds_of(row));
        cli_table_cell(&table, "%.3f", row->seconds[1]);
        cli_table_cell(&table, "%.1f%%", 100 * seconds_of(row) / profile->seconds);
        if (row->flops > 0)
            cli_table_cell(&table, "%.1f", row->flops / seconds_of(row) / 1e9);
        else
            cli_table_cell(&table, "%s", "");
    }
    cli_print_blank_line();
    QT_TRY(cli_table_print(&table, err));
    cli_print_line(
        "%.2f seconds in all; for %.0f%% of their time the threads waited for work, a disk or a processor",
        profile->seconds, 100 * profile->idle_share);
    return QT_OK;
}
