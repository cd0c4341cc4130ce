// Tiny checkpoints from a line of text: save_sketch("a.pt", "fc.weight:3x2 fc.bias head=fc.weight").
// A tensor without a shape has two elements. The values count up from 1 through the file.
#pragma once

#include "base/path.h"
#include "convert/formats.h"
#include "tests/support/test.h"

#include <stdlib.h>
#include <string.h>

static inline const char *save_sketch(const char *path, const char *sketch) {
    QT_AUTO(qt_state_dict) dict = {0};
    int next = 1;
    char *rest = test_format("%s", sketch);
    for (char *word = strsep(&rest, " "); word; word = strsep(&rest, " ")) {
        char *mark = word + strcspn(word, ":=");
        const char *name = test_format("%.*s", (int)(mark - word), word);
        if (*mark == '=') {
            assert_ok(qt_state_dict_add_tie(&dict, name, mark + 1, &test_error));
            continue;
        }
        qt_shape shape = *mark ? (qt_shape){0} : QT_SHAPE(2);
        while (*mark)
            shape.dims[shape.rank++] = strtol(mark + 1, &mark, 10);
        float *values = test_alloc((size_t)qt_shape_elements(&shape), sizeof *values);
        for (int64_t i = 0; i < qt_shape_elements(&shape); i++)
            values[i] = (float)next++;
        assert_ok(qt_state_dict_add_f32(&dict, name, shape, values, &test_error));
    }
    assert_ok(qt_make_folders(qt_path_folder(&test_arena, path), &test_error));
    assert_ok(qt_save_checkpoint(&dict, path, NULL, &(qt_write_options){.overwrite = true}, &test_error));
    return path;
}
