// The optimizers among what a torch file holds besides its weights.
#pragma once

#include "ckpt/state_dict.h"

// Takes them out of the attachments of `dict` and leaves all else, such as settings and the epoch. With
// `only_by_name`, those stay that know their parameters by position, as torch.optim's do.
qt_status qt_torch_drop_optimizers(qt_state_dict *dict, bool only_by_name, bool *dropped, qt_error *err);
