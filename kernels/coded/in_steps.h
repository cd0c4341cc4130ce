// A coded product as a sequence of a table's other kernels, for the tables that do not fuse it.
#pragma once

#include "kernels/kernels.h"

// z = x W^T + bias?, for one of the product's outputs.
typedef void qt_plain_coded_product(qt_backend *backend, const qt_coded_product *product,
                                    const qt_coded_output *output, float *z);

// `results` is work space of qt_coded_result_floats().
int64_t qt_coded_result_floats(const qt_coded_product *product);
void qt_coded_product_in_steps(qt_backend *backend, const qt_coded_product *product,
                               qt_plain_coded_product *multiply, float *results);
