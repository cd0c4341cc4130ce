#include "tests/support/run.h"

static run_result check_floors(void) {
    return finish_process(
        start_process((run_options){.program = source_path("scripts/check-floors")}, RUN_ARGUMENTS(".")));
}

static void accepts_its_own_folder_and_lower_floors(void **state) {
    (void)state;
    write_text("model/layers/a.c",
               "#include \"model/tape.h\"\n#include \"base/error.h\"\n#include <sys/mman.h>\n");
    assert_exit(check_floors(), 0);
}

static void names_each_include_that_breaks_the_rule(void **state) {
    (void)state;
    write_text("base/up.c", "\n#include \"ckpt/file.h\"\n");
    write_text("text/sideways.h", "#  include <regexes/recipe.h>\n");
    write_text("ckpt/relative.c", "#include \"ckpt/../cli/verb.h\"\n#include \"file.h\"\n");
    write_text("api/outside.c", "#include \"tests/support/test.h\"\n");
    run_result result = check_floors();
    assert_exit(result, 1);
    assert_contains(result.err, "base/up.c:2: includes ckpt/file.h", "regexes/ is not below text/",
                    "ckpt/relative.c:1", "ckpt/relative.c:2", "api/outside.c:1");
}

static void fails_where_there_is_nothing_to_check(void **state) {
    (void)state;
    assert_exit(check_floors(), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(accepts_its_own_folder_and_lower_floors),
        TEST(names_each_include_that_breaks_the_rule),
        TEST(fails_where_there_is_nothing_to_check),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
