// tests/peers/hf/test_chat.py holds the language against Jinja's own. These are the limits, and a sample.
#include "tests/support/test.h"
#include "text/jinja/jinja.h"

static qt_status render(const char *source, qt_buffer *text, qt_error *err) {
    static const char VARIABLES[] = "{\"call\": {\"b\": [1.0, null, \"it's\"], \"a\": \"\\u00df\"}}";
    QT_AUTO(qt_arena) arena = {0};
    json_auto_t *variables = NULL;
    const qt_jinja *program = NULL;
    QT_TRY(qt_json_parse(VARIABLES, strlen(VARIABLES), &variables, err));
    QT_TRY(qt_jinja_parse(qt_text_of(source), &arena, &program, err));
    return qt_jinja_render(program, variables, text, err);
}

static void assert_renders(const char *source, const char *expected) {
    QT_AUTO(qt_buffer) text = {0};
    qt_error err;
    if (render(source, &text, &err) != QT_OK)
        fail_msg("%s: %s", source, err.message);
    assert_string_equal(qt_buffer_text(&text), expected);
}

static void assert_refused(const char *source, const char *cause) {
    QT_AUTO(qt_buffer) text = {0};
    qt_error err;
    assert_int_not_equal(render(source, &text, &err), QT_OK);
    assert_contains(err.message, cause);
}

static const char *repeated(const char *before, const char *piece, int times, const char *after) {
    QT_AUTO(qt_buffer) text = {0};
    for (int i = 0; i < times; i++)
        qt_buffer_append_text(&text, piece);
    return test_format("%s%s%s", before, qt_buffer_text(&text), after);
}

static void values_print_as_in_python(void **state) {
    (void)state;
    assert_renders("{{ call }}", "{'b': [1.0, None, \"it's\"], 'a': 'ß'}");
    assert_renders("{{ call | tojson(true, separators=(',', ':'), sort_keys=true) }}",
                   "{\"a\":\"\\u00df\",\"b\":[1.0,null,\"it's\"]}");
    assert_renders("{{ 1e16, 1 / 3, 0.00001, -7 // 2 }}", "(1e+16, 0.3333333333333333, 1e-05, -4)");
    assert_renders("{{ call.a | upper }} {{ '<' | safe + '<' }}", "SS <&lt;");
}

static void a_scope_that_sets_a_name_hides_the_callers(void **state) {
    (void)state;
    assert_renders("{% for i in [1] %}{{ call is defined }}{% endfor %}{% set call = 1 %}", "False");
    assert_renders(
        "{% for i in [1] %}{{ call is defined }}{% endfor %}{% if 1 %}{% set call = 1 %}{% endif %}", "True");
}

static void a_template_reaches_only_its_variables(void **state) {
    (void)state;
    assert_refused("{% include 'other.jinja' %}", "cannot read other files");
    assert_refused("\n{{ call.__class__ }}", "line 2: the attribute '__class__' is not allowed");
    assert_refused("{{ call.b.append(1) }}", "the method 'append'");
    assert_refused("{{ open('a') }}", "'open' is undefined");
    assert_refused("{% set ns = namespace() %}{% for i in [1] %}{% macro m() %}{{ i }}{% endmacro %}"
                   "{% set ns.m = m %}{% endfor %}{{ ns.m() }}",
                   "after its block has ended");
}

static void limits_are_kept(void **state) {
    (void)state;
    assert_refused("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "steps");
    assert_refused(
        "{% set ns = namespace(a='a') %}{% for i in range(99) %}{% set ns.a = ns.a + ns.a %}{% endfor %}",
        "bytes");
    assert_refused("{{ range(100001) | length }}", "the limit of 100000");
    assert_refused("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "the limit of 600");
    assert_refused("{% set ns = namespace(a=[]) %}{% for i in range(999) %}{% set ns.a = [ns.a] %}{% endfor "
                   "%}{{ ns.a }}",
                   "the limit of 600");
    assert_refused(repeated(repeated("{{ ", "(", 9999, "1"), ")", 9999, " }}"), "the limit of 200");
    assert_refused(repeated("{{ ", "-", 9999, "1 }}"), "the limit of 200");
    assert_refused(repeated("{{ 1", " + 1", 9999, " }}"), "the limit of 600");
    assert_refused(repeated("", "0123456789abcdef", 65537, ""), "the limit of 1048576 bytes");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(values_print_as_in_python),
        TEST(a_scope_that_sets_a_name_hides_the_callers),
        TEST(a_template_reaches_only_its_variables),
        TEST(limits_are_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
