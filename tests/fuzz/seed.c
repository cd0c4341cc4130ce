// Writes a target's first input: fuzz_seed TARGET PATH
#include "base/file.h"
#include "tests/support/sample_folders.h"
#include "tests/support/samples.h"

#include <stdio.h>
#include <string.h>

static const char TEMPLATE[] =
    "{#- each kind of statement -#}{% set ns = namespace(count=0, last=none) %}{{ bos_token }}\n"
    "{%- macro turn(role, text='?') -%}<|{{ role | upper }}|>{{ text | trim }}{%- endmacro %}\n"
    "{% for m in messages[1:] + messages[:1] if m.role != 'tool' %}\n"
    "  {%- set ns.count = (ns.count + loop.index0 * 3) % 7 - 1 %}\n"
    "  {%- if m['content'] is string and 'x' not in m.content %}{{ turn(m.role, m.content) }}\n"
    "  {%- elif m.tool_calls is defined or loop.last %}{{ m.tool_calls | length }}{% continue %}\n"
    "  {%- else %}{{ raise_exception(\"no\\n\") }}{% endif %}\n"
    "  {{- m.content.split(' ')[-1].strip().replace('a', 'b')[::-1] ~ eos_token }}\n"
    "{% endfor %}\n"
    "{% for key, value in {'a': [1, (2, true)]}.items() %}{{ key }}{{ value | tojson(indent=2) }}{% endfor "
    "%}\n"
    "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='role') | join(', ') }}\n"
    "{% set a, b = 1.5e3 / 7, '-12' | int %}{{ [a | round(2), b ** 2, {1: none}], '%s %03d' % (a, b) }}\n"
    "{% filter indent(2) | title %}{% raw %}{{ a }}\n{% endraw %}{{ '{} {n:.1f}'.format(1, n=a) }}{% "
    "endfilter %}"
    "{% for k, v in messages[0] | dictsort %}{{ '<' | safe + v }}{% else %}{{ 0 < b <= 2 }}{% endfor %}\n"
    "{{ messages | sort(attribute='role') | map('tojson', true, 1) | unique | max }}{{ 'a=b'.partition('=') "
    "}}"
    "{% for i in range(3) %}{{ i }}{% endfor %}{{ other | default('') if add_generation_prompt else '' }}\n";

// One for each file, as PATH-N.
static qt_status write_folder_seeds(const char *path, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    for (size_t i = 0; i < SAMPLE_FILE_COUNT; i++) {
        QT_AUTO(qt_buffer) seed = {0};
        qt_buffer_append(&seed, &(uint8_t){(uint8_t)i}, 1);
        QT_TRY(read_sample_file(&SAMPLE_FILES[i], &seed, err));
        const char *name = qt_arena_format(&scratch, "%s-%zu", path, i);
        QT_TRY(name ? qt_write_file(name, seed.data, seed.size, true, err) : QT_FAIL_MEMORY(err));
    }
    return QT_OK;
}

static qt_status write_seed(const char *target, const char *path, qt_error *err) {
    if (strcmp(target, "folders") == 0)
        return write_folder_seeds(path, err);
    QT_AUTO(qt_buffer) file = {0};
    if (strcmp(target, "config") == 0)
        qt_buffer_append_text(&file, "{\"a\": [NaN, -Infinity], \"key\": {\"b\": 100000000000000000000}}\n");
    if (strcmp(target, "jinja") == 0)
        qt_buffer_append_text(&file, TEMPLATE);
    for (size_t i = 0; i < SAMPLE_READER_COUNT; i++)
        if (strcmp(target, SAMPLE_READERS[i].name) == 0)
            QT_TRY(SAMPLE_READERS[i].make(path, &file, err));
    if (file.size == 0)
        return QT_FAIL(err, QT_ERR_USAGE, "there is no target %s", target);
    return qt_write_file(path, file.data, file.size, true, err);
}

int main(int count, char **arguments) {
    qt_error err = {.message = "usage: fuzz_seed TARGET PATH"};
    if (count == 3 && write_seed(arguments[1], arguments[2], &err) == QT_OK)
        return 0;
    fprintf(stderr, "%s\n", err.message);
    return 1;
}
