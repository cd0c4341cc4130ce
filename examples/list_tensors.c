// Lists the tensors of a checkpoint in any format.
//
//     cc list_tensors.c $(pkg-config --cflags --libs qtool) -o list_tensors
#include <qtool.h>
#include <stdio.h>

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: list_tensors CHECKPOINT\n", stderr);
        return 2;
    }
    qtool_report report = {0};
    qtool_checkpoint *checkpoint = NULL;
    qtool_status status = qtool_open(argv[1], NULL, &checkpoint, &report);
    for (size_t i = 0; status == QTOOL_OK && i < qtool_count(checkpoint); i++) {
        qtool_tensor tensor;
        status = qtool_describe(checkpoint, i, &tensor, &report);
        if (status == QTOOL_OK)
            printf("%s %s %s\n", tensor.name, tensor.dtype, tensor.encoding);
    }
    qtool_close(checkpoint);
    if (status != QTOOL_OK)
        fprintf(stderr, "%s\n", report.message);
    return status != QTOOL_OK;
}
