// Every kernel of launches.h. Each has one argument, `a`. None adds floats atomically, so results repeat.
#pragma once

#include "kernels/cuda/device/attention.h"
#include "kernels/cuda/device/pointwise.h"
#include "kernels/cuda/device/products.h"
#include "kernels/cuda/device/rearranging.h"
#include "kernels/cuda/device/recurrent.h"
#include "kernels/cuda/device/searches.h"
#include "kernels/cuda/device/softmax.h"
#include "kernels/cuda/device/sums.h"
#include "kernels/cuda/device/weights.h"
