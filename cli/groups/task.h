// The flags that choose a task and say how its data is read. They fill a qt_task_options.
#pragma once

#include "cli/options/options.h"

extern const cli_option_group cli_task_group, cli_series_group, cli_state_dict_group,
    cli_recurrent_data_group;
